"""The command `vllm-patchkit`: how it starts and ends, and its errors. `commands` has the rest."""

from __future__ import annotations

import gc
import sys
from contextlib import suppress
from itertools import takewhile
from typing import NoReturn

import click

from vllm_patchkit.cli.commands import cli
from vllm_patchkit.cli.output import OutputError
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import drop_unwritten_output, log, log_failure
from vllm_patchkit.runtime.errors import PatchkitError, Problem, UsageError, as_patchkit_error
from vllm_patchkit.runtime.receipts import failure_report

__all__ = ["cli", "main"]

_INTERRUPTED = 130


def main() -> NoReturn:
    """Runs the command that sys.argv names, and exits with its code."""
    # `own_vllm` looks for vLLM on this path, which must be the one that the server would have.
    if not sys.flags.safe_path:
        del sys.path[0]  # the script's folder, or the working directory
    exit_code = _run(sys.argv[1:] or ["--help"])
    drop_unwritten_output()
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(exit_code)


def _run(arguments: list[str]) -> int:
    """Runs the command, prints any error, and returns the exit code."""
    error: PatchkitError
    try:
        return cli.main(arguments, prog_name="vllm-patchkit", standalone_mode=False) or 0
    except click.Abort:
        log(sys.stderr, ["vllm-patchkit: interrupted"])
        return _INTERRUPTED
    except click.ClickException as caught:
        command = "vllm-patchkit"
        if isinstance(caught, click.UsageError) and caught.ctx:
            command = caught.ctx.command_path
        error = UsageError(Problem(caught.format_message(), f"see `{command} --help`"))
    except OutputError as caught:
        if caught.reader_left:  # as with `| head`, which needs no message
            return caught.exit_code
        error = caught
    except Exception as caught:  # noqa: BLE001 (no traceback reaches a user who asks for none)
        error = as_patchkit_error(caught)
    log_failure(failure_report(error), as_json=_wants_json(arguments))
    return error.exit_code


def _wants_json(arguments: list[str]) -> bool:
    """Whether --json is on, read from the raw words, since click may have failed to parse them."""
    given = "--json" in takewhile(lambda word: word != "--", arguments)
    with suppress(UsageError):
        return Choices({"json": given}).flag("json")
    return False

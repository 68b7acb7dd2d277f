"""The command `vllm-patchkit`."""

from __future__ import annotations

import os
import sys
from itertools import takewhile
from typing import NoReturn

import click

from vllm_patchkit import __version__
from vllm_patchkit.cli import installed
from vllm_patchkit.cli.printing import print_failure
from vllm_patchkit.errors import PatchkitError, Problem, SystemFailureError, UsageError

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="vllm-patchkit")
def cli() -> None:
    """Patch a pinned vLLM before `vllm serve` starts: exactly, or not at all.

    \b
    Exit codes:
      0  done, or nothing to do
      1  a conflict or a failed check; nothing was written
      2  wrong usage, or an invalid catalog
      3  no manifest for this target
      4  the environment: no vLLM, read-only, disk full, network, lock time-out
    """


for _command in installed.COMMANDS:
    cli.add_command(_command)


def main() -> NoReturn:
    # Output is flushed as it is printed. Python's own exit would flush again, and turn the code
    # into 120 where the log cannot be written. It is also slow to unload libcst.
    os._exit(_run(sys.argv[1:] or ["--help"]))


def _run(arguments: list[str]) -> int:
    try:
        return cli.main(arguments, prog_name="vllm-patchkit", standalone_mode=False) or 0
    except click.Abort:
        click.echo("vllm-patchkit: interrupted", err=True)
        return _INTERRUPTED
    except Exception as caught:
        if os.environ.get("VLLM_PATCHKIT_DEBUG"):
            raise
        error = _as_patchkit_error(caught)
        print_failure(error, as_json=_wants_json(arguments))
        return error.exit_code


def _wants_json(arguments: list[str]) -> bool:
    """Read from the raw words, since click may have failed to parse them."""
    variable = os.environ.get("VLLM_PATCHKIT_JSON", "").strip().lower()
    flagged = "--json" in takewhile(lambda word: word != "--", arguments)
    return flagged or variable in ("1", "true", "t", "yes", "y", "on")


def _as_patchkit_error(error: Exception) -> PatchkitError:
    if isinstance(error, PatchkitError):
        return error
    if isinstance(error, click.ClickException):
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "vllm-patchkit"
        return UsageError(Problem(error.format_message(), f"see `{command} --help`"))
    if isinstance(error, OSError):
        return SystemFailureError(Problem(str(error), "mend that, and run again"))
    remedy = "this is a bug in vllm-patchkit: report it with the output of VLLM_PATCHKIT_DEBUG=1"
    return SystemFailureError(Problem(f"unexpected {type(error).__name__}: {error}", remedy))

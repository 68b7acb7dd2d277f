"""The command `vllm-patchkit`."""

from __future__ import annotations

import gc
import os
import sys
from itertools import takewhile
from typing import NoReturn

import click

from vllm_patchkit import __version__
from vllm_patchkit.cli import authors, hooks, installed, logs, maintainers
from vllm_patchkit.model.results import failure_json
from vllm_patchkit.runtime.choices import is_true
from vllm_patchkit.runtime.console import print_failure
from vllm_patchkit.runtime.errors import PatchkitError, Problem, UsageError, as_patchkit_error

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


for _module in (installed, hooks, maintainers, authors, logs):
    for _command in _module.COMMANDS:
        cli.add_command(_command)


def main() -> NoReturn:
    if not sys.flags.safe_path:
        del sys.path[0]  # the script's folder or the working directory; see own_vllm
    gc.set_threshold(100_000)  # collecting while modules load is wasted time
    # Output is flushed as it is printed. Python's own exit would flush again, and turn the code
    # into 120 where the log cannot be written. It is also slow to unload libcst.
    os._exit(_run(sys.argv[1:] or ["--help"]))


def _run(arguments: list[str]) -> int:
    try:
        return cli.main(arguments, prog_name="vllm-patchkit", standalone_mode=False) or 0
    except click.Abort:
        click.echo("vllm-patchkit: interrupted", err=True)
        return _INTERRUPTED
    except click.ClickException as caught:
        command = getattr(getattr(caught, "ctx", None), "command_path", "vllm-patchkit")
        error: PatchkitError = UsageError(
            Problem(caught.format_message(), f"see `{command} --help`")
        )
    except Exception as caught:  # noqa: BLE001
        error = as_patchkit_error(caught)
    # Read from the raw words, since click may have failed to parse them.
    flagged = "--json" in takewhile(lambda word: word != "--", arguments)
    as_json = flagged or is_true(os.environ.get("VLLM_PATCHKIT_JSON"))
    print_failure(failure_json(error), as_json=as_json)
    return error.exit_code

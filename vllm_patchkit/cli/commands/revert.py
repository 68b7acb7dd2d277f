"""The command `revert`."""

from __future__ import annotations

import click

from vllm_patchkit.cli import output
from vllm_patchkit.cli.help import RARE_FLAGS, Subcommand
from vllm_patchkit.cli.options import (
    SELECTION_FLAGS,
    TARGET,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.revert import revert
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.text import report_lines, summary


@click.command(
    "revert",
    cls=Subcommand,
    examples=["revert --target .venv"],
    rare=[*RARE_FLAGS, *SELECTION_FLAGS],
)
@shared_options(
    TARGET,
    *USUAL_OPTIONS,
    without=["--manifest", "--profile", "--ignore-fixed", "--allow-unmatched", "--no-link-check"],
)
def command(choices: Choices) -> None:
    """Take every patch out, and restore the original files.

    To take out only one, run `apply --without ID`. If --patch or --without asks to keep a patch,
    revert exits 2 and changes nothing. If you have edited patched files and saved that with `new`,
    give that --catalog.
    """
    as_json = choices.flag("json")
    document = revert(options_from(choices)).to_json()
    lines = [*report_lines(document, written=True), summary(document, written=True)]
    output.print_after_writing(document, lines, as_json=as_json)

"""The command `diff`."""

from __future__ import annotations

import sys

import click

from vllm_patchkit.cli import output
from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.cli.options import (
    ANY_TARGET,
    KINDS_OF_TARGET,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.diff import diff
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import log
from vllm_patchkit.runtime.text import report_lines, summary


@click.command(
    "diff",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=["diff --target pypi:0.24.0", "diff --catalog catalog --patch my-fix"],
)
@shared_options(
    ANY_TARGET,
    *USUAL_OPTIONS,
)
def command(choices: Choices) -> None:
    """Print what apply would change, as a git diff. Write nothing.

    To try a diff of your own, first make it a patch with `new ID --from-diff FILE`.
    """
    as_json = choices.flag("json")
    report = diff(options_from(choices), show_progress())
    document = report.to_json()
    if as_json:
        output.print_json(document)
    else:
        log(sys.stderr, [*report_lines(document, written=False), summary(document, written=False)])
        output.print_diff(report.diff or b"")

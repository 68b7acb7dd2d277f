"""The command `verify`."""

from __future__ import annotations

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.cli.matrix import matrix_markdown, overview_lines
from vllm_patchkit.cli.options import (
    KINDS_OF_TARGET,
    SETUP_SCRIPT_OPTION,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.verify import verify
from vllm_patchkit.runtime.choices import Choices


@click.command(
    "verify",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=["verify pypi:0.24.0 docker://IMAGE --catalog catalog"],
)
@click.argument(
    "targets", metavar="TARGET...", nargs=-1, required=True, shell_complete=completion.paths
)
@click.option(
    "--fail-on",
    type=click.Choice(["conflict", "fixed"]),
    help="A selected patch with a conflict is always exit 1. "
    "With `fixed`, so is one that upstream has fixed.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Also exit 1 for a target without a manifest, and a recipe that needs `submit`.",
)
@click.option(
    "--markdown", is_flag=True, help="Print a Markdown table of each patch's state on each target."
)
@click.option(
    "--details", is_flag=True, help="Explain every conflict, and give the reason for each state."
)
@SETUP_SCRIPT_OPTION
@shared_options(*USUAL_OPTIONS, without=["--lock-timeout"])
def command(
    choices: Choices,
    targets: tuple[str, ...],
    fail_on: str | None,
    strict: bool,
    markdown: bool,
    details: bool,
    setup_script: str | None,
) -> int:
    """Show the state of every patch on images or releases.

    They need not be installed, and are not changed.
    """
    as_json = choices.flag("json")
    if as_json and markdown:
        raise click.UsageError("--markdown has no effect with --json")
    if details and (as_json or markdown):
        raise click.UsageError("--details has no effect with --json or --markdown")
    result = verify(
        targets,
        options_from(choices),
        fail_on_fixed=fail_on == "fixed",
        setup_script=setup_script,
        strict=strict,
        progress=show_progress(),
    )
    if as_json:
        output.print_json(result.to_json())
    elif markdown:
        output.print_lines(matrix_markdown(result))
    else:
        output.print_lines(overview_lines(result, details=details))
    return result.exit_code

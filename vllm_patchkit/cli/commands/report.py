"""The command `report`."""

from __future__ import annotations

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.cli.options import (
    KINDS_OF_TARGET,
    SETUP_SCRIPT_OPTION,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.report import disclose
from vllm_patchkit.runtime.choices import Choices


@click.command(
    "report",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=["report pypi:0.24.0 --catalog catalog"],
)
@click.argument("target_name", metavar="TARGET", shell_complete=completion.paths)
@SETUP_SCRIPT_OPTION
@click.option(
    "--strict",
    is_flag=True,
    help="Exit 1 if a patch to apply lacks the key why, upstream or removal.",
)
@shared_options(*USUAL_OPTIONS, without=["--lock-timeout"])
def command(choices: Choices, target_name: str, setup_script: str | None, strict: bool) -> None:
    """Print a Markdown disclosure of the patches that a target gets."""
    as_json = choices.flag("json")
    made = disclose(
        target_name,
        options_from(choices),
        setup_script=setup_script,
        strict=strict,
        progress=show_progress(),
    )
    if as_json:
        output.print_json(made.to_json())
    else:
        output.print_lines((made.markdown or "").removesuffix("\n").split("\n"))

"""The command `pin`."""

from __future__ import annotations

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.cli.options import (
    KINDS_OF_TARGET,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.pin import pin
from vllm_patchkit.runtime.choices import Choices


@click.command(
    "pin",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=["pin docker://IMAGE --name next --like release-0.24 --catalog catalog"],
)
@click.argument("target_name", metavar="TARGET", shell_complete=completion.paths)
@click.option(
    "--like",
    metavar="MANIFEST",
    shell_complete=completion.manifest_names,
    help="The manifest to start from. Default: the one that matches now, if any.",
)
@click.option("--name", required=True, metavar="NAME", help="The new manifest's name.")
@shared_options(
    *USUAL_OPTIONS,
    without=["--allow-unmatched", "--lock-timeout", "--manifest", "--patch"],
)
def command(choices: Choices, target_name: str, like: str | None, name: str) -> None:
    """Write a new image's manifest into --catalog DIR.

    It gets the patches of the manifest that it starts from, except those that upstream has fixed.
    """
    as_json = choices.flag("json")
    progress = show_progress()
    report = pin(target_name, options_from(choices), like=like, name=name, progress=progress)
    output.print_saved(report, as_json=as_json)

"""`new`. It imports its work late, to keep `apply` quick."""

from __future__ import annotations

from typing import Any

import click

from vllm_patchkit.cli.maintainers import TARGETS
from vllm_patchkit.cli.meter import Meter
from vllm_patchkit.cli.shared import option, shared_options
from vllm_patchkit.model.options import Options
from vllm_patchkit.runtime.console import print_saved


@click.command(epilog=TARGETS)
@click.argument("patch_id", metavar="ID")
@click.option("--from-diff", metavar="FILE", help="A unified or git diff; - reads stdin.")
@click.option("--from-pr", metavar="N", help="A pull request of vLLM, or the link to any.")
@click.option("--from-edits", is_flag=True, help="The installed files that differ from RECORD.")
@click.option(
    "--from-script",
    metavar="FILE",
    help="A shell or Python patch script. This RUNS it, as you, on a throw-away copy of the "
    "target. Package installs are not captured: they belong in `bundle --before`.",
)
@click.option("--base", metavar="TARGET", help="For --from-edits: where the originals are.")
@click.option(
    "--package",
    "packages",
    multiple=True,
    metavar="NAME",
    help="For --from-edits and --from-script: a package besides vllm. Repeatable.",
)
@click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="For --from-diff and --from-pr: files to leave out. Repeatable.",
)
@click.option("--summary", metavar="TEXT", help="One line on what the patch does.")
@option("--target", metavar="TARGET", help="The vLLM to write it for. Default: the one on PATH.")
@shared_options
def new(options: Options, as_json: bool, patch_id: str, **source: Any) -> None:
    """Write a patch into --catalog DIR, from one of four sources. The target is not changed."""
    from vllm_patchkit.operations.new.creating import new_patch

    made = new_patch(patch_id, options, progress=Meter(), **source)
    print_saved(made.to_json(), as_json=as_json)


COMMANDS = (new,)

"""The command `new`."""

from __future__ import annotations

from typing import Any

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.help import RARE_FLAGS, Subcommand
from vllm_patchkit.cli.options import (
    ANY_TARGET,
    KINDS_OF_TARGET,
    SELECTION_FLAGS,
    USUAL_OPTIONS,
    WORK_OPTION,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.new import new_patch
from vllm_patchkit.runtime.choices import Choices


@click.command(
    "new",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=[
        "new my-fix --from-edits --catalog catalog",
        "new my-fix --from-edits --amend --catalog catalog",
        "new my-fix --from-pr 47589 --target pypi:0.24.0 --catalog catalog",
    ],
    rare=[*RARE_FLAGS, *SELECTION_FLAGS],
)
@click.argument("patch_id", metavar="ID")
@click.option(
    "--from-diff", metavar="FILE", help="A unified or git diff, or a folder of them; - reads stdin."
)
@click.option(
    "--from-pr",
    metavar="N",
    help="The number of a vLLM pull request, or the link to any pull request or commit.",
)
@click.option(
    "--from-commit",
    metavar="git:PATH@REV",
    help="A commit of your clone of vLLM, to backport. A conflict names the commits that it needs.",
)
@click.option(
    "--from-edits",
    is_flag=True,
    help="Your edits to the installed files, found by the package's RECORD.",
)
@click.option(
    "--amend", is_flag=True, help="Put those edits into the patch ID, and keep all else of it."
)
@click.option(
    "--from-script",
    metavar="FILE",
    help="A shell or Python patch script. This runs it in a sandbox, on a throw-away copy of the "
    "target. Its installs become the patch ID-deps.",
)
@click.option(
    "--no-sandbox",
    is_flag=True,
    help="Run that script without bubblewrap. It can then change anything that you can.",
)
@click.option(
    "--keep-diff", is_flag=True, help="Save a diff as it is given, and make no rewrites of it."
)
@click.option("--base", metavar="TARGET", help="The vLLM that the edits or the diff were made on.")
@WORK_OPTION
@click.option(
    "--package",
    "packages",
    multiple=True,
    metavar="NAME",
    help="A package that the change is about, besides vllm or in its place. Repeatable.",
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Files to leave out. Repeatable.")
@click.option(
    "--root", metavar="DIR", help="The folder in site-packages that a diff's paths start from."
)
@click.option(
    "--strip",
    type=int,
    metavar="N",
    help="How many folders to strip from a diff's paths, as with `patch -p`.",
)
@click.option("--summary", metavar="TEXT", help="One line on what the patch does.")
@click.option("--why", metavar="TEXT", help="What fails without the patch.")
@click.option("--removal", metavar="TEXT", help="When the patch can be removed.")
@click.option(
    "--upstream",
    multiple=True,
    metavar="URL",
    help="A link to an upstream issue or fix. Repeatable.",
)
@click.option(
    "--symptom",
    "symptoms",
    multiple=True,
    metavar="TEXT",
    help="Text that the bug puts in a log, for `explain`. Repeatable.",
)
@click.option(
    "--add-to",
    metavar="MANIFEST",
    shell_complete=completion.manifest_names,
    help="List the patch in this manifest.",
)
@shared_options(
    ANY_TARGET,
    *USUAL_OPTIONS,
    without=[
        "--manifest",
        "--profile",
        "--with",
        "--without",
        "--patch",
        "--ignore-fixed",
        "--allow-unmatched",
        "--lock-timeout",
    ],
)
def command(choices: Choices, patch_id: str, **keywords: Any) -> None:
    """Write a new patch into --catalog DIR.

    Give its source with one of the --from options. The target is not changed.
    """
    as_json = choices.flag("json")
    report = new_patch(patch_id, options_from(choices), progress=show_progress(), **keywords)
    output.print_saved(report, as_json=as_json)

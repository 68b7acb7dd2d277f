"""The command `submit`."""

from __future__ import annotations

from typing import Any

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.options import (
    USUAL_OPTIONS,
    python_option,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.cli.trailing_words import (
    CommandWithSrtctlOptions,
    trailing_words,
)
from vllm_patchkit.model.options import options_from
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import warn


@click.command(cls=CommandWithSrtctlOptions)
@click.option(
    "-f",
    "--file",
    "recipe",
    required=True,
    metavar="RECIPE[:VARIANT]",
    shell_complete=completion.paths,
    help="A recipe, some of its variants or a folder of recipes, as for srtctl.",
)
@click.option("--dry-run", is_flag=True, help="Write the bundle, but do not run srtctl.")
@click.option(
    "--allow-unreadable",
    is_flag=True,
    help="Go on if an image cannot be read here. The job then chooses its patches, or stops.",
)
@python_option("A Python that an unreadable image may have, besides 3.12 and 3.14. Repeatable.")
@shared_options(*USUAL_OPTIONS)
def submit(choices: Choices, recipe: str, dry_run: bool, **keywords: Any) -> int:
    """Submit an srtctl recipe as a patched job.

    This plans on each image of the recipe, writes a setup script (a bundle) into srtctl's configs
    folder, and runs `srtctl apply`. The job has exactly the patches shown, or it stops.
    """
    from vllm_patchkit.cli.views import srtctl_result_lines, submission_lines
    from vllm_patchkit.operations.submit import run_srtctl, submit

    as_json = choices.flag("json")
    submission = submit(
        recipe,
        options_from(choices),
        srtctl_options=trailing_words(),
        dry_run=True,  # the plan is shown before srtctl runs
        progress=show_progress(),
        **keywords,
    )
    for warning in submission.warnings:
        warn(warning)
    if not as_json:
        output.print_lines(submission_lines(submission))
    if not dry_run:
        submission = run_srtctl(submission, to_stderr=as_json)
    lines = srtctl_result_lines(submission, dry_run=dry_run)
    output.print_after_writing(submission.to_json(), lines, as_json=as_json)
    return submission.exit_code

"""The command `submit`, and what it prints."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterator
from typing import Any

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.commands.audit import audit_lines
from vllm_patchkit.cli.options import USUAL_OPTIONS, python_option, shared_options
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.cli.trailing_words import CommandWithSrtctlOptions, trailing_words
from vllm_patchkit.model.options import options_from
from vllm_patchkit.operations.submit import WAIT_SECONDS, Submission, run_srtctl, submit, wait_limit
from vllm_patchkit.operations.submit.following import AuditedJob
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import log, warn
from vllm_patchkit.runtime.text import escape_controls, report_lines


@click.command(
    "submit", cls=CommandWithSrtctlOptions, examples=["submit -f recipe.yaml --catalog catalog"]
)
@click.option(
    "-f",
    "--file",
    "recipe",
    required=True,
    metavar="RECIPE[:OVERRIDE]",
    shell_complete=completion.paths,
    help="A recipe, some of its overrides or a folder of recipes, as for srtctl.",
)
@click.option(
    "--wait",
    type=float,
    is_flag=False,
    flag_value=WAIT_SECONDS,
    metavar="[SECONDS]",
    help=(
        "Follow each job until its audit passes, and cancel it if that fails. Once a job starts "
        f"its containers, it has SECONDS for that. Default: {WAIT_SECONDS}."
    ),
)
@click.option("--dry-run", is_flag=True, help="Write the bundle, but do not run srtctl.")
@click.option(
    "--allow-unreadable",
    is_flag=True,
    help="Go on if an image cannot be read here. The job then chooses its patches, or stops.",
)
@python_option("A Python that an unreadable image may have, besides 3.12 and 3.14. Repeatable.")
@shared_options(*USUAL_OPTIONS)
def command(
    choices: Choices, recipe: str, wait: float | None, dry_run: bool, **keywords: Any
) -> int:
    """Submit an srtctl recipe as a patched job.

    This plans on each image of the recipe, writes a setup script (a bundle) into srtctl's configs
    folder, and runs `srtctl apply`. The job has exactly the patches shown, or it stops.
    """
    as_json = choices.flag("json")
    limit = wait_limit(False if wait is None else wait, dry_run=dry_run)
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
    if limit:
        submission = _submit_and_wait(submission, limit, as_json=as_json)
        lines = _wait_result_lines(submission)
    else:
        if not dry_run:
            submission = run_srtctl(submission, to_stderr=as_json)
        lines = srtctl_result_lines(submission, dry_run=dry_run)
    output.print_after_writing(submission.to_json(), lines, as_json=as_json)
    return submission.exit_code


def _submit_and_wait(prepared: Submission, limit: float, *, as_json: bool) -> Submission:
    """Runs srtctl, and logs each job's audit as it comes. A lost log does not stop the wait."""
    stream = sys.stderr if as_json else sys.stdout

    def show(submission: Submission) -> None:
        if submission.jobs:
            log(stream, _job_lines(submission.jobs[-1]))
        else:
            log(stream, _waiting_lines(submission))

    try:
        return run_srtctl(prepared, limit, to_stderr=as_json, on_change=show)
    except KeyboardInterrupt:
        warn("each job without a result above is left as it is, and is not audited")
        raise


def _waiting_lines(submission: Submission) -> Iterator[str]:
    if submission.exit_code:
        yield f"vllm-patchkit: srtctl has failed, so the exit code will be {submission.exit_code}"
    if submission.audits:
        yield "vllm-patchkit: waiting for these audits; Ctrl-C leaves the jobs as they are"
    for command in submission.audits:
        yield f"  {escape_controls(shlex.join(command))}"


def _job_lines(job: AuditedJob) -> Iterator[str]:
    yield ""
    yield from audit_lines(job.audit)
    outcome = "passed its audit" if job.audit.passed else "failed its audit"
    if job.cancelled:
        outcome += ", and was cancelled"
    yield f"vllm-patchkit: job {job.id} {outcome}"


def _wait_result_lines(submission: Submission) -> Iterator[str]:
    """What `submit --wait` prints last, where one job's audit does not say it all."""
    passed = [job for job in submission.jobs if job.audit.passed]
    if len(submission.jobs) > 1:
        yield f"vllm-patchkit: {len(passed)} of {len(submission.jobs)} jobs passed their audits"
    if submission.exit_code and passed and len(passed) == len(submission.jobs):
        yield "vllm-patchkit: but srtctl has not submitted every job"


def submission_lines(submission: Submission) -> Iterator[str]:
    """What `submit` prints before srtctl runs: the plan for each image, the bundle, the command."""
    for report in submission.results:
        yield from report_lines(report.to_json(), written=False)
        yield ""
    yield f"vllm-patchkit: wrote the {submission.form} bundle {escape_controls(submission.bundle)}"
    variables = [f"{name}={shlex.quote(value)}" for name, value in submission.environment.items()]
    yield escape_controls(f"$ {' '.join(variables)} {shlex.join(submission.command)}")


def srtctl_result_lines(submission: Submission, *, dry_run: bool) -> Iterator[str]:
    """What `submit` prints last: how srtctl ended, and how to check each job."""
    if dry_run:
        yield "vllm-patchkit: that command was not run, since this is a dry run"
    if submission.exit_code:
        yield f"vllm-patchkit: srtctl ended with exit code {submission.exit_code}"
    if submission.audits:
        yield "vllm-patchkit: to see that every task has loaded its patches, run"
    for command in submission.audits:
        yield f"  {escape_controls(shlex.join(command))}"

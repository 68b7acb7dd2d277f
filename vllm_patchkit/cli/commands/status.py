"""The command `status`."""

from __future__ import annotations

from dataclasses import replace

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
from vllm_patchkit.operations.planning import refuse_unknown
from vllm_patchkit.operations.status import status
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.text import problem_lines, report_lines, summary


@click.command(
    "status", cls=Subcommand, epilog=KINDS_OF_TARGET, examples=["status --catalog catalog"]
)
@shared_options(ANY_TARGET, *USUAL_OPTIONS)
@click.option(
    "--check", is_flag=True, help="Exit 1 if apply has work to do, or would meet a conflict."
)
def command(choices: Choices, check: bool) -> int:
    """Show which vLLM the target is, and the state of each patch. Write nothing."""
    as_json = choices.flag("json")
    report = status(options_from(choices), show_progress())
    if check and not report.conflicts:
        refuse_unknown(report, "name the image, or leave that patch out with --without")
    if check and not report.is_settled:
        left = report.conflicts or [Problem("apply has work to do", "run vllm-patchkit apply")]
        report = replace(report, error=ConflictError(*left))
    document = report.to_json()
    if as_json:
        output.print_json(document)
    else:
        conflicts = problem_lines(problem.to_json() for problem in report.conflicts)
        last_line = summary(document, written=False)
        output.print_lines([*report_lines(document, written=False), *conflicts, last_line])
    return report.error.exit_code if report.error else 0

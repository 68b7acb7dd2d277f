"""The command `lock`, and what it prints."""

from __future__ import annotations

from collections.abc import Iterator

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
from vllm_patchkit.operations.lock import Lock, check_lock, lock
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.text import counted, escape_controls, problem_lines, report_lines


@click.command(
    "lock",
    cls=Subcommand,
    epilog=KINDS_OF_TARGET,
    examples=["lock docker://IMAGE --catalog catalog", "lock --check --catalog catalog"],
)
@click.argument("targets", metavar="[TARGET]...", nargs=-1, shell_complete=completion.paths)
@click.option(
    "--check",
    is_flag=True,
    help="Exit 1 if the catalog has changed in a way that affects a locked build. Needs no TARGET.",
)
@shared_options(
    *USUAL_OPTIONS,
    without=[
        "--profile",
        "--allow-unmatched",
        "--lock-timeout",
        "--patch",
        "--with",
        "--without",
        "--ignore-fixed",
    ],
)
def command(choices: Choices, targets: tuple[str, ...], check: bool) -> int:
    """Lock which patches each build gets, or check that lock.

    The lock is patchkit.lock in --catalog DIR. With it, apply, bundle, submit and verify exit 1
    if a locked build would get other changes than the locked ones.
    """
    as_json = choices.flag("json")
    if check and targets:
        raise click.UsageError("--check takes no target; `verify` checks the lock on one")
    if check:
        result = check_lock(options_from(choices))
    else:
        result = lock(targets, options_from(choices), progress=show_progress())
    output.print_after_writing(result.to_json(), lock_lines(result), as_json=as_json)
    return 0 if result.passed else ConflictError.exit_code


def lock_lines(result: Lock) -> Iterator[str]:
    """What `lock` prints: the plan of each target that was locked, or what a check has found."""
    for report in result.results:
        yield from report_lines(report.to_json(), written=False)
        yield ""
    yield from problem_lines(problem.to_json() for problem in result.problems)
    builds = counted(len(result.builds), "locked build")
    if result.results:
        yield f"vllm-patchkit: wrote {escape_controls(result.path)}, which has {builds}"
    elif result.passed:
        yield f"vllm-patchkit: no edit of the catalog changes its {builds}"
    else:
        yield "vllm-patchkit: the catalog no longer agrees with its lock"

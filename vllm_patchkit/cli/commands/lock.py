"""The command `lock`."""

from __future__ import annotations

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.options import (
    KINDS_OF_TARGET,
    USUAL_OPTIONS,
    shared_options,
)
from vllm_patchkit.cli.progress import show_progress
from vllm_patchkit.model.options import options_from
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import ConflictError


@click.command(epilog=KINDS_OF_TARGET)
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
def lock(choices: Choices, targets: tuple[str, ...], check: bool) -> int:
    """Record which patches each build gets, or check that record.

    The record is patchkit.lock in --catalog DIR. With it, apply, bundle, submit and verify exit 1
    if a locked build would get other changes than those recorded.
    """
    from vllm_patchkit.cli.views import lock_lines
    from vllm_patchkit.operations.lock import check_lock, lock

    as_json = choices.flag("json")
    if check and targets:
        raise click.UsageError("--check takes no target; `verify` checks the lock on one")
    if check:
        result = check_lock(options_from(choices))
    else:
        result = lock(targets, options_from(choices), progress=show_progress())
    output.print_after_writing(result.to_json(), lock_lines(result), as_json=as_json)
    return 0 if result.passed else ConflictError.exit_code

"""The command `audit`."""

from __future__ import annotations

from typing import Any

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.options import (
    JSON,
    shared_options,
)
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import ConflictError


@click.command()
@click.argument("folder", metavar="DIR", shell_complete=completion.folders)
@click.option(
    "--expect",
    type=click.IntRange(min=1),
    metavar="N",
    help="Fail if there are fewer than N tasks.",
)
@click.option(
    "--require",
    multiple=True,
    metavar="ID",
    shell_complete=completion.patch_ids,
    help="Fail unless every task with vLLM has this patch, applied or fixed. Repeatable.",
)
@click.option(
    "--loaded/--no-loaded",
    default=True,
    help="With --no-loaded, check only the patching, and not that a server has loaded its result.",
)
@click.option(
    "--wait", type=float, metavar="SECONDS", help="Wait up to this long for the audit to pass."
)
@click.option(
    "--job",
    metavar="ID",
    help="The Slurm job to check. Default: the one that this runs in, if any.",
)
@shared_options(JSON)
def audit(choices: Choices, folder: str, expect: int | None, **keywords: Any) -> int:
    """Check that every task of a job has loaded its patches.

    DIR is the folder that --receipts named when the job was patched, or srtctl's log folder.
    """
    from vllm_patchkit.cli.views import audit_lines
    from vllm_patchkit.operations.audit import audit

    as_json = choices.flag("json")
    result = audit(folder, expect, **keywords)
    if as_json:
        output.print_json(result.to_json())
    else:
        output.print_lines(audit_lines(result))
    return 0 if result.passed else ConflictError.exit_code

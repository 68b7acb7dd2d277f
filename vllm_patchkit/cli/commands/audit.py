"""The command `audit`, and what it prints."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click

from vllm_patchkit.cli import completion, output
from vllm_patchkit.cli.help import Subcommand
from vllm_patchkit.cli.options import (
    JSON,
    shared_options,
)
from vllm_patchkit.cli.tables import table_lines
from vllm_patchkit.operations.audit import Audit, Receipt, audit
from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.text import counted, one_line, problem_lines, styled

_WIDEST_DETAIL = 64


@click.command("audit", cls=Subcommand, examples=["audit logs --wait 3600"])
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
    "--wait",
    type=float,
    metavar="SECONDS",
    help="Wait up to this long for the audit to pass, or until the job has ended.",
)
@click.option(
    "--job",
    metavar="ID",
    help="The Slurm job to check. Default: the one that this runs in, if any.",
)
@shared_options(JSON)
def command(choices: Choices, folder: str, expect: int | None, **keywords: Any) -> int:
    """Check that every task of a job has loaded its patches.

    DIR is the folder that --receipts named when the job was patched, or srtctl's log folder.
    """
    as_json = choices.flag("json")
    result = audit(folder, expect, **keywords)
    if as_json:
        output.print_json(result.to_json())
    else:
        output.print_lines(audit_lines(result))
    return 0 if result.passed else ConflictError.exit_code


def audit_lines(result: Audit) -> Iterator[str]:
    """What `audit` prints: a row for each task, the problems and the result."""
    # The bad rows go last, where the end of a long table shows them.
    receipts = sorted(result.receipts, key=lambda receipt: receipt.verdict != "ok")
    if receipts:
        yield from _task_table(receipts)
    yield from problem_lines(problem.to_json() for problem in result.problems)
    readable = [receipt for receipt in receipts if receipt.verdict != "unreadable"]
    tasks = counted(len(readable), "task")
    # An unreadable receipt has no `files`, but is one file.
    files = counted(sum(len(receipt.files) or 1 for receipt in receipts), "receipt")
    hosts = counted(len({receipt.host for receipt in receipts if receipt.host}), "host")
    conclusion = "; ".join(_audit_claims(result)) if result.passed else "the audit failed"
    if result.passed and result.job_state not in (None, "RUNNING"):
        conclusion += f"; the job is {result.job_state}"
    yield f"vllm-patchkit: {tasks} ({files} from {hosts}): {one_line(conclusion)}"


def _task_table(receipts: Sequence[Receipt]) -> Iterator[str]:
    """A row for each task, and below them each detail that is too long for its cell.

    The columns of logs and loads are left out where they would be empty.
    """
    rows = [_task_cells(receipt) for receipt in receipts]
    empty = [name for name in ("log", "loaded by") if not any(row[name] for row in rows)]
    head = [name for name in rows[0] if name not in empty]
    table = []
    hosts_by_long_detail = defaultdict(list)
    for receipt, row in zip(receipts, rows, strict=True):
        result = styled(receipt.verdict, "applied" if receipt.verdict == "ok" else "conflict")
        cells = {name: one_line(row[name] or "-") for name in head}
        if len(cells["detail"]) > _WIDEST_DETAIL:
            hosts_by_long_detail[cells["detail"]].append(cells["host"])
            cells["detail"] = textwrap.shorten(
                cells["detail"], _WIDEST_DETAIL, placeholder=" ...", break_on_hyphens=False
            )
        table.append([result, *cells.values()])
    yield from table_lines(["result", *head], table)
    for detail, hosts in hosts_by_long_detail.items():
        yield f"on {', '.join(dict.fromkeys(hosts))}: {detail}"


def _task_cells(receipt: Receipt) -> dict[str, str | None]:
    return {
        "host": receipt.host or receipt.file,
        "task": receipt.task,
        "log": receipt.log,
        "digest": (receipt.digest or "")[:12],
        "loaded by": receipt.program if receipt.loaded else None,
        "detail": receipt.detail or ", ".join(receipt.applied) or "no patch needed",
    }


def _audit_claims(result: Audit) -> Iterator[str]:
    """What an audit that passed has shown, and what it has not."""
    with_vllm = [receipt for receipt in result.receipts if not receipt.no_vllm]
    if with_vllm:
        yield from _code_claims(with_vllm, result.required)
    if without := len(result.receipts) - len(with_vllm):
        yield f"{without} without vLLM"
    if result.workers is not None:
        yield f"srtctl started {counted(result.workers, 'worker')}, and none is missing"
    elif result.steps is not None:
        yield f"no task is missing from {counted(result.steps, 'Slurm step')}"
    elif not result.is_counted:
        yield "nothing says how many tasks there should be"


def _code_claims(receipts: Sequence[Receipt], required: Sequence[str]) -> Iterator[str]:
    """What is known of the code of the tasks that have vLLM."""
    kinds = len({(receipt.version, receipt.commit, receipt.digest) for receipt in receipts})
    if len(receipts) == 1:
        yield "1 with vLLM"
    elif kinds == 1:
        yield f"{len(receipts)} with vLLM, all with the same code"
    else:
        yield f"{len(receipts)} with vLLM, in {kinds} kinds of code, by bundle and build"
    if required:
        yield f"{', '.join(required)} applied or fixed in each"
    if unmatched := [receipt for receipt in receipts if receipt.unmatched]:
        yield f"{len(unmatched)} on an unknown build, not patched"
    if in_shadow := [receipt for receipt in receipts if receipt.shadow]:
        yield f"{len(in_shadow)} patched in a shadow only"
    if loaded := [receipt for receipt in receipts if receipt.loaded]:
        yield f"{len(loaded)} seen to load vLLM"
    else:
        yield "none seen to load vLLM"

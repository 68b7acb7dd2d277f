"""An audit, for a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.cli.table import table_lines
from vllm_patchkit.operations.audit import Audit, Receipt
from vllm_patchkit.runtime.text import counted, one_line, problem_lines, styled

_HEAD = ("result", "host", "task", "digest", "detail")


def audit_lines(audit: Audit) -> Iterator[str]:
    # The bad rows go last, where the end of a long table shows them.
    receipts = sorted(audit.receipts, key=lambda receipt: receipt.verdict != "ok")
    if receipts:
        yield from table_lines([[styled(name, "bold") for name in _HEAD], *map(_row, receipts)])
    yield from problem_lines(problem.to_json() for problem in audit.problems)
    hosts = counted(len({receipt.host for receipt in receipts if receipt.host}), "host")
    verdict = "all run the same code" if audit.passed else "the audit failed"
    yield f"vllm-patchkit: {counted(len(receipts), 'receipt')} from {hosts}: {verdict}"


def _row(receipt: Receipt) -> list[str]:
    verdict = styled(receipt.verdict, "applied" if receipt.verdict == "ok" else "conflict")
    detail = receipt.detail or ", ".join(receipt.applied) or "no patch needed"
    cells = (receipt.host or receipt.file, receipt.task, (receipt.digest or "")[:12], detail)
    return [verdict, *(one_line(cell or "-") for cell in cells)]

"""How the results of `list`, `bundle`, `audit` and `explain` look on a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vllm_patchkit.model.patches import Manifest
from vllm_patchkit.operations.explain.searching import QUOTE_MARK
from vllm_patchkit.runtime.text import (
    counted,
    escape_controls,
    one_line,
    problem_lines,
    report_lines,
    styled,
)

if TYPE_CHECKING:
    from vllm_patchkit.operations.audit import Audit, Receipt
    from vllm_patchkit.operations.bundle.make import Bundle
    from vllm_patchkit.operations.explain import Cause, Explanation
    from vllm_patchkit.operations.list import Listing

_STYLE_CODE = re.compile(r"\x1b\[[\d;]*m")


def table_lines(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A table with a bold head and aligned columns. Its cells may be styled."""
    table = [[styled(name, "bold") for name in head], *rows]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ]
        yield "  ".join(cells).rstrip()


def _width(cell: str) -> int:
    return len(_STYLE_CODE.sub("", cell))


def listing_lines(listing: Listing) -> Iterator[str]:
    """What `list` prints."""
    for note in listing.notes:
        yield f"note: {escape_controls(note)}"
    yield styled("patches", "bold")
    width = max((len(patch.id) for patch in listing.patches), default=0)
    for patch in listing.patches:
        yield f"  {patch.id:<{width}}  {one_line(patch.summary)}"
    yield styled("manifests", "bold")
    for manifest in listing.manifests:
        yield f"  {manifest.name}  {one_line(manifest.summary)}"
        for label, value in _manifest_facts(manifest):
            yield f"      {label:<9} {one_line(value)}"


def _manifest_facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    for image in manifest.images:
        yield "image", image
    for commit in manifest.commits:
        yield "commit", commit
    if manifest.versions:
        yield "versions", manifest.versions
    if manifest.arch:
        yield "arch", manifest.arch
    yield "patches", ", ".join(manifest.patches) or "none"
    for name, ids in manifest.profiles.items():
        yield "profile", f"{name} adds {', '.join(ids) or 'none'}"


def bundle_lines(bundle: Bundle) -> Iterator[str]:
    """What `bundle` prints: the plan for each target of a frozen bundle, and the file."""
    for report in bundle.reports:
        yield from report_lines(report.to_json(), written=False)
        yield ""
    size = f"{bundle.size / 1e3:.0f} KB"
    if bundle.size >= 1e6:
        size = f"{bundle.size / 1e6:.1f} MB"
    yield f"vllm-patchkit: wrote the {bundle.form} bundle {escape_controls(bundle.path)} ({size})"


def audit_lines(audit: Audit) -> Iterator[str]:
    """What `audit` prints: a row for each receipt, the problems and the verdict."""
    # The bad rows go last, where the end of a long table shows them.
    receipts = sorted(audit.receipts, key=lambda receipt: receipt.verdict != "ok")
    if receipts:
        head = ["result", "host", "task", "digest", "detail"]
        yield from table_lines(head, [_receipt_row(receipt) for receipt in receipts])
    yield from problem_lines(problem.to_json() for problem in audit.problems)
    hosts = counted(len({receipt.host for receipt in receipts if receipt.host}), "host")
    verdict = "all run the same code" if audit.passed else "the audit failed"
    yield f"vllm-patchkit: {counted(len(receipts), 'receipt')} from {hosts}: {verdict}"


def _receipt_row(receipt: Receipt) -> list[str]:
    verdict = styled(receipt.verdict, "applied" if receipt.verdict == "ok" else "conflict")
    detail = receipt.detail or ", ".join(receipt.applied) or "no patch needed"
    cells = (receipt.host or receipt.file, receipt.task, (receipt.digest or "")[:12], detail)
    return [verdict, *(one_line(cell or "-") for cell in cells)]


def explanation_lines(explanation: Explanation) -> Iterator[str]:
    """What `explain` prints: each likely cause, with its hits and the commands to try."""
    for note in explanation.notes:
        yield f"note: {escape_controls(note)}"
    for cause in explanation.patches:
        yield from _cause_lines(cause)
        yield ""
    if explanation.patches:
        causes = counted(len(explanation.patches), "likely cause")
        yield f"vllm-patchkit: {causes} in {counted(explanation.searched, 'log')}"


def _cause_lines(cause: Cause) -> Iterator[str]:
    yield f"likely cause: {styled(cause.id, 'bold')}  {one_line(cause.summary)}"
    hits = f"{counted(cause.count, 'hit')} in {counted(cause.file_count, 'log')}"
    if cause.count > len(cause.hits):
        hits += f"; the first {len(cause.hits)}"
    yield f"  {hits}:"
    for hit in cause.hits:
        yield f"    {_printable(hit.file)}:{hit.line}"
        yield f"      {styled(QUOTE_MARK, 'dim')} {_printable(hit.excerpt.expandtabs(1))}"
    if cause.why:
        yield f"  why       {one_line(cause.why)}"
    for link in cause.upstream:
        yield f"  upstream  {one_line(link)}"
    commands = cause.commands
    yield f"  check     {escape_controls(commands.status)}"
    yield f"  apply     {escape_controls(commands.apply)}"
    if commands.apply_without_manifest != commands.apply:
        yield f"  or, if no manifest matches: {escape_controls(commands.apply_without_manifest)}"


def _printable(text: str) -> str:
    """The text with all unprintable characters spelt out, changes of writing direction too."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

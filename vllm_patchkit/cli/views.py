"""The lines that each command prints for its own kind of result. `verify`'s are in `matrix`."""

from __future__ import annotations

import re
import shlex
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
    from vllm_patchkit.operations.lock import Lock
    from vllm_patchkit.operations.port import Port
    from vllm_patchkit.operations.submit import Submission

_OUTCOME_STYLES = {
    "unchanged": "applied",
    "upstream": "fixed",
    "merged": "applies",
    "conflict": "conflict",
}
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
    """The length of a cell without its style codes."""
    return len(_STYLE_CODE.sub("", cell))


def listing_lines(listing: Listing) -> Iterator[str]:
    """What `list` prints."""
    for note in listing.notes:
        yield f"note: {escape_controls(note)}"
    yield styled("patches", "bold")
    width = max((len(patch.id) for patch in listing.patches), default=0)
    for patch in listing.patches:
        remark = "  (unused: no manifest selects it)" if patch.id in listing.unused else ""
        yield f"  {patch.id:<{width}}  {one_line(patch.summary)}{remark}"
        for variant in patch.variants:
            builds = ", ".join(filter(None, [*variant.commits, variant.versions]))
            label = "fixed on" if variant.fixed else "variant"
            yield f"      {label:<9} {one_line(builds)}"
    yield styled("manifests", "bold")
    for manifest in listing.manifests:
        yield f"  {manifest.name}  {one_line(manifest.summary)}"
        for label, value in _manifest_facts(manifest):
            yield f"      {label:<9} {one_line(value)}"


def _manifest_facts(manifest: Manifest) -> Iterator[tuple[str, str]]:
    if manifest.package != "vllm":
        yield "package", manifest.package
    for image in manifest.images:
        yield "image", image
    for commit in manifest.commits:
        yield "commit", commit
    if manifest.versions:
        yield "versions", manifest.versions
    if manifest.arch:
        yield "arch", manifest.arch
    if manifest.match_all:
        yield "match", "all of these"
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


def port_lines(port: Port) -> Iterator[str]:
    """What `port` prints: each patch's outcome, changes and new diff, and then the conflicts."""
    for label, build in (("from", port.source), ("to", port.target)):
        if build:
            yield f"{label:<9} {one_line(build.label)}"
    width = max((len(patch.id) for patch in port.patches), default=0)
    for patch in port.patches:
        outcome = styled(f"{patch.outcome:<9}", _OUTCOME_STYLES[patch.outcome])
        yield f"{outcome} {patch.id:<{width}}  {one_line(patch.detail)}"
        for change in patch.changes:
            place = f"{change.file}:{change.line}  {change.detail}"
            yield f"{'':<9} {change.outcome:<9} {one_line(place)}"
        for line in patch.diff.decode(errors="backslashreplace").splitlines():
            yield f"    {escape_controls(line)}"
    for note in port.notes:
        yield f"note: {escape_controls(note)}"
    yield from problem_lines(problem.to_json() for problem in port.problems)
    for patch in port.patches:
        if patch.saved:
            yield f"vllm-patchkit: wrote {escape_controls(patch.saved)}"
    if port.work:
        command = escape_controls(f"vllm-patchkit port --continue --work {shlex.quote(port.work)}")
        yield f"vllm-patchkit: once the conflicts are mended, run `{command}`"
        yield "vllm-patchkit: for a patch that is no longer needed, add `--fixed ID --why TEXT`"
    else:
        yield f"vllm-patchkit: every patch fits the new build ({len(port.patches)} in all)"


def lock_lines(lock: Lock) -> Iterator[str]:
    """What `lock` prints: the plan of each target that was locked, or what a check has found."""
    for report in lock.results:
        yield from report_lines(report.to_json(), written=False)
        yield ""
    yield from problem_lines(problem.to_json() for problem in lock.problems)
    builds = counted(len(lock.builds), "locked build")
    if lock.results:
        yield f"vllm-patchkit: wrote {escape_controls(lock.path)}, which has {builds}"
    elif lock.passed:
        yield f"vllm-patchkit: no edit of the catalog reaches its {builds}"
    else:
        yield "vllm-patchkit: the catalog no longer agrees with its lock"


def audit_lines(audit: Audit) -> Iterator[str]:
    """What `audit` prints: a row for each task, the problems and the verdict."""
    # The bad rows go last, where the end of a long table shows them.
    receipts = sorted(audit.receipts, key=lambda receipt: receipt.verdict != "ok")
    if receipts:
        yield from _task_table(receipts)
    yield from problem_lines(problem.to_json() for problem in audit.problems)
    readable = [receipt for receipt in receipts if receipt.verdict != "unreadable"]
    tasks = counted(len(readable), "task")
    # An unreadable receipt has no `files`, but is one file.
    files = counted(sum(len(receipt.files) or 1 for receipt in receipts), "receipt")
    hosts = counted(len({receipt.host for receipt in receipts if receipt.host}), "host")
    verdict = "; ".join(_audit_claims(audit)) if audit.passed else "the audit failed"
    yield f"vllm-patchkit: {tasks} ({files} from {hosts}): {one_line(verdict)}"


def _task_table(receipts: Sequence[Receipt]) -> Iterator[str]:
    """A row for each task. The columns of logs and loads are left out where they would be empty."""
    rows = [_task_cells(receipt) for receipt in receipts]
    empty = [name for name in ("log", "loaded by") if not any(row[name] for row in rows)]
    head = [name for name in rows[0] if name not in empty]
    table = []
    for receipt, row in zip(receipts, rows, strict=True):
        verdict = styled(receipt.verdict, "applied" if receipt.verdict == "ok" else "conflict")
        table.append([verdict, *(one_line(row[name] or "-") for name in head)])
    return table_lines(["result", *head], table)


def _task_cells(receipt: Receipt) -> dict[str, str | None]:
    return {
        "host": receipt.host or receipt.file,
        "task": receipt.task,
        "log": receipt.log,
        "digest": (receipt.digest or "")[:12],
        "loaded by": receipt.program if receipt.loaded else None,
        "detail": receipt.detail or ", ".join(receipt.applied) or "no patch needed",
    }


def _audit_claims(audit: Audit) -> Iterator[str]:
    """What an audit that passed has shown, and what it has not."""
    with_vllm = [receipt for receipt in audit.receipts if not receipt.no_vllm]
    if with_vllm:
        yield from _code_claims(with_vllm, audit.required)
    if without := len(audit.receipts) - len(with_vllm):
        yield f"{without} without vLLM"
    if audit.workers is not None:
        yield f"srtctl started {counted(audit.workers, 'worker')}, and none is missing"
    elif audit.steps is not None:
        yield f"no task is missing from {counted(audit.steps, 'Slurm step')}"
    elif not audit.is_counted:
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

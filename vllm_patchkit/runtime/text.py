"""A report's JSON document as lines for a job log. Frozen bundles carry this module."""

from __future__ import annotations

from vllm_patchkit.runtime.errors import Problem, SystemFailureError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping, Sequence
    from typing import Any

    Document = Mapping[str, Any]

STYLES = {
    "applies": "\x1b[1;36m",
    "applied": "\x1b[1;32m",
    "fixed": "\x1b[1;33m",
    "conflict": "\x1b[1;31m",
    "unknown": "\x1b[1;35m",
    "bold": "\x1b[1m",
    "dim": "\x1b[2m",
    "plain": "\x1b[0m",
}
_FILES_LISTED = 20
_CONTROL = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}
_LEFT_ALONE = "  is not what RECORD lists, and not by patchkit's doing: left as it is"


def styled(text: str, style: str) -> str:
    return f"{STYLES[style]}{text}{STYLES['plain']}"


def escape_controls(text: str) -> str:
    """Users' text, with the characters that would steer a terminal spelt out."""
    return text.translate(_CONTROL)


def one_line(text: str) -> str:
    return escape_controls(" ".join(text.split()))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def report_lines(report: Document, *, written: bool) -> Iterator[str]:
    """`written` says whether the report's changes were made, or are still to do."""
    yield from _identity_lines(report)
    yield from (f"note: {escape_controls(note)}" for note in report["notes"])
    yield from _patch_lines(report, written)
    yield from _file_lines("changed" if written else "to change", report["changed"])
    yield from _file_lines("differs", report.get("differs_from_record", ()), _LEFT_ALONE)
    if "shadow" in report:
        folder = escape_controls(report["shadow"])
        yield f"{'shadow':<9} {folder}  (holds the changes; first on PYTHONPATH)"
    for patch in report["patches"]:
        yield from _file_lines("left out", patch["left_out"], f"  (in the diff of {patch['id']})")
    yield from warning_lines(report)


def warning_lines(report: Document) -> Iterator[str]:
    for patch in report["patches"]:
        yield from (
            f"warning: {patch['id']}: {escape_controls(text)}" for text in patch["warnings"]
        )


def summary(report: Document, *, written: bool) -> str:
    verb = "restored" if "differs_from_record" in report else "changed" if written else "to change"
    if any(patch["problems"] for patch in report["patches"]):
        return "vllm-patchkit: apply would stop at the conflicts above"
    changed = f"{counted(len(report['changed']), 'file')} {verb}"
    return f"vllm-patchkit: {changed if report['changed'] else 'nothing to do'}"


def problem_lines(problems: Iterable[Document]) -> Iterator[str]:
    for problem in problems:
        yield f"{styled('error:', 'conflict')} {escape_controls(str(Problem(**problem)))}"


def failure_lines(report: Document) -> Iterator[str]:
    yield from problem_lines(report["error"]["problems"])
    code = report["error"]["exit_code"]
    # After a fault of the environment, only its own message can say what is left.
    untouched = not report["changed"] and code != SystemFailureError.exit_code
    yield f"vllm-patchkit: stopped with exit code {code}{'; no patch was written' * untouched}"


def _identity_lines(report: Document) -> Iterator[str]:
    target = report["target"]
    if target["location"]:
        yield f"{'target':<9} {escape_controls(target['location'])}"
    for name in ("version", "commit", "image", "arch") if target["arch"] else ():
        source = target["sources"].get(name)
        origin = styled(f"  (from {escape_controls(source)})", "dim") if source else ""
        yield f"{name:<9} {one_line(target[name] or 'unknown')}{origin}"
    if report["manifest"]:
        origin = styled(f"  (matched by {report['matched_by']})", "dim")
        yield f"{'manifest':<9} {report['manifest']}{origin}"


def _patch_lines(report: Document, written: bool) -> Iterator[str]:
    width = max(map(len, [*report["removed"], *(p["id"] for p in report["patches"])]), default=0)
    for patch in report["patches"]:
        label = styled(f"{patch['state']:<9}", patch["state"])
        yield f"{label} {patch['id']:<{width}}  {one_line(_remark(patch))}"
    label, remark = ("removed", "taken out") if written else ("to remove", "no longer wanted")
    yield from (f"{label:<9} {name:<{width}}  {remark}" for name in report["removed"])


def _remark(patch: Document) -> str:
    if patch["state"] == "fixed":
        return f"not needed, upstream has the fix: {patch['reason']}"
    return f"{patch['summary']} ({patch['reason']})" if patch["reason"] else f"{patch['summary']}"


def _file_lines(label: str, paths: Sequence[str], remark: str = "") -> Iterator[str]:
    yield from (f"{label:<9} {escape_controls(path)}{remark}" for path in paths[:_FILES_LISTED])
    if len(paths) > _FILES_LISTED:
        yield f"{label:<9} and {len(paths) - _FILES_LISTED} more (--json lists them all)"

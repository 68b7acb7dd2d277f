"""A report as lines for a job log. click drops the colours where the stream is no terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from click import style

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.errors import PatchkitError, Problem
from vllm_patchkit.model import Manifest, State
from vllm_patchkit.results import PatchResult, Report

COLOURS = {
    State.APPLIES: "cyan",
    State.APPLIED: "green",
    State.FIXED: "yellow",
    State.CONFLICT: "red",
    State.UNKNOWN: "magenta",
}
_FILES_LISTED = 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def inert(text: str) -> str:
    """Users' text, with the characters that would steer a terminal spelt out."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def report_lines(report: Report, *, written: bool) -> Iterator[str]:
    """`written` says whether the report's changes were made, or are still to do."""
    yield from _identity_lines(report)
    yield from (f"note: {inert(note)}" for note in report.notes)
    width = max(map(len, [*report.removed, *(patch.id for patch in report.patches)]), default=0)
    for patch in report.patches:
        label = style(f"{patch.state:<9}", fg=COLOURS[patch.state], bold=True)
        yield f"{label} {patch.id:<{width}}  {one_line(_remark(patch))}"
    for name in report.removed:
        yield f"{'removed' if written else 'to remove':<9} {name:<{width}}  {_taken_out(written)}"
    yield from _file_lines("changed" if written else "to change", report.changed)
    yield from _file_lines("differs", report.differs_from_record or (), _LEFT_ALONE)
    if report.shadow:
        yield f"{'shadow':<9} {inert(report.shadow)}  (holds the changes; goes first on PYTHONPATH)"
    for patch in report.patches:
        yield from _file_lines("left out", patch.left_out, f"  (in the diff of {patch.id})")
        yield from (f"warning: {patch.id}: {inert(warning)}" for warning in patch.warnings)


_LEFT_ALONE = "  is not what RECORD lists, and not by patchkit's doing: left as it is"


def _taken_out(written: bool) -> str:
    return "taken out of the target" if written else "in the target, but no longer wanted"


def _identity_lines(report: Report) -> Iterator[str]:
    if (target := report.target) is None:
        return
    yield f"{'target':<9} {inert(report.location or '')}"
    for name in ("version", "commit", "image", "arch"):
        value, source = getattr(target, name), target.sources.get(name)
        origin = style(f"  (from {source})", dim=True) if source else ""
        yield f"{name:<9} {one_line(value or 'unknown')}{origin}"
    if report.manifest:
        origin = style(f"  (matched by {report.matched_by})", dim=True)
        yield f"{'manifest':<9} {report.manifest}{origin}"


def _remark(patch: PatchResult) -> str:
    if patch.state is State.FIXED:
        return f"not needed, upstream has the fix: {patch.reason}"
    return f"{patch.summary} ({patch.reason})" if patch.reason else patch.summary


def _file_lines(label: str, paths: tuple[str, ...], remark: str = "") -> Iterator[str]:
    yield from (f"{label:<9} {inert(path)}{remark}" for path in paths[:_FILES_LISTED])
    if len(paths) > _FILES_LISTED:
        yield f"{label:<9} and {len(paths) - _FILES_LISTED} more (--json lists them all)"


def problem_lines(problems: Iterable[Problem]) -> Iterator[str]:
    for problem in problems:
        yield f"{style('error:', fg='red', bold=True)} {inert(str(problem))}"


def failure_lines(error: PatchkitError) -> Iterator[str]:
    yield from problem_lines(error.problems)
    yield f"vllm-patchkit: stopped with exit code {error.exit_code}; no patch was written"


def catalog_lines(catalog: Catalog) -> Iterator[str]:
    yield from (f"note: {inert(note)}" for note in catalog.notes)
    yield style("patches", bold=True)
    width = max(map(len, catalog.patches), default=0)
    for name, patch in sorted(catalog.patches.items()):
        yield f"  {name:<{width}}  {one_line(patch.summary)}"
    yield style("manifests", bold=True)
    for name, manifest in sorted(catalog.manifests.items()):
        yield f"  {name}  {one_line(manifest.summary)}"
        yield from (f"      {key:<9} {one_line(value)}" for key, value in _facts(manifest) if value)


def _facts(manifest: Manifest) -> Iterator[tuple[str, str | None]]:
    yield from (("image", image) for image in manifest.images)
    yield from (("commit", commit) for commit in manifest.commits)
    yield "versions", manifest.versions
    yield "arch", manifest.arch
    yield "patches", ", ".join(manifest.patches) or "none"
    for name, ids in manifest.profiles.items():
        yield "profile", f"{name} adds {', '.join(ids) or 'none'}"

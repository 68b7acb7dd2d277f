"""What `verify` prints: patches against targets, for a terminal or as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from packaging.version import InvalidVersion, Version

from vllm_patchkit.cli.table import table_lines
from vllm_patchkit.model.results import PatchResult, Report, State, Verification
from vllm_patchkit.operations import markdown
from vllm_patchkit.runtime.text import counted, one_line, problem_lines, styled

_FACTS = ("target", "version", "commit", "arch", "manifest")


def matrix_lines(verification: Verification) -> Iterator[str]:
    def cell(result: PatchResult) -> str:
        return styled(result.state, result.state) + "*" * result.selected

    head, *body = _grid(verification.results, one_line, cell)
    yield from table_lines([[styled(name, "bold") for name in head], *body])
    yield styled("* selected for that target", "dim")
    yield from ["", *map(one_line, remarks)] if (remarks := _remarks(verification.results)) else ()
    for report in verification.results:
        if report.error:
            yield from ["", styled(one_line(report.location or ""), "bold")]
            yield from problem_lines(problem.to_json() for problem in report.error.problems)
    yield f"vllm-patchkit: {_verdict(verification)}"


def matrix_markdown(verification: Verification) -> Iterator[str]:
    def cell(result: PatchResult) -> str:
        return f"**{result.state}**" if result.selected else result.state

    yield from markdown.table(_grid(verification.results, markdown.text, cell))
    yield from ["", f"Bold: selected for that target. {_verdict(verification)}.", ""]
    yield from (f"- {markdown.text(remark)}" for remark in _remarks(verification.results))
    for report in verification.results:
        for problem in report.error.problems if report.error else ():
            said = f"{report.location}: {problem.changed(excerpt=None)}"
            yield f"- **Error:** {markdown.text(said)}"


def _grid(
    reports: Sequence[Report], plain: Callable[[str], str], cell: Callable[[PatchResult], str]
) -> list[Sequence[str]]:
    """Whichever are more, the targets or the patches, run down the page."""
    ids = _patch_ids(reports)
    rows: list[Sequence[str]] = [[*_FACTS, *map(plain, ids)]]
    for report in reports:
        cells = {result.id: cell(result) for result in report.patches}
        facts = [getattr(report.target, name, None) or "-" for name in _FACTS[1:4]]
        known = [
            report.location or "",
            *facts,
            report.manifest or ("none" if report.target else "-"),
        ]
        rows.append([*map(plain, known), *(cells.get(name, "error") for name in ids)])
    return rows if len(reports) > len(ids) else list(zip(*rows, strict=True))


def _patch_ids(reports: Sequence[Report]) -> list[str]:
    return sorted({result.id for report in reports for result in report.patches})


def _remarks(reports: Sequence[Report]) -> list[str]:
    """Each remark once, with the targets that it is about."""
    places: dict[str, list[str]] = {}
    for report in reports:
        for remark in filter(None, [*report.notes, *map(_explanation, report.patches)]):
            places.setdefault(remark, []).append(report.location or "")
    located = (
        remark if len(where) == len(reports) else f"{remark} (on {', '.join(where)})"
        for remark, where in places.items()
    )
    return [*_retirements(reports), *located]


def _explanation(result: PatchResult) -> str | None:
    if result.state is State.UNKNOWN:
        return f"{result.id} is unknown: it {result.reason}"
    if result.problems and not result.selected:
        first = result.problems[0]
        return f"{result.id} has a conflict: {': '.join(filter(None, [first.file, first.message]))}"
    return None


def _retirements(reports: Sequence[Report]) -> Iterator[str]:
    """Only releases are in order: a development build with a higher version may be older code."""
    releases = [(version, r) for r in reports if r.patches and (version := _release(r))]
    versions = sorted({version for version, _ in releases}, reverse=True)
    for name in _patch_ids(reports) if len(versions) > 1 else ():
        needed = {
            v for v, r in releases for p in r.patches if p.id == name and p.state is not State.FIXED
        }
        if fixed := list(takewhile(lambda v: v not in needed, versions)):  # noqa: B023
            yield f"{name} can go from {fixed[-1]}: it is fixed in each release given from there on"


def _release(report: Report) -> Version | None:
    try:
        version = Version(report.target.version or "" if report.target else "")
    except InvalidVersion:
        return None
    return None if version.is_prerelease else version


def _verdict(verification: Verification) -> str:
    failed = sum(report.error is not None for report in verification.results)
    total = counted(len(verification.results), "target")
    return f"{failed} of {total} failed" if failed else f"{total} verified"

"""How the result of `verify` looks: patches against targets, for a terminal or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from vllm_patchkit.cli.views import table_lines
from vllm_patchkit.model.results import PatchResult, Report, State, Verification
from vllm_patchkit.operations import markdown
from vllm_patchkit.operations.verify import fixed_from
from vllm_patchkit.runtime.text import counted, one_line, problem_lines, styled

_FACTS = ("target", "version", "commit", "arch", "manifest")
_SHA256 = re.compile(r"\b([0-9a-f]{8})[0-9a-f]{56}\b")  # a note shows only its start


def matrix_lines(verification: Verification) -> Iterator[str]:
    """The matrix for a terminal, then the remarks, then each failed target's problems."""

    def cell(result: PatchResult) -> str:
        state = styled(result.state, result.state)
        return f"{state}*" if result.selected else state

    head, *rows = _grid(verification.results, one_line, cell)
    yield from table_lines(head, rows)
    yield styled("* selected for that target", "dim")
    if remarks := _remarks(verification):
        yield ""
        yield from map(one_line, remarks)
    for report in verification.results:
        if report.error:
            yield ""
            yield styled(one_line(report.location or ""), "bold")
            yield from problem_lines(problem.to_json() for problem in report.error.problems)
    yield f"vllm-patchkit: {_verdict(verification)}"


def matrix_markdown(verification: Verification) -> Iterator[str]:
    """The matrix as a Markdown table, then the remarks and the problems as a list."""

    def cell(result: PatchResult) -> str:
        return f"**{result.state}**" if result.selected else result.state

    yield from markdown.table(_grid(verification.results, markdown.text, cell))
    yield ""
    yield f"Bold: selected for that target. {_verdict(verification)}."
    yield ""
    for remark in _remarks(verification):
        yield f"- {markdown.text(remark)}"
    for report in verification.results:
        if report.error:
            for problem in report.error.problems:
                said = f"{report.location}: {problem.changed(excerpt=None)}"
                yield f"- **Error:** {markdown.text(said)}"


def _grid(
    reports: Sequence[Report], escape: Callable[[str], str], cell: Callable[[PatchResult], str]
) -> list[Sequence[str]]:
    """The matrix's rows, the head first. Whichever are more, targets or patches, run down."""
    ids = sorted({result.id for report in reports for result in report.patches})
    rows: list[Sequence[str]] = [[*_FACTS, *map(escape, ids)]]
    for report in reports:
        cells = {result.id: cell(result) for result in report.patches}
        absent = "error" if report.error else "-"
        rows.append([*map(escape, _facts(report)), *(cells.get(name, absent) for name in ids)])
    if len(reports) > len(ids):
        return rows
    return list(zip(*rows, strict=True))


def _facts(report: Report) -> list[str]:
    """A target's values for _FACTS."""
    location = report.location or ""
    build = report.target
    if build is None:
        return [location, "-", "-", "-", "-"]
    manifest = report.manifest or "none"
    return [location, build.version or "-", build.commit or "-", build.arch, manifest]


def _remarks(verification: Verification) -> list[str]:
    """The patches that can go, then each note once, with the targets that it is about."""
    remarks = [
        f"{name} can go from {version}: it is fixed in each release given from there on"
        for name, version in fixed_from(verification).items()
    ]
    targets_by_note: dict[str, list[str]] = {}
    for report in verification.results:
        for note in [*report.notes, *_patch_notes(report)]:
            targets_by_note.setdefault(note, []).append(report.location or "")
    for note, targets in targets_by_note.items():
        if len(targets) == len(verification.results):
            remarks.append(note)
        else:
            remarks.append(f"{note} (on {', '.join(targets)})")
    return remarks


def _patch_notes(report: Report) -> Iterator[str]:
    """What a patch's cell cannot show: why it is unknown or in conflict, or fixed in part."""
    for result in report.patches:
        if result.state is State.UNKNOWN:
            yield f"{result.id} is unknown: it {result.reason}"
        elif result.problems and not result.selected:
            first = result.problems[0]
            reason = ": ".join(filter(None, [first.file, first.message]))
            reason = _SHA256.sub(r"\1...", reason)
            yield f"{result.id} has a conflict: {reason}"
        elif result.state is not State.FIXED:
            for number, edit in enumerate(result.edits, start=1):
                if edit.state is State.FIXED:
                    yield f"{result.id}: upstream has its [[edit]] {number} already"


def _verdict(verification: Verification) -> str:
    failed = [report for report in verification.results if report.error]
    total = counted(len(verification.results), "target")
    return f"{len(failed)} of {total} failed" if failed else f"{total} verified"

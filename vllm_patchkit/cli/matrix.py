"""How the result of `verify` looks: ranges of builds for a terminal, or a matrix in Markdown."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from vllm_patchkit.cli.tables import table_lines
from vllm_patchkit.model.history import StateChange
from vllm_patchkit.model.overview import Builds, PatchOverview, Verification, overviews
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations import markdown
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.step_text import step_state
from vllm_patchkit.runtime.text import counted, escape_controls, one_line, styled

_COLUMNS = 100
_WIDEST_NAME = 32  # a longer id gets a line of its own, and a longer manifest's name is cut
_WIDEST_VERSION = 24
_STATE_WIDTH = 11
# Without --details: how many different conflicts of a patch are shown, and problems of each.
_CONFLICTS_SHOWN = 2
_PROBLEMS_SHOWN = 3
_FACTS = ("target", "version", "commit", "arch", "manifest")
_SHA256 = re.compile(r"\b([0-9a-f]{8})[0-9a-f]{56}\b")  # a note shows only its start


def overview_lines(verification: Verification, *, details: bool = False) -> Iterator[str]:
    """For a terminal: the builds, each patch's ranges, the notes, and then what is wrong."""
    reports = verification.results
    builds = Builds(reports)
    patches = overviews(reports, builds)
    sections = [
        _build_lines(reports, builds),
        _patch_lines(patches, builds),
        _note_lines(reports, builds, details),
        *(_history_lines(*each) for each in verification.history.items()),
    ]
    if details:
        for patch in patches:
            sections.append(_conflict_lines(reports, builds, patch.id, selected=False))
    for patch in patches:
        conflicts = _conflict_lines(reports, builds, patch.id, selected=True, abridged=not details)
        sections.append(conflicts)
    sections.append(_failure_lines(reports, builds))
    for section in sections:
        if lines := list(section):
            yield from lines
            yield ""
    results = [result for report in reports for result in report.patches]
    if not details and any(result.problems and not result.selected for result in results):
        yield styled("--details explains the conflicts of patches that are not selected.", "dim")
    if any(result.state is State.CONFLICT and result.selected for result in results):
        yield "`vllm-patchkit port --from OLD --to NEW` carries patches from a build that they fit."
    yield f"vllm-patchkit: {_conclusion(verification)}"


def _build_lines(reports: Sequence[Report], builds: Builds) -> Iterator[str]:
    """A table of the builds, in which long names are cut to fit."""
    head = ["build", "commit", "arch", "manifest"]
    rows = []
    for index in builds.order:
        _, _, commit, arch, manifest = map(one_line, _facts(reports[index]))
        name = _cut(one_line(builds.names[index]), _WIDEST_VERSION)
        rows.append([name, commit[:9], arch, _cut(manifest, _WIDEST_NAME)])
    used = sum(max(map(len, column)) + 2 for column in zip(head, *rows, strict=True))
    for index, row in zip(builds.order, rows, strict=True):
        row.append(_cut(one_line(reports[index].location or ""), _COLUMNS - used))
    yield from table_lines([*head, "target"], rows)


def _patch_lines(patches: Sequence[PatchOverview], builds: Builds) -> Iterator[str]:
    """For each patch, a line for each of its states and variants."""
    if not patches:
        return
    names = ["patch", *(patch.id for patch in patches)]
    width = 2 + max(len(name) for name in names if len(name) <= _WIDEST_NAME)
    yield styled(f"{'patch':<{width}}{'state':<{_STATE_WIDTH}}builds, of those above", "bold")
    for patch in patches:
        name = patch.id
        if len(name) > _WIDEST_NAME:
            yield from _wrapped(name)
            name = ""
        for label, text in _patch_rows(patch, builds):
            padding = " " * (_STATE_WIDTH - len(label))
            if (state := label.rstrip("*")) in patch.states:
                label = label.replace(state, styled(state, state))
            start = f"{name:<{width}}{label}{padding}"
            yield from _wrapped(text, start, indent=width + _STATE_WIDTH)
            name = ""
    yield styled("* selected for those builds", "dim")


def _patch_rows(patch: PatchOverview, builds: Builds) -> Iterator[tuple[str, str]]:
    """The label and the text of each of a patch's lines."""
    builds_by_label = defaultdict(list)
    state_on = {index: state for state, on in patch.states.items() for index in on}
    for index in builds.order:
        if state := state_on.get(index):
            mark = "*" if index in patch.selected else ""
            builds_by_label[f"{state}{mark}"].append(index)
    for label, on in builds_by_label.items():
        yield label, builds.in_words(on)
    for name, on in patch.variants.items():
        yield "variant", f"{builds.in_words(on)} (the one for {name})"
    if patch.can_go_from:
        yield "", f"can go from {patch.can_go_from}"


def _history_lines(name: str, history: Sequence[StateChange]) -> Iterator[str]:
    """One patch's state at the start of a range, and each commit that changed it."""
    yield from _title_lines(f"history of {name}")
    for change in history:
        padding = " " * (_STATE_WIDTH - len(change.state))
        start = f"  {styled(change.state, change.state)}{padding}"
        yield from _wrapped(str(change.commit), start, indent=2 + _STATE_WIDTH)
        indent = 4 + _STATE_WIDTH
        yield from _wrapped(change.reason or "", " " * indent, indent)


def _note_lines(reports: Sequence[Report], builds: Builds, details: bool) -> Iterator[str]:
    """Each note once, with the builds that it is about."""
    builds_by_note = defaultdict(set)
    for index in builds.order:
        notes = [*reports[index].notes, *_step_notes(reports[index])]
        for result in reports[index].patches:
            notes += _state_notes(result)
            if details:
                notes += _detail_notes(result)
        for note in notes:
            builds_by_note[note].add(index)
    for note, on in builds_by_note.items():
        if len(on) < len(reports):
            note = f"{note} (on {builds.in_words(on)})"
        yield from _wrapped(note, "note: ", indent=len("note: "))


def _detail_notes(result: PatchResult) -> Iterator[str]:
    """What --details adds about a patch: the reason for its state, and any warning not shown."""
    if result.reason and result.state is not State.UNKNOWN:
        yield f"{result.id} ({result.state}): {result.reason}"
    if not (result.selected or result.is_fixed_in_part):  # those are shown without --details too
        yield from _warning_notes(result)


def _warning_notes(result: PatchResult) -> Iterator[str]:
    for warning in result.warnings:
        yield f"{result.id} has a warning: {warning}"


def _conflict_lines(
    reports: Sequence[Report], builds: Builds, name: str, *, selected: bool, abridged: bool = False
) -> Iterator[str]:
    """One patch's problems where it is selected, or where it is not."""
    groups = _conflict_groups(reports, builds, name, selected=selected)
    shown = groups[:_CONFLICTS_SHOWN] if abridged else groups
    for problems, on in shown:
        title = f"{name} has a conflict on {builds.in_words(on)}"
        title += ", where it is selected" if selected else ", where it is not selected"
        if len(on) > 1 and any(problem.line for problem in problems):
            title += f"; the lines are those of {builds.names[on[0]]}"
        yield from _title_lines(title)
        listed = problems[:_PROBLEMS_SHOWN] if abridged else problems
        yield from _problem_lines(listed, is_error=selected)
        if more := len(problems) - len(listed):
            yield f"--details shows {counted(more, 'more problem')}."
    if others := [index for _, on in groups[len(shown) :] for index in on]:
        text = f"{name} has other conflicts on {builds.in_words(others)}, which --details shows."
        yield from _wrapped(text)


def _conflict_groups(
    reports: Sequence[Report], builds: Builds, name: str, *, selected: bool
) -> list[tuple[Sequence[Problem], list[int]]]:
    """Each different conflict of a patch: its problems, and the builds that have them.

    Builds whose problems differ only in line numbers share a group, with the first one's numbers.
    """
    groups: dict[object, tuple[Sequence[Problem], list[int]]] = {}
    for index in builds.order:
        for result in reports[index].patches:
            if result.id == name and result.selected == selected and result.problems:
                key = tuple((problem.file, problem.message) for problem in result.problems)
                _, indexes = groups.setdefault(key, (result.problems, []))
                indexes.append(index)
    return list(groups.values())


def _failure_lines(reports: Sequence[Report], builds: Builds) -> Iterator[str]:
    """The problems that are no patch's conflict, each once, under the builds that have it."""
    found: dict[str, tuple[Problem, list[int]]] = {}
    for index in builds.order:
        report = reports[index]
        if report.error is None:
            continue
        conflicts = {str(problem) for result in report.patches for problem in result.problems}
        for problem in report.error.problems:
            if str(problem) not in conflicts:
                _, on = found.setdefault(str(problem), (problem, []))
                on.append(index)
    problems_by_builds = defaultdict(list)
    for problem, on in found.values():
        problems_by_builds[tuple(dict.fromkeys(on))].append(problem)
    for indexes, problems in problems_by_builds.items():
        title = f"On {builds.in_words(indexes)}"
        if len(indexes) == 1:
            title += f", which is {reports[indexes[0]].location}"
        yield from _title_lines(title)
        yield from _problem_lines(problems, is_error=True)


def _title_lines(title: str) -> Iterator[str]:
    for line in _wrapped(title):
        yield styled(line, "bold")


def _problem_lines(problems: Iterable[Problem], *, is_error: bool) -> Iterator[str]:
    start = f"{styled('error:', 'conflict')} " if is_error else "cause: "
    for problem in problems:
        place = problem.file
        if problem.file and problem.line:
            place = f"{problem.file}:{problem.line}"
        text = ": ".join(filter(None, [problem.patch, place, problem.message]))
        yield from _wrapped(text, start, indent=len("error: "))
        for line in (problem.excerpt or "").splitlines():
            line = f"    {escape_controls(line)}".expandtabs(4)
            yield line if len(line) <= _COLUMNS else f"{line[: _COLUMNS - 3]}..."
        yield from _wrapped(problem.remedy, "  next: ", indent=len("  next: "))


def _wrapped(text: str, start: str = "", indent: int = 0) -> Iterator[str]:
    """The text in lines that fit. The first has `start`, which is `indent` columns wide.

    A path or a hash is never broken, so that it can be copied.
    """
    wrapper = textwrap.TextWrapper(
        _COLUMNS - indent, break_long_words=False, break_on_hyphens=False
    )
    # Runs of spaces stay: two quoted lines of code may differ only in their indents.
    joined = " ".join(line.strip() for line in text.splitlines())
    for line in wrapper.wrap(escape_controls(joined)):
        yield start + line
        start = " " * indent


def _cut(text: str, width: int) -> str:
    """The text, with "..." in place of its middle if it is too wide."""
    if len(text) <= width:
        return text
    kept = max(width - len("..."), 2)
    head = kept // 2
    tail = kept - head
    return f"{text[:head]}...{text[-tail:]}"


def matrix_markdown(verification: Verification) -> Iterator[str]:
    """The matrix as a Markdown table, then the remarks and the problems as a list."""
    yield from markdown.table(_grid(verification.results))
    yield ""
    yield f"Bold: selected for that target. {_conclusion(verification)}."
    yield ""
    if verification.history:
        yield from markdown.table(list(_history_rows(verification)))
        yield ""
    for remark in _remarks(verification.results):
        yield f"- {markdown.text(remark)}"
    for report in verification.results:
        if report.error:
            for problem in report.error.problems:
                said = f"{report.location}: {problem.changed(excerpt=None)}"
                yield f"- **Error:** {markdown.text(said)}"


def _grid(reports: Sequence[Report]) -> list[Sequence[str]]:
    """The matrix's rows, the head first. There is a row for each target or for each patch.

    Whichever are more get the rows, so that the table stays narrow.
    """
    ids = sorted({result.id for report in reports for result in report.patches})
    rows: list[Sequence[str]] = [[*_FACTS, *map(markdown.text, ids)]]
    for report in reports:
        cells = {result.id: _cell(result) for result in report.patches}
        absent = "error" if report.error else "-"
        facts = map(markdown.text, _facts(report))
        rows.append([*facts, *(cells.get(name, absent) for name in ids)])
    if len(reports) > len(ids):
        return rows
    return list(zip(*rows, strict=True))


def _history_rows(verification: Verification) -> Iterator[Sequence[str]]:
    """A table of the patches' histories, the head first."""
    yield ["patch", "state", "from commit", "date", "subject"]
    for name, history in verification.history.items():
        for commit, state, _ in history:
            cells = [name, state, commit.id[:9], commit.date, commit.subject]
            yield [markdown.text(cell) for cell in cells]


def _cell(result: PatchResult) -> str:
    state = f"**{result.state}**" if result.selected else result.state
    if result.variant:
        return f"{state} (variant {markdown.text(result.variant)})"
    return state


def _facts(report: Report) -> list[str]:
    """A target's values for _FACTS."""
    location = report.location or ""
    build = report.target
    if build is None:
        return [location, "-", "-", "-", "-"]
    manifest = report.manifest or "none"
    return [location, build.version or "-", build.commit or "-", build.arch, manifest]


def _remarks(reports: Sequence[Report]) -> list[str]:
    """The patches that can go, then each note once, with the targets that it is about."""
    remarks = []
    for patch in overviews(reports, Builds(reports)):
        if patch.can_go_from:
            reason = "it is fixed in each release given from there on"
            remarks.append(f"{patch.id} can go from {patch.can_go_from}: {reason}")
    targets_by_note: dict[str, list[str]] = {}
    for report in reports:
        for note in [*report.notes, *_step_notes(report), *_patch_notes(report)]:
            targets_by_note.setdefault(note, []).append(report.location or "")
    for note, targets in targets_by_note.items():
        if len(targets) == len(reports):
            remarks.append(note)
        else:
            remarks.append(f"{note} (on {', '.join(targets)})")
    return remarks


def _step_notes(report: Report) -> Iterator[str]:
    for step in report.steps:
        yield f"{step['patch']}: {step['kind']} {step['name']} ({step_state(step)})"


def _patch_notes(report: Report) -> Iterator[str]:
    """What a patch's cell cannot show: why it is unknown or in conflict, or fixed in part."""
    for result in report.patches:
        if result.problems and not result.selected:
            first = result.problems[0]
            reason = ": ".join(filter(None, [first.file, first.message]))
            reason = _SHA256.sub(r"\1...", reason)
            yield f"{result.id} has a conflict: {reason}"
        else:
            yield from _state_notes(result)


def _state_notes(result: PatchResult) -> Iterator[str]:
    """Why a patch is unknown, which edits upstream has or lacks, and if selected, its warnings."""
    if result.selected and not result.is_fixed_in_part:
        yield from _warning_notes(result)
    if result.state is State.UNKNOWN:
        yield f"{result.id} is unknown: it {result.reason}"
    elif result.is_fixed_in_part:
        yield from (f"{result.id}: {warning}" for warning in result.warnings)
    elif result.state is not State.FIXED:
        for number, edit in enumerate(result.edits, start=1):
            if edit.state is State.FIXED:
                yield f"{result.id}: upstream has its [[edit]] {number} already"


def _conclusion(verification: Verification) -> str:
    failed = [report for report in verification.results if report.error]
    total = counted(len(verification.results), "target")
    if failed:
        return f"{len(failed)} of {total} failed"
    return f"{total} verified"

"""Finds a patch that a later one undoes, so that none is ever silently lost."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from vllm_patchkit.edits.editor import Editor, Effect
from vllm_patchkit.edits.undoing import undone
from vllm_patchkit.model.patches import Diff, Edit, Patch, Removal, Rewrite
from vllm_patchkit.planner.conditions import fix_is_there
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree


class UndecidedError(Exception):
    """The patch is `unknown` on this target. The text is the reason, such as "needs a download"."""


@dataclass(frozen=True)
class Step:
    """One patch that the plan has taken in. It has no `effects` if upstream has the fix.

    `before` has the files that it changes, as it found them. `after` has all the files that it is
    about, as it left them.
    """

    patch: Patch
    effects: list[tuple[Edit, Effect]] = field(default_factory=list)
    changes: dict[str, File | None] = field(default_factory=dict)
    before: dict[str, File | None] = field(default_factory=dict)
    after: dict[str, File | None] = field(default_factory=dict)

    def discards(self, path: str) -> bool:
        """Whether the patch replaces or deletes the whole file."""
        return any(effect.discards(path) for _, effect in self.effects)


def undone_patches(
    steps: Sequence[Step], patches: Sequence[Patch], baseline: Tree, final: Tree, editor: Editor
) -> Iterator[Problem]:
    """A problem for each result that the `final` tree has lost, on the patch that undid it."""
    requirements = _all_requirements(patches)
    writers = _writers_by_file(steps)

    def suspects(step: Step, path: str, start: int) -> list[Step]:
        """The steps from `start` on that change the file, and are not allowed to undo `step`."""
        later = [steps[number] for number in writers.get(path, ()) if number >= start]
        # A patch that requires another may build on its result, but may not discard its file.
        return [
            other
            for other in later
            if other.discards(path) or step.patch.id not in requirements[other.patch.id]
        ]

    for number, step in enumerate(steps):
        for edit, effect in step.effects:
            for path in effect.paths:
                others = suspects(step, path, start=number + 1)
                if others and not _survives(edit, step, path, others, final, editor):
                    yield _undone(step, others[-1], path)
        if not step.effects:
            # Its fixed_when was judged on the baseline, so an earlier step can undo it too.
            for probe in step.patch.fixed_when:
                others = suspects(step, probe.file, start=0)
                if others and _has_lost_fix(step.patch, baseline, final):
                    yield _undone(step, others[-1], probe.file)


def _writers_by_file(steps: Sequence[Step]) -> dict[str, list[int]]:
    """For each file, the numbers of the steps that change it."""
    writers: dict[str, list[int]] = {}
    for number, step in enumerate(steps):
        for path in step.changes:
            writers.setdefault(path, []).append(number)
    return writers


def _all_requirements(patches: Sequence[Patch]) -> dict[str, set[str]]:
    """The ids that each patch requires, indirectly too. `patches` come after what they require."""
    requirements: dict[str, set[str]] = {}
    for patch in patches:
        requirements[patch.id] = set(patch.requires)
        for name in patch.requires:
            requirements[patch.id] |= requirements[name]
    return requirements


def _survives(
    edit: Edit, step: Step, path: str, suspects: list[Step], final: Tree, editor: Editor
) -> bool:
    """Whether the result of one edit of `step` is still in the final file at `path`."""
    then = step.after[path]
    now = final.read(path)
    if isinstance(edit, Rewrite):
        if then is None or now is None:
            return False
        # Some results, such as a deletion, are never recognised, so compare the two answers.
        is_present = editor.is_present(edit, now)
        return bool(is_present) or is_present == editor.is_present(edit, then)
    if any(other.discards(path) for other in suspects):
        return _is_present(edit, final, editor) is True
    if isinstance(edit, Removal):
        return now is None or then is not None  # its own patch may have made the file anew
    if not isinstance(edit, Diff):
        return True  # other patches may edit an overlay's file
    if path not in step.changes:  # the target had its result already
        if then and (earlier := undone(edit, path, then.data)) is not None:
            return _lines_survive(_lines(File(earlier)), _lines(then), _lines(now))
        return _is_present(edit, final, editor) is True
    return _lines_survive(_lines(step.before[path]), _lines(then), _lines(now))


def _has_lost_fix(patch: Patch, baseline: Tree, final: Tree) -> bool:
    """Whether the patch's fixed_when holds on the baseline, but not on the final tree."""
    if fix_is_there(patch, final):
        return False
    # A variant may be `fixed` although the patch's fixed_when never held.
    return fix_is_there(patch, baseline)


def _is_present(edit: Edit, tree: Tree, editor: Editor) -> bool | None:
    """True if the edit's result is in the tree, False if it applies, and None if neither."""
    try:
        return not editor.effect(edit, tree).changes
    except (ConflictError, UndecidedError):
        return None


def _lines(file: File | None) -> list[bytes]:
    """A file's lines, without their indents and without the blank ones."""
    if file is None:
        return []
    return [line.strip() for line in file.data.split(b"\n") if line.strip()]


def _lines_survive(before: list[bytes], after: list[bytes], now: list[bytes]) -> bool:
    """Whether a diff's added lines are still there now, and its removed ones still gone.

    Its context may have changed: that is another patch's edit of a neighbouring line.
    """
    later_changes = _differences(after, now)
    starts = [lines.start for lines, _ in later_changes]
    stops = [lines.stop for lines, _ in later_changes]
    for ours, removed in _differences(after, before):
        touching = later_changes[bisect_left(stops, ours.start) : bisect_right(starts, ours.stop)]
        for theirs, added in touching:
            if set(ours) & set(theirs) or set(removed) & set(added):
                return False
    return True


def _differences(lines: list[bytes], other: list[bytes]) -> list[tuple[range, list[bytes]]]:
    """Each run of `lines` that `other` lacks, with what stands in its place there."""
    from vllm_patchkit.edits.diff.comparing import get_opcodes

    opcodes = get_opcodes(lines, other)
    return [
        (range(start, stop), other[other_start:other_stop])
        for kind, start, stop, other_start, other_stop in opcodes
        if kind != "equal"
    ]


def _undone(victim: Step, culprit: Step, path: str) -> Problem:
    """The problem that `culprit` undoes the result of `victim` in one file."""
    lost = victim.patch.id
    by = culprit.patch.id
    remedy = "select only one of the two, or merge them"
    if not culprit.discards(path):
        remedy += f'; if {by} is meant to build on the other, give it requires = ["{lost}"]'
    return Problem(f"would undo what {lost} is there to ensure", remedy, patch=by, file=path)

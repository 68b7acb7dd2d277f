"""Finds a patch that a later one undoes, so that none is ever silently lost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from vllm_patchkit.edits.editor import Editor
from vllm_patchkit.model.edit import Edit, Effect, FileHistory
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.planner.conditions import fix_is_there
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree


class UndecidedError(Exception):
    """The patch is `unknown` on this target. The text is the reason, such as "needs a download"."""


@dataclass(frozen=True)
class PlannedPatch:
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


class _Touches:
    """Tells whose changed lines no later patch comes near. It goes through a file once for all."""

    def __init__(self, planned: Sequence[PlannedPatch], writers: dict[str, list[int]]) -> None:
        self._planned = planned
        self._writers = writers
        self._untouched: dict[str, set[int]] = {}  # by path, the numbers of those patches

    def is_untouched(self, number: int, path: str) -> bool:
        from vllm_patchkit.edits.diff.survival import untouched_steps  # late, for a quick `apply`

        if path not in self._untouched:
            numbers = self._writers[path]
            first = self._planned[numbers[0]].before[path]
            versions = [first, *(self._planned[each].changes[path] for each in numbers)]
            self._untouched[path] = {numbers[step] for step in untouched_steps(versions)}
        return number in self._untouched[path]


def undone_patches(
    planned_patches: Sequence[PlannedPatch],
    patches: Sequence[Patch],
    baseline: Tree,
    final: Tree,
    editor: Editor,
) -> Iterator[Problem]:
    """A problem for each result that the `final` tree has lost, on the patch that undid it."""
    requirements = _all_requirements(patches)
    writers = _writers_by_file(planned_patches)
    touches = _Touches(planned_patches, writers)

    def suspects(planned: PlannedPatch, path: str, start: int) -> list[PlannedPatch]:
        """The patches from number `start` on that change the file, and must keep `planned`."""
        later = [planned_patches[number] for number in writers.get(path, ()) if number >= start]
        # A patch that requires another may build on its result, but may not discard its file.
        return [
            other
            for other in later
            if other.discards(path) or planned.patch.id not in requirements[other.patch.id]
        ]

    for number, planned in enumerate(planned_patches):
        for edit, effect in planned.effects:
            for path in effect.paths:
                others = suspects(planned, path, start=number + 1)
                history = FileHistory(
                    path,
                    before=planned.before.get(path, planned.after[path]),
                    after=planned.after[path],
                    final=final.read(path),
                    is_changed=path in planned.changes,
                    is_discarded=any(other.discards(path) for other in others),
                    is_untouched=partial(touches.is_untouched, number, path),
                )
                if not others or _survives(edit, history, final, editor):
                    continue
                # The loss may be the work of a patch that requires this one, and so may do that.
                later = [each for each in writers[path] if each > number]
                if len(others) == len(later) or not _keep_its_lines(others, planned, path):
                    yield _undone(planned, others[-1], path)
        if not planned.effects:
            # Its fixed_when was judged on the baseline, so an earlier patch can undo it too.
            for probe in planned.patch.fixed_when:
                others = suspects(planned, probe.file, start=0)
                if others and _has_lost_fix(planned.patch, baseline, final):
                    yield _undone(planned, others[-1], probe.file)


def _writers_by_file(planned_patches: Sequence[PlannedPatch]) -> dict[str, list[int]]:
    """For each file, the numbers of the patches that change it."""
    writers: dict[str, list[int]] = {}
    for number, planned in enumerate(planned_patches):
        for path in planned.changes:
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


def _survives(edit: Edit, history: FileHistory, final: Tree, editor: Editor) -> bool:
    """Whether the result of an edit is still in the final version of one of its files."""
    survives = edit.survives(history, editor.context_of(edit))
    if survives is None:
        return _is_present(edit, final, editor) is True
    return survives


def _keep_its_lines(suspects: list[PlannedPatch], planned: PlannedPatch, path: str) -> bool:
    """Whether each suspect leaves alone all lines that have changed from `planned` on."""
    from vllm_patchkit.edits.diff.survival import lines_survive  # late, for a quick `apply`

    if path not in planned.changes:
        return False
    for other in suspects:
        found, left = other.before[path], other.after[path]
        if found is None or other.discards(path):
            return False
        if not lines_survive(planned.before[path], found, left):
            return False
    return True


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


def _undone(victim: PlannedPatch, culprit: PlannedPatch, path: str) -> Problem:
    """The problem that `culprit` undoes the result of `victim` in one file."""
    lost = victim.patch.id
    by = culprit.patch.id
    remedy = "select only one of the two, or merge them"
    if not culprit.discards(path):
        remedy += f'; if {by} is meant to build on the other, give it requires = ["{lost}"]'
    return Problem(f"would undo what {lost} is there to ensure", remedy, patch=by, file=path)

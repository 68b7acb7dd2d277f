"""Finds a patch that a later one undoes, so that none is ever silently lost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vllm_patchkit.errors import ConflictError, Problem
from vllm_patchkit.files import File
from vllm_patchkit.model import Edit, Patch, Rewrite
from vllm_patchkit.plan.conditions import fix_is_there
from vllm_patchkit.plan.effects import Editor, Effect, UndecidedError
from vllm_patchkit.trees.base import Tree


@dataclass
class Step:
    """A patch that holds at its point of the plan. Without `effects`, its fixed_when holds."""

    patch: Patch
    effects: list[tuple[Edit, Effect]] = field(default_factory=list)
    changes: dict[str, File | None] = field(default_factory=dict)
    left: dict[str, File | None] = field(default_factory=dict)

    def replaces_whole(self, path: str) -> bool:
        return any(effect.discards(path) for _, effect in self.effects)


def lost_patches(
    steps: Sequence[Step], final: Tree, editor: Editor, required: Mapping[str, set[str]]
) -> Iterator[Problem]:
    """Each problem belongs to the later patch, and names the earlier one."""
    writers: dict[str, list[int]] = {}
    for number, step in enumerate(steps):
        for path in step.changes:
            writers.setdefault(path, []).append(number)
    for number, step in enumerate(steps):
        for edit, effect in step.effects:
            for path in effect.paths:
                later = [steps[n] for n in writers.get(path, ()) if n > number]
                suspects = [s for s in later if _may_undo(s, step, edit, path, required)]
                if suspects and not _survives(edit, step.left[path], final, editor):
                    yield _lost(step, suspects[-1], path)
        for probe in () if step.effects else step.patch.fixed_when:
            others = (steps[n] for n in writers.get(probe.file, ()))
            suspects = [other for other in others if other.replaces_whole(probe.file)]
            if suspects and not fix_is_there(step.patch, final):
                yield _lost(step, suspects[-1], probe.file)


def _may_undo(
    later: Step, step: Step, edit: Edit, path: str, required: Mapping[str, set[str]]
) -> bool:
    """A patch that requires another may build on its result, but may not discard its file."""
    builds_on_it = step.patch.id in required[later.patch.id]
    return later.replaces_whole(path) or (isinstance(edit, Rewrite) and not builds_on_it)


def _survives(edit: Edit, left: File | None, final: Tree, editor: Editor) -> bool:
    if isinstance(edit, Rewrite):
        now = final.read(edit.file)
        # Compared, since some results (a deletion, for one) cannot be recognised at all.
        return bool(left and now and _standing(edit, left, editor) == _standing(edit, now, editor))
    try:
        return not editor.effect(edit, final).changes
    except (ConflictError, UndecidedError):
        return False


def _standing(edit: Rewrite, file: File, editor: Editor) -> bool | None:
    try:
        return editor.is_present(edit, file)
    except ConflictError:
        return None


def _lost(earlier: Step, later: Step, path: str) -> Problem:
    lost, by = earlier.patch.id, later.patch.id
    remedy = "select only one of the two, or merge them"
    if not later.replaces_whole(path):
        remedy += f'; if {by} is meant to build on the other, give it requires = ["{lost}"]'
    return Problem(f"would undo what {lost} is there to ensure", remedy, patch=by, file=path)

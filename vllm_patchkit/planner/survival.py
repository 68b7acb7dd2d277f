"""Finds a patch that a later one undoes, so that none is ever silently lost."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vllm_patchkit.model.patches import Diff, Edit, Patch, Rewrite
from vllm_patchkit.planner.conditions import fix_is_there
from vllm_patchkit.planner.effects import Editor, Effect, UndecidedError
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree


@dataclass
class Step:
    """A patch that holds at its point of the plan. Without `effects`, its fixed_when holds.

    `found` and `left` are the files that it is about, before and after it.
    """

    patch: Patch
    effects: list[tuple[Edit, Effect]] = field(default_factory=list)
    changes: dict[str, File | None] = field(default_factory=dict)
    found: dict[str, File | None] = field(default_factory=dict)
    left: dict[str, File | None] = field(default_factory=dict)

    def replaces_whole(self, path: str) -> bool:
        return any(effect.discards(path) for _, effect in self.effects)


class Survival:
    """`required` has each patch's requirements, and `final` is the tree after all steps."""

    def __init__(
        self, steps: Sequence[Step], final: Tree, editor: Editor, required: Mapping[str, set[str]]
    ) -> None:
        self._steps, self._final, self._editor, self._required = steps, final, editor, required
        self._writers: dict[str, list[int]] = {}
        for number, step in enumerate(steps):
            for path in step.changes:
                self._writers.setdefault(path, []).append(number)

    def problems(self) -> Iterator[Problem]:
        """Each belongs to the patch that does the harm, and names the other."""
        for number, step in enumerate(self._steps):
            for edit, effect in step.effects:
                for path in effect.paths:
                    suspects = self._suspects(step, path, after=number)
                    if suspects and not self._survives(edit, step, path, suspects):
                        yield _lost(step, suspects[-1], path)
            for probe in () if step.effects else step.patch.fixed_when:
                suspects = self._suspects(step, probe.file, after=-1)
                if suspects and not fix_is_there(step.patch, self._final):
                    yield _lost(step, suspects[-1], probe.file)

    def _suspects(self, step: Step, path: str, after: int) -> list[Step]:
        """A patch that requires another may build on its result, but may not discard its file."""
        writers = (self._steps[n] for n in self._writers.get(path, ()) if n > after)
        return [
            other
            for other in writers
            if other.replaces_whole(path) or step.patch.id not in self._required[other.patch.id]
        ]

    def _survives(self, edit: Edit, step: Step, path: str, suspects: list[Step]) -> bool:
        left, now = step.left[path], self._final.read(path)
        if isinstance(edit, Rewrite):
            # Compared, since some results (a deletion, for one) cannot be recognised at all.
            standing = self._editor.standing
            return bool(left and now and standing(edit, left) == standing(edit, now))
        if any(other.replaces_whole(path) for other in suspects):
            return self._is_there(edit) is True
        if not isinstance(edit, Diff):
            return True  # an overlay is the ground that other edits are made on
        if path not in step.changes:
            return self._is_there(edit) is not False
        return _lines_survive(*(_lines(file) for file in (step.found[path], left, now)))

    def _is_there(self, edit: Edit) -> bool | None:
        try:
            return not self._editor.effect(edit, self._final).changes
        except (ConflictError, UndecidedError):
            return None


def _lines(file: File | None) -> list[bytes]:
    return [line.strip() for line in file.data.split(b"\n") if line.strip()] if file else []


def _lines_survive(found: list[bytes], left: list[bytes], now: list[bytes]) -> bool:
    """Whether a diff's added lines are still there, and its removed ones still gone.

    Its context may have changed: that is another patch's edit of a neighbouring line.
    """
    ours, theirs = _differences(left, found), _differences(left, now)
    for our_lines, removed in ours:
        for their_lines, added in theirs:
            touches = our_lines.start <= their_lines.stop and their_lines.start <= our_lines.stop
            if touches and (set(our_lines) & set(their_lines) or set(removed) & set(added)):
                return False
    return True


def _differences(lines: list[bytes], other: list[bytes]) -> list[tuple[range, list[bytes]]]:
    """Each run of `lines` that `other` lacks, with what stands in its place there."""
    from difflib import SequenceMatcher

    steps = SequenceMatcher(None, lines, other).get_opcodes()
    return [(range(a, b), other[c:d]) for kind, a, b, c, d in steps if kind != "equal"]


def _lost(earlier: Step, later: Step, path: str) -> Problem:
    lost, by = earlier.patch.id, later.patch.id
    remedy = "select only one of the two, or merge them"
    if not later.replaces_whole(path):
        remedy += f'; if {by} is meant to build on the other, give it requires = ["{lost}"]'
    return Problem(f"would undo what {lost} is there to ensure", remedy, patch=by, file=path)

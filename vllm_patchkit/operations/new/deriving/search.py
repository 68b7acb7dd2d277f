"""Tries candidates against the engine, place by place, and proves the whole at the end."""

from __future__ import annotations

from collections.abc import Sequence

from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.refusal import RefusalError
from vllm_patchkit.edits.rewrite.replace import holds
from vllm_patchkit.edits.rewrite.source import load
from vllm_patchkit.model.patches import Action, Rewrite
from vllm_patchkit.operations.new.deriving import places
from vllm_patchkit.operations.new.deriving.candidates import candidates
from vllm_patchkit.operations.new.deriving.change import Change
from vllm_patchkit.runtime.errors import ConflictError, UsageError

MOST_FIND_LINES = 40
MOST_PLACES_IN_A_REWRITE = 8
# A deletion that is recognised as present names its neighbours: worth it only while it is short.
MOST_LINES_AROUND_A_DELETION = 4
# Work is counted rather than timed, so that the same change always gives the same patch.
_TRIALS_FOR_A_PLACE = 25
_SPARE_TRIALS = 50
_SPARE_SPANS = 8


def derive(path: str, before: bytes, after: bytes) -> list[Rewrite] | None:
    """Rewrites that turn `before` into exactly `after`, or None where it should stay a diff."""
    if before == after or not path.endswith((".py", ".pyi")):
        return None
    if not (found := places.small_places(before, after)):
        return None
    try:
        if _is_same_code(before, after):
            return None
        edits = _Search(path, places.stages(before, after, found)).onwards(0, [])
        return edits if edits and _replays(edits, before, after) else None
    except (ConflictError, RefusalError, RecursionError, MemoryError):
        return None


def _is_same_code(before: bytes, after: bytes) -> bool:
    old, new = load(before).tree.body, load(after).tree.body
    return len(old) == len(new) and all(map(nodes.same, old, new))


class _Search:
    def __init__(self, path: str, stages: list[bytes]) -> None:
        self._path, self._stages = path, stages
        self._trials = _SPARE_TRIALS + _TRIALS_FOR_A_PLACE * len(stages)
        self._spans = _SPARE_SPANS + len(stages)
        self._dead_ends: set[int] = set()

    def onwards(self, start: int, edits: list[Rewrite]) -> list[Rewrite] | None:
        """A place that is no rewrite on its own, such as a comment, joins those beside it."""
        if start == len(self._stages) - 1:
            return edits
        for stop in range(start + 1, len(self._stages))[:MOST_PLACES_IN_A_REWRITE]:
            if stop in self._dead_ends or min(self._trials, self._spans) <= 0:
                continue
            edit = self._best(self._stages[start], self._stages[stop], edits)
            if edit and (whole := self.onwards(stop, [*edits, edit])):
                return whole
        self._dead_ends.add(start)
        return None

    def _best(self, old: bytes, new: bytes, earlier: list[Rewrite]) -> Rewrite | None:
        self._spans -= 1
        try:
            change = Change(self._path, load(old), load(new))
        except RefusalError:
            return None
        deletion, longest = None, MOST_FIND_LINES
        for edit in candidates(change):
            if _lines(edit) > longest or not self._gives(edit, old, new, earlier):
                continue
            standing = _standing(edit, self._stages[-1], earlier)
            if standing:
                return edit
            if standing is None and deletion is None and _deletes(edit):
                deletion, longest = edit, _lines(edit) + MOST_LINES_AROUND_A_DELETION
        return deletion

    def _gives(self, edit: Rewrite, old: bytes, new: bytes, earlier: list[Rewrite]) -> bool:
        self._trials -= 1
        if self._trials < 0:
            return False
        try:
            rewrite.validate(edit)
            return rewrite.draft(edit, old, earlier) == new
        except (ConflictError, UsageError):
            return False


def _lines(edit: Rewrite) -> int:
    return len((edit.find or "").splitlines())


def _deletes(edit: Rewrite) -> bool:
    """Whether the new code is part of the old, so that finding it proves nothing."""
    if edit.action != Action.REPLACE:
        return False
    return holds(parse_pattern(edit.find or ""), parse_pattern(edit.code))


def _standing(edit: Rewrite, data: bytes, neighbours: Sequence[Rewrite]) -> bool | None:
    """True if the edit is there, False if it would apply, and None for a conflict."""
    try:
        return rewrite.is_present(edit, data, neighbours)
    except ConflictError:
        return None


def _replays(edits: list[Rewrite], before: bytes, after: bytes) -> bool:
    """Whether the planner gets `after` from `before`, and leaves `after` alone."""
    data = before
    for edit in edits:
        others = [other for other in edits if other is not edit]
        data = rewrite.apply(edit, data, others)
        standing = _standing(edit, after, others)
        if not (standing or (standing is None and _deletes(edit))):
            return False
    return data == after

"""Turns a small change of a Python file into structural rewrites. See docs/authoring.md.

The change is cut into `places`. Those that change in the same way share one rewrite, which
`counted` proposes. For each other place, `candidates` proposes rewrites. The search keeps the first
from which the engine makes the same bytes, and whose result would prove that a release has this
change.
"""

from __future__ import annotations

from collections.abc import Sequence

from vllm_patchkit.authoring.derive.candidates import candidates
from vllm_patchkit.authoring.derive.comparison import Comparison
from vllm_patchkit.authoring.derive.counted import counted_forms
from vllm_patchkit.authoring.derive.places import (
    Place,
    Versions,
    places_if_small,
    split_by_statement,
)
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.checks import file_problems
from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.abridging import abridged_to_changes
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import load
from vllm_patchkit.edits.repeats import MadeEdit
from vllm_patchkit.edits.rewrite import Rewrite
from vllm_patchkit.runtime.errors import ConflictError, UsageError

MOST_FIND_LINES = 40
MOST_PLACES_IN_A_REWRITE = 8

# Work is counted rather than timed, so that the same change always gives the same patch.
_TRIALS_FOR_A_PLACE = 25
_SPARE_TRIALS = 50
_SPARE_COMPARISONS = 8


def derive(path: str, before: bytes, after: bytes) -> list[Rewrite] | None:
    """Rewrites that turn `before` into exactly `after`, or None where it should stay a diff."""
    if before == after or not path.endswith((".py", ".pyi")):
        return None
    places = places_if_small(before, after)
    if not places:
        return None
    try:
        if _changes_only_layout(before, after):
            return None
        return _rewrites(Versions(path, before, after), places)
    except (ConflictError, RefusalError, RecursionError, MemoryError):
        return None  # What the engine cannot read or edit can still be a diff.


def _changes_only_layout(before: bytes, after: bytes) -> bool:
    """Whether only comments or layout change. The changed part mostly shows that more does."""
    versions = abridged_to_changes(before, after), (before, after)
    return all(nodes.same(load(old).tree, load(new).tree) for old, new in versions)


def _rewrites(change: Versions, whole_places: list[Place]) -> list[Rewrite] | None:
    """Rewrites for all of the places, with a `count` where that works; None if there are none."""
    places = [part for place in whole_places for part in split_by_statement(change, place)]
    counted, done = _counted_rewrites(change, places)
    if counted and (edits := _rewrites_for_the_rest(change, places, counted, done)):
        return edits
    return _rewrites_for_the_rest(change, places, earlier=[], done=[])


def _counted_rewrites(change: Versions, places: list[Place]) -> tuple[list[Rewrite], list[Place]]:
    """The rewrites that each change several places in the same way, and those places."""
    edits: list[Rewrite] = []
    done: list[Place] = []
    for edit, repeated in counted_forms(change, places):
        if any(place in done for place in repeated):
            continue
        if _after_edits([edit], change.made_at(done), edits) != change.made_at(done + repeated):
            continue
        if _is_proved([edit], change, edits):
            edits.append(edit)
            done += repeated
    return edits, done


def _rewrites_for_the_rest(
    change: Versions, places: list[Place], earlier: list[Rewrite], done: list[Place]
) -> list[Rewrite] | None:
    """The `earlier` rewrites, which change the places `done`, and rewrites for the other places."""
    rest = [place for place in places if place not in done]
    versions = [change.made_at(done + rest[:count]) for count in range(len(rest) + 1)]
    edits = _RewriteSearch(change, versions).complete(start=0, earlier=earlier)
    if edits and _replays(edits, change):
        return edits
    return None


class _RewriteSearch:
    """A depth-first search for rewrites that lead from the first of `versions` to the last."""

    def __init__(self, change: Versions, versions: list[bytes]) -> None:
        self._change = change
        self._versions = versions
        self._trials_left = _SPARE_TRIALS + _TRIALS_FOR_A_PLACE * len(versions)
        self._comparisons_left = _SPARE_COMPARISONS + len(versions)
        self._dead_ends: set[int] = set()

    def complete(self, start: int, earlier: list[Rewrite]) -> list[Rewrite] | None:
        """The `earlier` rewrites, which lead to version `start`, and those from there to the end.

        A place that is no rewrite on its own, such as a comment, shares one with those beside it.
        """
        last = len(self._versions) - 1
        if start == last:
            return earlier
        furthest = min(last, start + MOST_PLACES_IN_A_REWRITE)
        for stop in range(start + 1, furthest + 1):
            if self._trials_left <= 0 or self._comparisons_left <= 0:
                break
            if stop in self._dead_ends:
                continue
            step = self._best(self._versions[start], self._versions[stop], earlier)
            if step is None:
                continue
            if edits := self.complete(stop, earlier + step):
                return edits
        self._dead_ends.add(start)
        return None

    def _best(self, old: bytes, new: bytes, earlier: list[Rewrite]) -> list[Rewrite] | None:
        """The first candidate that turns `old` into `new`, and whose result is proof."""
        self._comparisons_left -= 1
        try:
            comparison = Comparison(self._change.path, load(old), load(new))
        except RefusalError:
            return None
        for edits in candidates(comparison):
            if len((edits[0].find or "").splitlines()) > MOST_FIND_LINES:
                continue
            if self._trials_left <= 0:
                break
            self._trials_left -= 1
            if _after_edits(edits, old, earlier) == new and _is_proved(
                edits, self._change, earlier
            ):
                return edits
        return None


def _after_edits(edits: list[Rewrite], data: bytes, earlier: list[Rewrite]) -> bytes | None:
    """The file after these edits, or None if one of them is invalid or does not apply."""
    try:
        for edit in edits:
            rewrite.validate(edit)
            edited = rewrite.apply(edit, data, _other_edits(edit, earlier + edits))
            if edited == data:
                return None
            data = edited
    except (ConflictError, UsageError):
        return None
    return data


def _is_proved(edits: list[Rewrite], change: Versions, earlier: list[Rewrite]) -> bool:
    """Whether the edits would be `fixed` on a release that has the change, and not by chance."""
    for edit in edits:
        others = _other_edits(edit, earlier + edits)
        try:
            if not rewrite.is_present(edit, change.after, others):
                return False
        except ConflictError:
            return False
        # A result that stands in the unchanged file would pass for proof once the anchor drifts.
        if rewrite.result_lines(edit, change.before, others):
            return False
        if rewrite.doubt_about(edit, change.after, others):
            return False
    return True


def _replays(edits: list[Rewrite], change: Versions) -> bool:
    """Whether the edits, made as the planner makes them, give the new file and are found in it."""
    made = []
    data = change.before
    try:
        for edit in edits:
            made.append(MadeEdit(edit, data, rewrite.apply(edit, data, _other_edits(edit, edits))))
            data = made[-1].after
    except ConflictError:
        return False
    if data != change.after or file_problems(change.path, made):
        return False
    return _is_proved(edits, change, earlier=[])


def _other_edits(edit: Rewrite, edits: Sequence[Rewrite]) -> list[Rewrite]:
    """The patch's other edits of that file."""
    return [other for other in edits if other is not edit]

"""Turns a small change of a Python file into structural rewrites. See docs/deriving.md.

The change is cut into places, which are runs of changed lines. For each place, `candidates`
proposes rewrites, and the search keeps the first from which the engine makes the same bytes, and
whose result would prove that a release has this change.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.rewrite import evidence, nodes
from vllm_patchkit.model.patches import Action, Rewrite
from vllm_patchkit.operations.new.deriving.candidates import candidates
from vllm_patchkit.operations.new.deriving.comparison import Comparison
from vllm_patchkit.operations.new.deriving.source import UnreadableError, load
from vllm_patchkit.runtime.errors import ConflictError, UsageError

LARGEST_FILE = 1_000_000
MOST_FILE_LINES = 20_000
MOST_LINES_IN_A_FILE = 48
MOST_LINES_IN_A_PLACE = 16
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
    places = _places_if_small(before, after)
    if not places:
        return None
    try:
        if _is_same_code(before, after):
            return None
        search = _Search(path, _versions(before, after, places))
        edits = search.complete(start=0, earlier=[])
        if edits and _replays(edits, before, after):
            return edits
    except (ConflictError, UnreadableError, RecursionError, MemoryError):
        pass  # What the engine cannot read or edit can still be a diff.
    return None


def _is_same_code(before: bytes, after: bytes) -> bool:
    """Whether the two files differ in comments and layout alone."""
    old = load(before).tree.body
    new = load(after).tree.body
    return len(old) == len(new) and all(map(nodes.same, old, new))


class _Place(NamedTuple):
    """A run of changed lines: their indices in the old file and in the new one."""

    old: range
    new: range


class _StatementStart(NamedTuple):
    """Where a statement starts, with lines counted from 0, and the type of its node."""

    line: int
    column: int
    kind: str


def _places_if_small(before: bytes, after: bytes) -> list[_Place]:
    """The runs of changed lines, or none if the file or the change is over a limit."""
    if max(len(before), len(after)) > LARGEST_FILE:
        return []
    old = before.splitlines(keepends=True)
    new = after.splitlines(keepends=True)
    if max(len(old), len(new)) > MOST_FILE_LINES:
        return []
    if _count_unpaired_lines(old, new) > MOST_LINES_IN_A_FILE:
        return []
    places = []
    matcher = SequenceMatcher(None, old, new)
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        if tag != "equal":
            places.append(_Place(range(old_start, old_stop), range(new_start, new_stop)))
    sizes = [len(place.old) + len(place.new) for place in places]
    if sum(sizes) > MOST_LINES_IN_A_FILE or max(sizes, default=0) > MOST_LINES_IN_A_PLACE:
        return []
    return places


def _count_unpaired_lines(old: list[bytes], new: list[bytes]) -> int:
    """How many lines have no equal in the other file: a quick lower bound of those changed."""
    balance = Counter(old)
    balance.subtract(new)
    return sum(abs(count) for count in balance.values())


def _versions(before: bytes, after: bytes, places: list[_Place]) -> list[bytes]:
    """The file with none of its places changed, with the first, and so on up to all of them."""
    old = before.splitlines(keepends=True)
    new = after.splitlines(keepends=True)
    cuts = []
    for place in places:
        cuts += _cuts_between_statements(before, after, place)
        cuts.append((place.old.stop, place.new.stop))
    versions = [before]
    for old_line, new_line in cuts:
        versions.append(b"".join(new[:new_line] + old[old_line:]))
    return versions


def _cuts_between_statements(before: bytes, after: bytes, place: _Place) -> list[tuple[int, int]]:
    """The old and the new line of each further statement, if a place changes them one for one.

    Cut there, adjacent statements get a rewrite each.
    """
    if min(len(place.old), len(place.new)) < 2:
        return []
    old = _statement_starts(before, place.old[1:])
    new = _statement_starts(after, place.new[1:])
    if len(old) != len(new):
        return []
    cuts = []
    for was, now in zip(old, new, strict=True):
        if was.column != now.column or was.kind != now.kind:
            return []
        cuts.append((was.line, now.line))
    return cuts


def _statement_starts(data: bytes, lines: range) -> list[_StatementStart]:
    """The statements that start on these lines, in order."""
    starts = []
    for node in load(data).parents:
        if isinstance(node, ast.stmt) and node.lineno - 1 in lines:
            starts.append(_StatementStart(node.lineno - 1, node.col_offset, type(node).__name__))
    return sorted(starts)


class _Search:
    """A depth-first search for rewrites that lead from the first of `versions` to the last."""

    def __init__(self, path: str, versions: list[bytes]) -> None:
        self._path = path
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
            edit = self._best(self._versions[start], self._versions[stop], earlier)
            if edit is None:
                continue
            if edits := self.complete(stop, [*earlier, edit]):
                return edits
        self._dead_ends.add(start)
        return None

    def _best(self, old: bytes, new: bytes, earlier: list[Rewrite]) -> Rewrite | None:
        """The first candidate that turns `old` into `new`, and whose result is proof."""
        self._comparisons_left -= 1
        try:
            comparison = Comparison(self._path, load(old), load(new))
        except UnreadableError:
            return None
        for edit in candidates(comparison):
            if len((edit.find or "").splitlines()) > MOST_FIND_LINES:
                continue
            if not self._gives(edit, old, new, earlier):
                continue
            if _is_proved(edit, self._versions[0], self._versions[-1], earlier):
                return edit
        return None

    def _gives(self, edit: Rewrite, old: bytes, new: bytes, earlier: list[Rewrite]) -> bool:
        """Whether the edit is valid and turns `old` into `new`. Each call uses up one trial."""
        self._trials_left -= 1
        if self._trials_left < 0:
            return False
        try:
            rewrite.validate(edit)
            return rewrite.draft(edit, old, earlier) == new
        except (ConflictError, UsageError):
            return False


def _is_proved(edit: Rewrite, before: bytes, after: bytes, neighbours: Sequence[Rewrite]) -> bool:
    """Whether the edit would be `fixed` on a release that ships `after`, and not by chance.

    `neighbours` are the patch's other edits of that file.
    """
    try:
        if not rewrite.is_present(edit, after, neighbours):
            return False
    except ConflictError:
        return False
    # A result that stands in the unchanged file would pass for proof once the anchor drifts.
    if edit.action is Action.REPLACE and evidence.has_result(edit, before):
        return False
    return evidence.doubt_about(edit, after) is None


def _replays(edits: list[Rewrite], before: bytes, after: bytes) -> bool:
    """Whether the edits, made as the planner makes them, give `after` and are recognised in it."""
    data = before
    for edit in edits:
        others = [other for other in edits if other is not edit]
        data = rewrite.apply(edit, data, others)
        if not rewrite.is_present(edit, after, others):
            return False
    return data == after

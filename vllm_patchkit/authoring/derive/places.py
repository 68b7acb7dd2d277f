"""Cuts the change of a file into places, which are runs of changed lines."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from vllm_patchkit.edits.python.source import load

LARGEST_FILE = 1_000_000
MOST_FILE_LINES = 20_000
MOST_LINES_IN_A_FILE = 48
MOST_LINES_IN_A_PLACE = 16


class Place(NamedTuple):
    """A run of changed lines: their indices in the old file and in the new one."""

    old: range
    new: range


class Versions(NamedTuple):
    """A file before and after its change."""

    path: str
    before: bytes
    after: bytes

    def made_at(self, places: Iterable[Place]) -> bytes:
        """The file with only these places changed."""
        lines = self.before.splitlines(keepends=True)
        new = self.after.splitlines(keepends=True)
        for place in sorted(places, key=lambda place: place.old.start, reverse=True):
            lines[place.old.start : place.old.stop] = new[place.new.start : place.new.stop]
        return b"".join(lines)


class _StatementStart(NamedTuple):
    """Where a statement starts, with lines counted from 0, and the type of its node."""

    line: int
    column: int
    kind: str


def places_if_small(before: bytes, after: bytes) -> list[Place]:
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
            places.append(Place(range(old_start, old_stop), range(new_start, new_stop)))
    sizes = [len(place.old) + len(place.new) for place in places]
    if sum(sizes) > MOST_LINES_IN_A_FILE or max(sizes, default=0) > MOST_LINES_IN_A_PLACE:
        return []
    return places


def _count_unpaired_lines(old: list[bytes], new: list[bytes]) -> int:
    """How many lines have no equal in the other file: a quick lower bound of those changed."""
    balance = Counter(old)
    balance.subtract(new)
    return sum(abs(count) for count in balance.values())


def split_by_statement(change: Versions, place: Place) -> list[Place]:
    """A place for each statement if they change one for one, or else the place as it is."""
    cuts = [
        (place.old.start, place.new.start),
        *_cuts_between_statements(change.before, change.after, place),
        (place.old.stop, place.new.stop),
    ]
    return [
        Place(range(old_start, old_stop), range(new_start, new_stop))
        for (old_start, new_start), (old_stop, new_stop) in pairwise(cuts)
    ]


def _cuts_between_statements(before: bytes, after: bytes, place: Place) -> list[tuple[int, int]]:
    """The old and the new line of each statement after the first, if they pair up."""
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

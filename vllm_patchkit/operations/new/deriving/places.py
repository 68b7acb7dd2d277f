"""Cuts a change into places, each of which may become one rewrite."""

from __future__ import annotations

import ast
from collections import Counter
from difflib import SequenceMatcher
from typing import NamedTuple

from vllm_patchkit.edits.rewrite.source import load

LARGEST_FILE = 1_000_000
MOST_FILE_LINES = 20_000
MOST_LINES_IN_A_FILE = 48
MOST_LINES_IN_A_PLACE = 16


class Place(NamedTuple):
    """Line indices in the old and in the new file."""

    old: range
    new: range


def small_places(before: bytes, after: bytes) -> list[Place]:
    """The runs of changed lines; none unless the change is small. Nothing is parsed yet."""
    if max(len(before), len(after)) > LARGEST_FILE:
        return []
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    if max(len(old), len(new)) > MOST_FILE_LINES or _unpaired(old, new) > MOST_LINES_IN_A_FILE:
        return []
    opcodes = SequenceMatcher(None, old, new).get_opcodes()
    places = [Place(range(*op[1:3]), range(*op[3:])) for op in opcodes if op[0] != "equal"]
    sizes = [len(place.old) + len(place.new) for place in places]
    is_small = sum(sizes) <= MOST_LINES_IN_A_FILE and max(sizes, default=0) <= MOST_LINES_IN_A_PLACE
    return places if is_small else []


def _unpaired(old: list[bytes], new: list[bytes]) -> int:
    """A lower bound of the changed lines that needs no diff."""
    balance = Counter(old)
    balance.subtract(new)
    return sum(map(abs, balance.values()))


def stages(before: bytes, after: bytes, places: list[Place]) -> list[bytes]:
    """The file with none, one, ... and all of its places changed."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    cuts = []
    for place in places:
        cuts += [*_between_statements(before, after, place), (place.old.stop, place.new.stop)]
    return [before, *(b"".join(new[:new_at] + old[old_at:]) for old_at, new_at in cuts)]


def _between_statements(before: bytes, after: bytes, place: Place) -> list[tuple[int, int]]:
    """Statements that change one for one, on adjacent lines, get a rewrite each."""
    if min(len(place.old), len(place.new)) < 2:
        return []
    old, new = _starts(before, place.old[1:]), _starts(after, place.new[1:])
    if [start[1:] for start in old] != [start[1:] for start in new]:
        return []
    return [(was[0], now[0]) for was, now in zip(old, new, strict=True)]


def _starts(data: bytes, lines: range) -> list[tuple[int, int, str]]:
    statements = (node for node in load(data).parents if isinstance(node, ast.stmt))
    starts = ((node.lineno - 1, node.col_offset, type(node).__name__) for node in statements)
    return sorted(start for start in starts if start[0] in lines)

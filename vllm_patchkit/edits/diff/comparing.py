"""Compares two lists of lines, in time that grows in step with their length.

The lists are split at the lines that each has only once (patience diff), and Myers's algorithm
compares what lies between. difflib takes quadratic time on a file with many changes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

# A part is split again at the lines that are unique within it, but only this many times.
_MOST_SPLITS = 8
# Myers's algorithm looks this many edits ahead, and then goes on from the best path so far.
_MOST_EDITS_AHEAD = 64

Lines = Sequence[Hashable]
# The index of an old line, and that of the equal new line.
_Pair = tuple[int, int]


class HunkRange(NamedTuple):
    """The lines from `start` to `stop` become those from `new_start` to `new_stop`."""

    start: int
    stop: int
    new_start: int
    new_stop: int

    def has_same_old_lines(self, other: HunkRange) -> bool:
        return (self.start, self.stop) == (other.start, other.stop)

    def touches(self, start: int, stop: int) -> bool:
        """Whether no line stands between this hunk and those old lines."""
        return self.start <= stop and start <= self.stop


def changed_ranges(old: Lines, new: Lines) -> list[HunkRange]:
    """The changes that turn `old` into `new`. They are few, but not always the fewest possible."""
    changes = []
    old_start = new_start = 0
    for old_line, new_line in [*_pair_lines(old, new, _MOST_SPLITS), (len(old), len(new))]:
        if old_start < old_line or new_start < new_line:
            changes.append(HunkRange(old_start, old_line, new_start, new_line))
        old_start, new_start = old_line + 1, new_line + 1
    return changes


def _pair_lines(old: Lines, new: Lines, splits_left: int) -> list[_Pair]:
    """The lines that stay, in order."""
    head = _common_length(old, new, 0, 0)
    tail = _common_length(old[head:][::-1], new[head:][::-1], 0, 0)
    old_stop = len(old) - tail
    new_stop = len(new) - tail
    pairs = [(line, line) for line in range(head)]
    if head < old_stop and head < new_stop:
        middle = _pair_middle(old[head:old_stop], new[head:new_stop], splits_left)
        pairs += _shifted(middle, head, head)
    pairs += [(old_stop + line, new_stop + line) for line in range(tail)]
    return pairs


def _pair_middle(old: Lines, new: Lines, splits_left: int) -> list[_Pair]:
    """The lines that stay, for two lists that differ at both ends."""
    anchors = _longest_increasing(_unique_pairs(old, new))
    if not anchors or splits_left == 0:
        return _pair_repeated_lines(old, new)
    pairs = []
    old_start = new_start = 0
    for old_line, new_line in [*anchors, (len(old), len(new))]:
        if old_start < old_line and new_start < new_line:
            between = _pair_lines(old[old_start:old_line], new[new_start:new_line], splits_left - 1)
            pairs += _shifted(between, old_start, new_start)
        pairs.append((old_line, new_line))
        old_start, new_start = old_line + 1, new_line + 1
    return pairs[:-1]  # The last pair is the end of both lists.


def _shifted(pairs: list[_Pair], old_start: int, new_start: int) -> list[_Pair]:
    return [(old_start + old_line, new_start + new_line) for old_line, new_line in pairs]


def _common_length(old: Lines, new: Lines, old_start: int, new_start: int) -> int:
    """How many lines are equal, from these two on."""
    most = min(len(old) - old_start, len(new) - new_start)
    length = 0
    while length < most and old[old_start + length] == new[new_start + length]:
        length += 1
    return length


# Splitting at unique lines


def _unique_pairs(old: Lines, new: Lines) -> list[_Pair]:
    """The lines that stand exactly once on each side, in their old order."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    new_indexes = {line: index for index, line in enumerate(new)}
    return [
        (index, new_indexes[line])
        for index, line in enumerate(old)
        if old_counts[line] == 1 and new_counts[line] == 1
    ]


def _longest_increasing(pairs: list[_Pair]) -> list[_Pair]:
    """The most pairs that are in order on the new side too: a longest increasing subsequence."""
    ends: list[_Pair] = []  # for each length, the pair that ends such a sequence earliest
    previous: dict[_Pair, _Pair] = {}
    for pair in pairs:
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        if length > 0:
            previous[pair] = ends[length - 1]
        ends[length : length + 1] = [pair]
    sequence = ends[-1:]
    while sequence and sequence[-1] in previous:
        sequence.append(previous[sequence[-1]])
    return sequence[::-1]


# Comparing where no line is unique


class _Path(NamedTuple):
    """A way through both lists: some edits, and then `equal` lines that end at the two stops."""

    old_stop: int
    new_stop: int
    equal: int
    before: _Path | None  # the way up to the last edit


def _pair_repeated_lines(old: Lines, new: Lines) -> list[_Pair]:
    """The lines that stay, by Myers's algorithm."""
    # A line that the other side lacks cannot stay, so the search need not spend an edit on it.
    shared = set(old) & set(new)
    old_indexes = [index for index, line in enumerate(old) if line in shared]
    new_indexes = [index for index, line in enumerate(new) if line in shared]
    old = [old[index] for index in old_indexes]
    new = [new[index] for index in new_indexes]

    path = _follow(old, new, 0, 0, before=None)
    while path.old_stop < len(old) and path.new_stop < len(new):
        path = _look_ahead(old, new, path)

    pairs = []
    step: _Path | None = path
    while step is not None:
        for back in range(1, step.equal + 1):
            pairs.append((old_indexes[step.old_stop - back], new_indexes[step.new_stop - back]))
        step = step.before
    return pairs[::-1]


def _look_ahead(old: Lines, new: Lines, start: _Path) -> _Path:
    """The path that reaches the end of both lists first, or else gets furthest in a few edits."""
    paths = [start]
    for _ in range(_MOST_EDITS_AHEAD):
        # Of the paths on one diagonal, where the stops are equally far apart, the longest counts.
        furthest: dict[int, tuple[int, _Path]] = {}
        for path in paths:
            after_deletion = (path.old_stop + 1, path.new_stop)
            after_insertion = (path.old_stop, path.new_stop + 1)
            for old_line, new_line in (after_deletion, after_insertion):
                if old_line > len(old) or new_line > len(new):
                    continue
                diagonal = old_line - new_line
                if diagonal not in furthest or old_line > furthest[diagonal][0]:
                    furthest[diagonal] = (old_line, path)
        paths = []
        for diagonal, (old_line, before) in furthest.items():
            path = _follow(old, new, old_line, old_line - diagonal, before)
            if path.old_stop == len(old) and path.new_stop == len(new):
                return path
            paths.append(path)
    return max(paths, key=lambda path: path.old_stop + path.new_stop)


def _follow(old: Lines, new: Lines, old_line: int, new_line: int, before: _Path | None) -> _Path:
    """The path that goes on from these two lines for as long as the lists agree."""
    equal = _common_length(old, new, old_line, new_line)
    return _Path(old_line + equal, new_line + equal, equal, before)

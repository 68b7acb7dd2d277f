"""Finds where the lines of one hunk stand in a file, before or after its change."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, reduce
from io import BytesIO
from itertools import accumulate, islice
from typing import NamedTuple

from vllm_patchkit.edits.diff.headings import HeadingRegion
from vllm_patchkit.edits.diff.values import (
    BOM,
    USUAL_CONTEXT,
    Hunk,
    leading_context,
    trailing_context,
)

# Stands in for the line end of a last line that has none.
NO_NEWLINE = b"\0\xff(no newline)\n"
# The search for a hunk stops at this many matches of each side.
MOST_MATCHES = 8
# In the search for the closest code, this many occurrences of a line count on each side.
_MOST_VOTES = 8
# The hash of a run of lines is a polynomial with this base, modulo this prime (Rabin-Karp).
_BASE = 1_000_003
_PRIME = 2**61 - 1


class FileLines:
    """The lines of a file that some hunks are to be applied to.

    `lines` has them as they are. `keys` has them in the form that is compared: each ends in an LF,
    and CRLF counts as LF unless the hunks themselves have both kinds of line end.
    """

    def __init__(self, data: bytes, hunks: tuple[Hunk, ...]) -> None:
        rows = [row for hunk in hunks for row in hunk.rows]
        uses_crlf = {row.endswith(b"\r\n") for row in rows if row.endswith(b"\n")}
        self.exact_line_ends = uses_crlf == {True, False}
        # A BOM is set aside and put back, unless the diff speaks of it.
        self.bom = b""
        if data.startswith(BOM) and not any(row.startswith(BOM, 1) for row in rows):
            self.bom = BOM
        self.lines = BytesIO(data.removeprefix(self.bom)).readlines()  # splits at LF alone
        self.keys = self.keys_of(self.lines)

    def keys_of(self, lines: list[bytes]) -> list[bytes]:
        """Lines of the file or of a hunk, in the form that is compared."""
        if self.exact_line_ends:
            keys = list(lines)
        else:
            keys = [line.replace(b"\r\n", b"\n") for line in lines]
        if keys and not keys[-1].endswith(b"\n"):
            keys[-1] += NO_NEWLINE
        return keys

    def has_at(self, block: list[bytes], index: int) -> bool:
        """Whether this run of keys starts at that line."""
        return 0 <= index <= len(self.keys) and self.keys[index : index + len(block)] == block

    def find(
        self, block: list[bytes], start: int, end: int, *, backwards: bool = False
    ) -> Iterator[int]:
        """The first line of each occurrence of the block that lies within lines start..end.

        Only the places of its rarest line are tried, so a long file costs little. Each is tried by
        its hash first, so a long block without a rare line costs little too.
        """
        if not block:
            return
        places = [self.indexes.get(key, []) for key in block]
        row = min(range(len(block)), key=lambda row: len(places[row]))
        lines = places[row]
        start, end = max(start, 0), min(end, len(self.keys))
        within = range(bisect_left(lines, start + row), bisect_right(lines, end - len(block) + row))
        wanted = reduce(_hash_with, block, 0)
        for index in reversed(within) if backwards else within:
            first = lines[index] - row
            if self._hash_of_run(first, len(block)) == wanted and self.has_at(block, first):
                yield first

    def with_local_line_end(self, added: bytes, near: int) -> bytes:
        """An added line, with the line end of the file's line `near` or else of the one before."""
        if self.exact_line_ends or not added.endswith(b"\n"):
            return added
        bare = added.removesuffix(b"\n").removesuffix(b"\r")
        for line in reversed(self.lines[max(near - 1, 0) : near + 1]):
            if line.endswith(b"\r\n"):
                return bare + b"\r\n"
            if line.endswith(b"\n"):
                return bare + b"\n"
        return added

    def occurrences_near(self, key: bytes, line: int, most: int) -> list[int]:
        """The lines that have this key: the nearest `most` on each side of `line`."""
        lines = self.indexes.get(key, [])
        middle = bisect_left(lines, line)
        return lines[max(middle - most, 0) : middle + most]

    @cached_property
    def indexes(self) -> dict[bytes, list[int]]:
        """For each key, the lines that have it, in order."""
        indexes: dict[bytes, list[int]] = {}
        for index, key in enumerate(self.keys):
            indexes.setdefault(key, []).append(index)
        return indexes

    def _hash_of_run(self, first: int, length: int) -> int:
        before, through = self._hashes_up_to[first], self._hashes_up_to[first + length]
        return (through - before * pow(_BASE, length, _PRIME)) % _PRIME

    @cached_property
    def _hashes_up_to(self) -> list[int]:
        """For each number of lines, the hash of the file's first so many."""
        return list(accumulate(self.keys, _hash_with, initial=0))


def _hash_with(run_hash: int, key: bytes) -> int:
    """The hash of a run of keys with one more at its end."""
    return (run_hash * _BASE + hash(key)) % _PRIME


class HunkMatch(NamedTuple):
    """Lines start..end of a file, which are a hunk's new lines if `applied` and else its old."""

    start: int
    end: int
    applied: bool


class HunkMatcher:
    """Looks for one hunk in one file. `old` and `new` are the hunk's two sides, as keys.

    A hunk whose context is cut short by the start or the end of its file is anchored there, and
    matches nowhere else. A hunk that has been given a `region` matches only within it.
    """

    def __init__(self, hunk: Hunk, file: FileLines) -> None:
        self.hunk = hunk
        self.file = file
        self.region: HeadingRegion | None = None
        self.old = file.keys_of(hunk.old_lines())
        self.new = file.keys_of(hunk.new_lines())
        self.leading = leading_context(hunk.rows)
        self.trailing = trailing_context(hunk.rows)
        has_context = self.leading > 0 or self.trailing > 0
        leading_is_short = self.leading < max(self.trailing, USUAL_CONTEXT)
        lacks_newline = any(key.endswith(NO_NEWLINE) for key in self.old[-1:] + self.new[-1:])
        self.at_start = has_context and leading_is_short and hunk.old_start == 0
        self.at_end = lacks_newline or (has_context and self.trailing == 0)
        self.is_anchored = self.at_start or self.at_end

    def may_start_at(self, line: int) -> bool:
        """Whether that line is in the hunk's region."""
        return self.region is None or self.region.first_line_from(line) == line

    def match_at(self, line: int, applied: bool) -> HunkMatch | None:
        """The match of one side at that line. An anchored hunk is tried at its anchor instead."""
        block = self._lines(applied)
        keys = self.file.keys
        if self.at_start:
            start = 0
        elif self.at_end:
            start = len(keys) - len(block)
        else:
            start = line
        end = start + len(block)
        if not self.file.has_at(block, start) or (self.at_end and end != len(keys)):
            return None
        if not self.may_start_at(start):
            return None
        # Nothing can follow a last line that has no line end.
        if not block and start > 0 and keys[start - 1].endswith(NO_NEWLINE):
            return None
        return HunkMatch(start, end, applied)

    def matches_at(self, line: int) -> list[HunkMatch]:
        """The matches of the old side and of the new side at that line."""
        both = [self.match_at(line, applied=False), self.match_at(line, applied=True)]
        return [match for match in both if match is not None]

    def matches_within(self, start: int, end: int) -> list[HunkMatch]:
        """The first few matches within lines start..end, in order.

        A match that is only a part of a match of the other side does not count.
        """
        if self.is_anchored:
            return []
        matches = []
        for applied in (False, True):
            block = self._lines(applied)
            for line in islice(self._find_in_region(block, start, end), MOST_MATCHES):
                matches.append(HunkMatch(line, line + len(block), applied))
        matches.sort()
        if len(matches) >= MOST_MATCHES:
            return matches
        return [match for match in matches if not self.enclosing_match(match, start)]

    def enclosing_match(self, match: HunkMatch, earliest: int) -> HunkMatch | None:
        """A match of the other, longer side that contains this one, from line `earliest` on."""
        other_side = not match.applied
        block = self._lines(other_side)
        if len(block) <= match.end - match.start:
            return None
        with_same_start = self.match_at(match.start, other_side)
        if with_same_start or self.is_anchored or match.start == match.end:
            return with_same_start
        window_start = max(match.end - len(block), earliest)
        line = next(self.file.find(block, window_start, match.start + len(block)), None)
        if line is None:
            return None
        return HunkMatch(line, line + len(block), other_side)

    def last_start_before(self, end: int) -> int | None:
        """The start of the last match of either side that ends by line `end`."""
        if self.is_anchored:
            return max((match.start for match in self.matches_at(0)), default=None)
        # The window starts small and grows, so that a file with many hunks stays cheap.
        window = 64 + 2 * len(self.hunk.rows)
        while True:
            starts = [
                next(self.file.find(side, end - window, end, backwards=True), None)
                for side in (self.old, self.new)
            ]
            last = max((start for start in starts if start is not None), default=None)
            if last is not None or window >= end:
                return last
            window *= 4

    def has_leading_context_at(self, line: int) -> bool:
        """Whether the leading context is at that line, and is too long and varied to be chance."""
        context = self.old[: self.leading]
        is_distinctive = self.leading >= USUAL_CONTEXT and len(set(context)) > 1
        return is_distinctive and self.may_start_at(line) and self.file.has_at(context, line)

    def closest_start(self, expected: int) -> int:
        """The start at which the file has most of the hunk's old lines."""
        if self.has_leading_context_at(expected):
            return expected
        if self.region is not None and not self.may_start_at(expected):
            following = self.region.first_line_from(expected)
            expected = following or self.region.ranges[-1].start
        # Each line votes for the starts that a few of its nearest occurrences imply.
        votes: Counter[int] = Counter()
        for row, key in enumerate(self.old):
            if not key.strip():
                continue
            for line in self.file.occurrences_near(key, expected + row, _MOST_VOTES):
                if self.may_start_at(line - row):
                    votes[line - row] += 1
        if not votes:
            return expected
        return max(votes, key=lambda start: (votes[start], -abs(start - expected)))

    def could_be_unpatched(self, match: HunkMatch) -> bool:
        """Whether unpatched code could look like this match of the hunk's new side."""
        keys = self.file.keys
        if not self.new:  # A deletion without context leaves no trace, unless it empties the file.
            return bool(keys)
        if len(self.new) > len(self.old):
            # With the addition undone, the lines that follow would make the same match.
            following = keys[match.end : match.end + len(self.new) - len(self.old)]
            return not self.at_end and self.old + following == self.new
        removed = len(self.old) - len(self.new)
        if removed == 0:
            return False
        # The new side is one end of the old side, and the rest may still be there, a bit changed.
        if self.old[:-removed] == self.new and not self.at_end:
            return _half_remain(self.old[-removed:], keys[match.end : match.end + removed])
        if self.old[removed:] == self.new and not self.at_start:
            preceding = keys[max(match.start - removed, 0) : match.start]
            return _half_remain(self.old[:removed], preceding)
        return False

    def shift_after(self, match: HunkMatch) -> int:
        """How many lines later than the diff says the code after this match stands."""
        return match.end - (self.hunk.old_start + len(self.old))

    def _find_in_region(self, block: list[bytes], start: int, end: int) -> Iterator[int]:
        """Like `FileLines.find`, but it skips the lines that are outside the hunk's region."""
        if self.region is None:
            yield from self.file.find(block, start, end)
            return
        end = min(end, self.region.ranges[-1].stop + len(block))
        while (first := self.region.first_line_from(start)) is not None:
            line = next(self.file.find(block, first, end), None)
            if line is None:
                return
            if self.may_start_at(line):
                yield line
            start = line + 1

    def _lines(self, applied: bool) -> list[bytes]:
        return self.new if applied else self.old


def _half_remain(deleted: list[bytes], neighbours: list[bytes]) -> bool:
    """Whether at least half of the deleted lines are among the neighbours."""
    present = set(neighbours)
    remaining = [line for line in deleted if line in present]
    return 2 * len(remaining) >= len(deleted)

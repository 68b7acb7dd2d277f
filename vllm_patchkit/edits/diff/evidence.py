"""Judges whether the lines that match a hunk, or its result, are really the hunk's own.

They may be other code that looks the same, while the hunk's own code has drifted.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from keyword import kwlist

from vllm_patchkit.edits.diff.headings import Outline
from vllm_patchkit.edits.diff.matching import NO_NEWLINE, FileLines, HunkMatch, HunkMatcher

# Any Python or C code has these words, so they say nothing about where a line stands.
_COMMON_WORDS = """
    self cls super abstractmethod classmethod property staticmethod
    Exception NotImplementedError RuntimeError ValueError true false nullptr NULL default do endif
"""
_NOT_NAMES = frozenset(word.encode() for word in chain(kwlist, _COMMON_WORDS.split()))
# Added lines with this many names are too long to be there by chance.
_ENOUGH_NAMES = 5
# How far from a result that is not distinctive its old line is looked for, in lines.
_NEARBY = 30
# The search for a hunk's old code takes this many occurrences of a line on each side of the result.
_MOST_OCCURRENCES = 32


class Evidence:
    """What one file shows about the results of its hunks."""

    def __init__(self, file: FileLines, outline: Outline) -> None:
        self.file = file
        self.outline = outline

    def is_distinctive(self, matcher: HunkMatcher) -> bool:
        """Whether a hunk's result is too specific to be there by chance.

        Two lines of context with names are enough. So is one, if the file has it only once, and it
        is a definition or the added lines have a name too. The added lines alone are enough if they
        are long, or if one starts with the same name as a deleted line and no other line does.
        """
        context = _named(_lines_with(b" ", matcher))
        added = _lines_with(b"+", matcher)
        added_names = _names(added)
        if len(context) > 1 or len(added_names) >= _ENOUGH_NAMES:
            return True
        for line in context:
            if self._is_unique(line) and (added_names or self.outline.name_in(line)):
                return True
        kept = set(_leading_names(added)) & set(_leading_names(_lines_with(b"-", matcher)))
        return any(self._leading_name_counts[name] == 1 for name in kept)

    def similar_line_nearby(self, matcher: HunkMatcher, match: HunkMatch) -> int | None:
        """A line near a result that has most of the names of a line which the hunk removes."""
        keys = self.file.keys
        removed = [_names([line]) for line in _lines_with(b"-", matcher)]
        before = range(max(match.start - _NEARBY, 0), match.start)
        after = range(match.end, min(match.end + _NEARBY, len(keys)))
        for line in chain(before, after):
            if not matcher.may_start_at(line):
                continue
            names = _names([keys[line]])
            if any(2 * len(names & old) > len(names | old) for old in removed):
                return line
        return None

    def drifted_old_code(self, matcher: HunkMatcher, match: HunkMatch, within: range) -> int | None:
        """The first line of code that casts doubt on `match`, or None if there is no such code.

        That is other code in the lines `within` that has two thirds of the hunk's old lines or of
        its context. It may be what the hunk was written for, changed since.
        """
        context = _named(_lines_with(b" ", matcher))
        if any(self.outline.name_in(line) and self._is_unique(line) for line in context):
            return None  # The context names the definition, so there is no doubt about the place.
        wanted_sets = [_named(matcher.old)]
        if len(context) > 1:
            wanted_sets.append(context)
        added = _named(_lines_with(b"+", matcher)) - set(matcher.old)
        # The code may have grown, so the lines need only stand within twice the hunk's length.
        reach = 2 * len(matcher.old)
        for wanted in wanted_sets:
            lines = self._other_occurrences(wanted, matcher, match, within)
            for cluster in self._clusters(lines, len(wanted), reach):
                # A copy of the code that has the fix too is no reason to doubt a result.
                has_fix = added and self._has_near(added, cluster, match, len(matcher.new))
                if not (match.applied and has_fix):
                    return cluster.start
        return None

    def _other_occurrences(
        self, keys: set[bytes], matcher: HunkMatcher, match: HunkMatch, within: range
    ) -> list[int]:
        """The lines, in order, that have one of these keys and are no part of the match."""
        lines = []
        for key in keys:
            for line in self.file.occurrences_near(key, match.start, _MOST_OCCURRENCES):
                is_in_match = match.start <= line < match.end
                if line in within and not is_in_match and matcher.may_start_at(line):
                    lines.append(line)
        return sorted(lines)

    def _clusters(self, lines: list[int], key_count: int, reach: int) -> Iterator[range]:
        """The stretches of at most `reach` lines that hold two thirds of `key_count` keys.

        `lines` are the sorted numbers of the lines that have one of those keys.
        """
        last_seen: dict[bytes, int] = {}  # from the key seen longest ago to the latest
        for line in lines:
            last_seen.pop(self.file.keys[line], None)
            last_seen[self.file.keys[line]] = line
            oldest = next(iter(last_seen))
            while last_seen[oldest] <= line - reach:
                del last_seen[oldest]
                oldest = next(iter(last_seen))
            if 3 * len(last_seen) >= 2 * key_count:
                yield range(last_seen[oldest], line + 1)
                last_seen.clear()

    def _has_near(self, keys: set[bytes], cluster: range, match: HunkMatch, distance: int) -> bool:
        """Whether all these keys stand in or near the cluster, on its own side of the result."""
        start = max(cluster.start - distance, 0)
        stop = cluster.stop + distance
        if cluster.start < match.start:
            stop = min(stop, match.start)
        else:
            start = max(start, match.end)
        return keys <= set(self.file.keys[start:stop])

    def _is_unique(self, key: bytes) -> bool:
        return len(self.file.indexes.get(key, [])) == 1

    @cached_property
    def _leading_name_counts(self) -> Counter[bytes]:
        return Counter(_leading_names(self.file.keys))


def has_name(lines: Iterable[bytes]) -> bool:
    """Whether these lines have any word but the common ones."""
    return bool(_names(lines))


def _lines_with(sign: bytes, matcher: HunkMatcher) -> list[bytes]:
    """The hunk's lines that have this sign, in the form that is compared."""
    return matcher.file.keys_of([row[1:] for row in matcher.hunk.rows if row.startswith(sign)])


def _named(lines: Iterable[bytes]) -> set[bytes]:
    """Those of the lines that have a name in them."""
    return {line for line in lines if has_name([line])}


def _names(lines: Iterable[bytes]) -> set[bytes]:
    """The words and numbers in these lines, without the common ones."""
    text = b"".join(lines).replace(NO_NEWLINE, b"\n")
    return set(re.findall(rb"[\w\x80-\xff]+", text)) - _NOT_NAMES


def _leading_names(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The dotted names that these lines start with, such as what they assign to or call."""
    for line in lines:
        found = re.match(rb"\s*([\w.]+)", line)
        if found and found[1] not in _NOT_NAMES:
            yield found[1]

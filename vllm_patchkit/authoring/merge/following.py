"""Follows lines that left their place: into an `if`, another function or another file.

Lines are followed only if they stand unchanged in one new place, and nothing like them in another.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from vllm_patchkit.authoring.merge.definitions import DefinitionPair, Lost, describe
from vllm_patchkit.authoring.merge.search import Search
from vllm_patchkit.authoring.merge.text_file import (
    CodeRange,
    TextFile,
    indent_of,
    is_significant,
    words,
)
from vllm_patchkit.edits.diff.comparing import HunkRange

# This many significant lines must have moved together.
_FEWEST_LINES = 3
# It takes more outside Python, where no call shows the way to another file.
_FEWEST_UNLINKED_LINES = 8
# Two lines that are this similar are an edit of each other.
_LIKE_A_LINE = 0.75


class NewPlace(NamedTuple):
    """Where a hunk's old lines now start. `run` is the old lines that came along."""

    file: TextFile
    start: int
    old_indent: str
    new_indent: str
    run: range


class LineFollower:
    """Looks for the lines of a hunk, which lay in the old definition of `pair`."""

    def __init__(self, hunk: HunkRange, pair: DefinitionPair, search: Search) -> None:
        self._base = pair.base
        self._hunk = hunk
        self._scope = pair.old
        self._pair = pair
        self._search = search
        self._needed = self._needed_lines()
        self._gone = self._gone_lines()

    def follow(self, new: TextFile | None) -> NewPlace | Lost | None:
        """The lines' one new place; or a doubt, or None if they went nowhere.

        `new` is the file that the old one has become.
        """
        if not self._gone:
            return None
        places = self._near_places()
        files = [new] if new else []
        if self._pair.file is not new:
            files.append(self._pair.file)
        if not places and len(self._significant(self._gone)) >= _FEWEST_LINES:
            files += [each for each in self._search.others(self._base.path) if each not in files]
        for file in files:
            places += [place for place in self._far_places(file, new) if place not in places]
        if not places:
            return None
        place = max(places, key=lambda each: len(each.run))
        name = describe(place.file, self._definition_at(place))
        if (
            len(places) > 1
            or self._has_edited_copy(place)
            or self._was_copied_or_joined(place, files, new)
        ):
            return Lost(f"upstream moved these lines to {name}, and has others like them")
        if not self._is_linked(place, new):
            return Lost(f"these lines are gone, and {name} has some like them")
        return place

    def _definition_at(self, place: NewPlace) -> CodeRange:
        shift = place.start - self._hunk.start
        return place.file.around(self._needed.start + shift, self._needed.stop + shift)

    def _significant(self, lines: range) -> list[int]:
        """Those of these old lines that help in recognising code."""
        return [line for line in lines if is_significant(self._base.stripped[line])]

    def _needed_lines(self) -> range:
        """The hunk's old lines. An insertion needs a significant line on each side of it."""
        start, stop = self._hunk.start, self._hunk.stop
        stripped = self._base.stripped
        if any(stripped[start:stop]):
            return range(start, stop)
        before = self._significant(range(self._scope.start, start))
        after = self._significant(range(stop, self._scope.stop))
        if not before or not after:
            return range(0)
        return range(before[-1], after[0] + 1)

    def _gone_lines(self) -> range:
        """The lines around the hunk that upstream took away. Empty if the hunk's own are left."""
        if not self._needed:
            return range(0)
        changed = self._pair.changed

        def is_gone(line: int) -> bool:
            return line in changed or not is_significant(self._base.stripped[line])

        start, stop = self._needed.start, self._needed.stop
        if not all(map(is_gone, self._needed)):
            return range(0)
        while start > self._scope.start and is_gone(start - 1):
            start -= 1
        while stop < self._scope.stop and is_gone(stop):
            stop += 1
        if changed.isdisjoint({start, stop - 1, *self._needed}):
            return range(0)
        return range(start, stop)

    def _matches(self, file: TextFile) -> Iterator[NewPlace]:
        """Each place that has the needed lines, at any one depth."""
        base, needed = self._base, self._needed
        key = max(needed, key=lambda line: len(base.stripped[line]))
        if base.stripped[key] not in file.text:
            return
        for index, line in enumerate(file.stripped):
            if line != base.stripped[key]:
                continue
            old, new = _indents(base.lines[key], file.lines[index])
            run = self._run(file, key, index - key, old, new)
            if run.start <= needed.start and needed.stop <= run.stop:
                yield NewPlace(file, self._hunk.start + index - key, old, new, run)

    def _run(self, file: TextFile, key: int, shift: int, old: str, new: str) -> range:
        """The gone lines around `key` that the file has `shift` lines further on."""

        def agrees(line: int) -> bool:
            if line not in self._gone or not 0 <= line + shift < len(file.lines):
                return False
            before, after = self._base.lines[line], file.lines[line + shift]
            if before.strip() != after.strip():
                return False
            return not before.strip() or _indents(before, after) == (old, new)

        start, stop = key, key + 1
        while agrees(start - 1):
            start -= 1
        while agrees(stop):
            stop += 1
        return range(start, stop)

    def _near_places(self) -> list[NewPlace]:
        """The places among the lines that upstream wrote in the same definition."""
        pair = self._pair
        replacing = [hunk for hunk in pair.hunks if hunk.touches(self._gone.start, self._gone.stop)]
        found = []
        for place in self._matches(pair.file):
            shift = place.start - self._hunk.start
            significant = self._significant(place.run)
            if not significant or not all(line + shift in pair.added for line in significant):
                continue
            in_place = any(h.new_start <= significant[0] + shift < h.new_stop for h in replacing)
            is_rare = self._base.stripped.count(self._base.stripped[significant[0]]) == 1
            same_scope = self._definition_at(place) == pair.new
            if len(significant) >= _FEWEST_LINES or (same_scope and (in_place or is_rare)):
                found.append(place)
        return found

    def _far_places(self, file: TextFile, new: TextFile | None) -> Iterator[NewPlace]:
        """The places in other definitions, except those that had the same lines before."""
        for place in self._matches(file):
            if len(self._significant(place.run)) < _FEWEST_LINES:
                continue
            pair = self._pair
            if file is pair.file and pair.new.start <= place.start < pair.new.stop:
                continue
            if not self._was_there_before(place, new):
                yield place

    def _was_there_before(self, place: NewPlace, new: TextFile | None) -> bool:
        """Whether the place's definition had its own copy of the lines in the old build."""
        before = self._before(place.file, new)
        if before is None:
            return False
        name = self._definition_at(place).name
        for old in self._matches(before):
            if before is self._base and old.start == self._hunk.start:
                continue  # These are the hunk's own lines.
            if self._definition_at(old).name == name and len(old.run) >= len(place.run):
                return True
        return False

    def _before(self, file: TextFile, new: TextFile | None) -> TextFile | None:
        """The old version of a file of the new build."""
        if file is new:
            return self._base
        return self._search.old(file.path)

    def _has_edited_copy(self, place: NewPlace) -> bool:
        """Whether upstream also wrote an edited form of a needed line into the old definition."""
        pair = self._pair
        stripped = self._base.stripped
        shift = place.start - self._hunk.start
        needed = [stripped[line] for line in self._significant(self._needed)]
        for line in pair.added:
            if place.file is pair.file and line - shift in place.run:
                continue
            text = pair.file.stripped[line]
            if text not in stripped and any(is_like(text, each) for each in needed):
                return True
        return False

    def _was_copied_or_joined(
        self, place: NewPlace, files: list[TextFile], new: TextFile | None
    ) -> bool:
        """Whether most of the lines now stand more often or less often than they did."""
        stripped = self._base.stripped
        lines = {stripped[line] for line in self._significant(place.run)}
        growth: Counter[str] = Counter()
        for file in files:
            if file is new or any(line in file.text for line in lines):
                growth.update(line for line in file.stripped if line in lines)
                if before := self._before(file, new):
                    growth.subtract(line for line in before.stripped if line in lines)
        if new is None:
            growth.subtract(line for line in stripped if line in lines)
        differing = [line for line in lines if growth[line] != 0]
        return 2 * len(differing) > len(lines)

    def _is_linked(self, place: NewPlace, new: TextFile | None) -> bool:
        """Whether the old place is known to lead to the new one, as by a call."""
        target = self._definition_at(place)
        pair = self._pair
        if not self._base.is_python:
            return place.file is new or len(self._significant(place.run)) >= _FEWEST_UNLINKED_LINES
        if place.file is pair.file and target == pair.new:
            return True
        if target.name:
            return target.name[-1] in words(pair.file.text_of(pair.new))
        module = re.split(r"[/.]", place.file.path.removesuffix("/__init__.py"))
        return not words(pair.file.text).isdisjoint(set(module[-2:]) - {"py"})


def is_like(first: str, second: str) -> bool:
    """Whether one line reads as an edit of the other."""
    matcher = SequenceMatcher(None, first.strip()[:200], second.strip()[:200], autojunk=False)
    return matcher.quick_ratio() >= _LIKE_A_LINE and matcher.ratio() >= _LIKE_A_LINE


def _indents(before: str, after: str) -> tuple[str, str]:
    """The indent that a line has lost, and the one that it has gained."""
    old, new = indent_of(before), indent_of(after)
    while old and new and old[-1] == new[-1]:
        old, new = old[:-1], new[:-1]
    return old, new

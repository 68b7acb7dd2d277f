"""Finds the home of an old class or function: the definition that it has become in the new build.

That may have another name, or stand in another class or file.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from vllm_patchkit.edits.merge.search import Search
from vllm_patchkit.edits.merge.source import (
    Definition,
    Hunk,
    Source,
    hunks_between,
    likeness,
    reindent,
    words,
)

# The share of its lines that a definition must keep, to be recognised.
_MOVED_LIKENESS = 0.5
_RENAMED_LIKENESS = 0.6
_FEWEST_RENAMED_LINES = 3


class Home:
    """A definition of the old build beside the one that it has become, and upstream's changes."""

    def __init__(self, base: Source, old: Definition, source: Source, new: Definition) -> None:
        self.base = base
        self.old = old
        self.source = source
        self.new = new

    def indented(self, lines: list[str]) -> list[str]:
        """Lines of the old definition, as deep as the new one has them."""
        return reindent(lines, self.old.indent, self.new.indent)

    @cached_property
    def hunks(self) -> list[Hunk]:
        """What upstream did to the definition, with the line numbers of the two files."""
        old, new = self.old, self.new
        before = self.indented(self.base.lines[old.start : old.stop])
        return [
            Hunk(old.start + start, old.start + stop, new.start + new_start, new.start + new_stop)
            for start, stop, new_start, new_stop in hunks_between(
                before, self.source.lines[new.start : new.stop]
            )
        ]

    @cached_property
    def changed(self) -> set[int]:
        """The old lines that upstream has changed or taken away."""
        return {line for hunk in self.hunks for line in range(hunk.start, hunk.stop)}

    @cached_property
    def added(self) -> set[int]:
        """The new lines that upstream has written or brought here."""
        return {line for hunk in self.hunks for line in range(hunk.new_start, hunk.new_stop)}

    def new_range(self, start: int, stop: int) -> tuple[int, int]:
        """What these old lines have become. Each hunk that touches them must lie within them."""
        start_shift = stop_shift = self.new.start - self.old.start
        for hunk in self.hunks:
            if hunk.stop < start:
                start_shift = hunk.new_stop - hunk.stop
            if hunk.stop <= stop:
                stop_shift = hunk.new_stop - hunk.stop
        return start + start_shift, stop + stop_shift


class Lost(NamedTuple):
    """A definition that has no one place in the new build. `doubt` says where it may be."""

    doubt: str = ""


class Homes:
    """The homes of one old file's definitions. `new` is the file that it has become, if any."""

    def __init__(self, base: Source, new: Source | None, search: Search) -> None:
        self._base = base
        self._new = new
        self._search = search
        self._found: dict[Definition, Home | Lost] = {}

    def of(self, old: Definition) -> Home | Lost:
        """What an old definition has become."""
        if old not in self._found:
            self._found[old] = self._find(old)
        return self._found[old]

    def new_place_of_body(self, home: Home) -> str:
        """The new function beside a home that now has most of its old body, in words, or ""."""
        old = home.old
        if not old.name or self._likeness(old, home.source, home.new) >= _MOVED_LIKENESS:
            return ""
        outer = self.of(self._base.parent_of(old))
        if not isinstance(outer, Home):
            return ""
        for other in self._renamed(old, outer):
            if other.new != home.new:
                return describe(outer.source, other.new)
        return ""

    def _find(self, old: Definition) -> Home | Lost:
        if not old.name:
            if self._new is None:
                return Lost()
            return Home(self._base, old, self._new, self._new.whole)
        outer = self.of(self._base.parent_of(old))
        renamed = []
        if isinstance(outer, Home):
            name = (*outer.new.name, old.name[-1])
            if name in outer.source.definitions:
                return Home(self._base, old, outer.source, outer.source.definitions[name])
            if outer.source.defines(name):  # It has several, so the lines must decide.
                return outer
            renamed = self._renamed(old, outer)
        elif outer.doubt:
            return outer
        by_place = {(home.source.path, home.new): home for home in renamed + self._moved(old)}
        found = list(by_place.values())
        if len(found) > 1:
            places = " and ".join(describe(home.source, home.new) for home in found[:2])
            return Lost(f"{'.'.join(old.name)} may have become both {places}")
        if found:
            return found[0]
        return Lost()

    def _renamed(self, old: Definition, outer: Home) -> list[Home]:
        """The new definitions beside its old place that are more like it than like any other."""
        if self._base.significant_lines(old).total() < _FEWEST_RENAMED_LINES:
            return []
        gone = self._gone_beside(old, outer)
        found = []
        for new in outer.source.definitions.values():
            if not new.name or new.name[:-1] != outer.new.name or new.is_class != old.is_class:
                continue
            if self._base.defines((*old.name[:-1], new.name[-1])):
                continue
            share = self._likeness(old, outer.source, new)
            if share < _RENAMED_LIKENESS:
                continue
            if all(self._likeness(other, outer.source, new) < share for other in gone):
                found.append(Home(self._base, old, outer.source, new))
        return found

    def _gone_beside(self, old: Definition, outer: Home) -> list[Definition]:
        """The other old definitions with the same parent whose names are gone from its home."""
        gone = []
        for other in self._base.definitions.values():
            is_sibling = other.name and other.name[:-1] == old.name[:-1] and other != old
            if is_sibling and not outer.source.defines((*outer.new.name, other.name[-1])):
                gone.append(other)
        return gone

    def _moved(self, old: Definition) -> list[Home]:
        """The definitions of its name and likeness that are new in another class or file."""
        header = re.compile(rf"(?:def|class)\s+{re.escape(old.name[-1])}\b")
        sources = [each for each in self._search.others(self._base.path) if each is not self._new]
        if self._new:
            sources.append(self._new)
        found = []
        for source in sources:
            if old.name[-1] not in source.text or not header.search(source.text):
                continue
            for new in source.definitions.values():
                if new.name[-1:] != old.name[-1:] or not self._is_related(old, source, new):
                    continue
                if self._likeness(old, source, new) < _MOVED_LIKENESS:
                    continue
                before = self._base if source is self._new else self._search.old(source.path)
                if before is None or not before.defines(new.name):
                    found.append(Home(self._base, old, source, new))
        return found

    def _is_related(self, old: Definition, source: Source, new: Definition) -> bool:
        """Whether more than the last name links the two. Many classes have a similar `forward`."""
        if new.name == old.name:
            return True
        if len(old.name) == 1:
            if self._new is None:
                return False
            return source is self._new or new.name[0] in words(self._new.text)
        outer = self.of(self._base.parent_of(old))
        return isinstance(outer, Home) and new.name[0] in words(outer.source.text_of(outer.new))

    def _likeness(self, old: Definition, source: Source, new: Definition) -> float:
        """The share of lines that two definitions have in common, apart from a change of name."""
        lines = self._base.significant_lines(old)
        if old.name[-1] != new.name[-1]:
            name = re.compile(rf"\b{re.escape(old.name[-1])}\b")
            lines = Counter(name.sub(new.name[-1], line) for line in lines.elements())
        return likeness(lines, source.significant_lines(new))


def describe(source: Source, definition: Definition) -> str:
    """A place for people to read, such as "Foo.bar in vllm/b.py"."""
    if not definition.name:
        return source.path
    return f"{'.'.join(definition.name)} in {source.path}"

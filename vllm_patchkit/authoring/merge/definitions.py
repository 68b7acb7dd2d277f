"""Pairs each old class or function with the definition that it has become in the new build.

That may have another name, or stand in another class or file.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from vllm_patchkit.authoring.merge.search import Search
from vllm_patchkit.authoring.merge.text_file import (
    CodeRange,
    TextFile,
    hunks_between,
    likeness,
    reindent,
    words,
)
from vllm_patchkit.edits.diff.comparing import HunkRange

# The share of its lines that a definition must keep, to be recognised.
_MOVED_LIKENESS = 0.5
_RENAMED_LIKENESS = 0.6
_FEWEST_RENAMED_LINES = 3


class DefinitionPair:
    """A definition of the old build, the one that it has become, and upstream's changes."""

    def __init__(self, base: TextFile, old: CodeRange, file: TextFile, new: CodeRange) -> None:
        self.base = base
        self.old = old
        self.file = file
        self.new = new

    def indented(self, lines: list[str]) -> list[str]:
        """Lines of the old definition, as deep as the new one has them."""
        return reindent(lines, self.old.indent, self.new.indent)

    @cached_property
    def hunks(self) -> list[HunkRange]:
        """What upstream did to the definition, with the line numbers of the two files."""
        old, new = self.old, self.new
        before = self.indented(self.base.lines[old.start : old.stop])
        return [
            HunkRange(
                old.start + start, old.start + stop, new.start + new_start, new.start + new_stop
            )
            for start, stop, new_start, new_stop in hunks_between(
                before, self.file.lines[new.start : new.stop]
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


class PairFinder:
    """Finds what one old file's definitions have become. `new` is the file in the new build."""

    def __init__(self, base: TextFile, new: TextFile | None, search: Search) -> None:
        self._base = base
        self._new = new
        self._search = search
        self._found: dict[CodeRange, DefinitionPair | Lost] = {}

    def of(self, old: CodeRange) -> DefinitionPair | Lost:
        """What an old definition has become."""
        if old not in self._found:
            self._found[old] = self._find(old)
        return self._found[old]

    def new_place_of_body(self, pair: DefinitionPair) -> str:
        """The new sibling that now has most of the old function's body, in words, or ""."""
        old = pair.old
        if not old.name or self._likeness(old, pair.file, pair.new) >= _MOVED_LIKENESS:
            return ""
        outer = self.of(self._base.parent_of(old))
        if not isinstance(outer, DefinitionPair):
            return ""
        for other in self._renamed(old, outer):
            if other.new != pair.new:
                return describe(outer.file, other.new)
        return ""

    def _find(self, old: CodeRange) -> DefinitionPair | Lost:
        if not old.name:
            if self._new is None:
                return Lost()
            return DefinitionPair(self._base, old, self._new, self._new.whole)
        outer = self.of(self._base.parent_of(old))
        renamed = []
        if isinstance(outer, DefinitionPair):
            name = (*outer.new.name, old.name[-1])
            if name in outer.file.definitions:
                return DefinitionPair(self._base, old, outer.file, outer.file.definitions[name])
            if outer.file.defines(name):  # It has several, so the lines must decide.
                return outer
            renamed = self._renamed(old, outer)
        elif outer.doubt:
            return outer
        by_place = {(pair.file.path, pair.new): pair for pair in renamed + self._moved(old)}
        found = list(by_place.values())
        if len(found) > 1:
            places = " and ".join(describe(pair.file, pair.new) for pair in found[:2])
            return Lost(f"{'.'.join(old.name)} may have become both {places}")
        if found:
            return found[0]
        return Lost()

    def _renamed(self, old: CodeRange, outer: DefinitionPair) -> list[DefinitionPair]:
        """The new siblings at its old place that are more like it than like any other."""
        if self._base.significant_lines(old).total() < _FEWEST_RENAMED_LINES:
            return []
        gone = self._gone_siblings(old, outer)
        found = []
        for new in outer.file.definitions.values():
            is_class = isinstance(new.node, ast.ClassDef)
            if not new.name or new.name[:-1] != outer.new.name:
                continue
            if is_class != isinstance(old.node, ast.ClassDef):
                continue
            if self._base.defines((*old.name[:-1], new.name[-1])):
                continue
            share = self._likeness(old, outer.file, new)
            if share < _RENAMED_LIKENESS:
                continue
            if all(self._likeness(other, outer.file, new) < share for other in gone):
                found.append(DefinitionPair(self._base, old, outer.file, new))
        return found

    def _gone_siblings(self, old: CodeRange, outer: DefinitionPair) -> list[CodeRange]:
        """Its old siblings whose names are gone from the new parent."""
        gone = []
        for other in self._base.definitions.values():
            is_sibling = other.name and other.name[:-1] == old.name[:-1] and other != old
            if is_sibling and not outer.file.defines((*outer.new.name, other.name[-1])):
                gone.append(other)
        return gone

    def _moved(self, old: CodeRange) -> list[DefinitionPair]:
        """The definitions of its name and likeness that are new in another class or file."""
        header = re.compile(rf"(?:def|class)\s+{re.escape(old.name[-1])}\b")
        files = [each for each in self._search.others(self._base.path) if each is not self._new]
        if self._new:
            files.append(self._new)
        found = []
        for file in files:
            if old.name[-1] not in file.text or not header.search(file.text):
                continue
            for new in file.definitions.values():
                if new.name[-1:] != old.name[-1:] or not self._is_related(old, file, new):
                    continue
                if self._likeness(old, file, new) < _MOVED_LIKENESS:
                    continue
                before = self._base if file is self._new else self._search.old(file.path)
                if before is None or not before.defines(new.name):
                    found.append(DefinitionPair(self._base, old, file, new))
        return found

    def _is_related(self, old: CodeRange, file: TextFile, new: CodeRange) -> bool:
        """Whether more than the last name links the two. Many classes have a similar `forward`."""
        if new.name == old.name:
            return True
        if len(old.name) == 1:
            if self._new is None:
                return False
            return file is self._new or new.name[0] in words(self._new.text)
        outer = self.of(self._base.parent_of(old))
        return isinstance(outer, DefinitionPair) and new.name[0] in words(
            outer.file.text_of(outer.new)
        )

    def _likeness(self, old: CodeRange, file: TextFile, new: CodeRange) -> float:
        """The share of lines that two definitions have in common, apart from a change of name."""
        lines = self._base.significant_lines(old)
        if old.name[-1] != new.name[-1]:
            name = re.compile(rf"\b{re.escape(old.name[-1])}\b")
            lines = Counter(name.sub(new.name[-1], line) for line in lines.elements())
        return likeness(lines, file.significant_lines(new))


def describe(file: TextFile, definition: CodeRange) -> str:
    """A place for people to read, such as "Foo.bar in vllm/b.py"."""
    if not definition.name:
        return file.path
    return f"{'.'.join(definition.name)} in {file.path}"

"""Works out where in a file a hunk may stand, from the heading in its `@@` line.

A heading is the last line before the hunk, in the old file, that the diff's maker took for the
start of a function. By default that is any line that starts with a letter in column 0. With git's
driver for Python, which GitHub uses, it is any `def` or `class`, without its indent. A diff does
not say which rule made it, so everything here holds for both.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from vllm_patchkit.edits.diff.values import HEADING_START, WIDEST_HEADING, Hunk, leading_context

_WIDEST_GNU_HEADING = 40  # `diff -p` cuts a heading sooner than git does.

_PYTHON_FILE = re.compile(r"\.py[ix]?$")
_PYTHON_DEFINITION = re.compile(rb"[ \t]*(?:async[ \t]+)?(?:def|class)[ \t]+([^\s(:\[]+)\s*[(:\[]")
_PYTHON_BLOCK = re.compile(rb"[ \t]*(?:if|elif|else|try|except|finally|for|while|with)\b")

_C_FILE = re.compile(r"\.(?:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|hip|inc|inl)(?:\.jinja)?$")
_C_TEMPLATE_ARGUMENTS = re.compile(rb"<[^<>]*>")
_C_ATTRIBUTE = re.compile(rb"\b(?:__\w+__|__declspec|alignas|decltype)\s*\((?:[^()]|\([^()]*\))*\)")
_C_FUNCTION = re.compile(rb"(?<![\w:~])(?!__\w+__\b)([\w:~]+|operator[^\w\s(]+)\s*\(")
_C_TYPE = re.compile(rb"\b(?:struct|class|union|enum)\s+([\w:]+)\s*(?:final\s*)?(?:[:{]|$)")
_C_KEYWORDS = (b"if", b"for", b"while", b"switch", b"return", b"static_assert")
_LONGEST_C_LINE_READ = 400

# A line whose indent shows its block, unlike a comment or the `):` that ends a signature.
_STATEMENT = re.compile(rb"[ \t]*[A-Za-z_@}]")


class HeadingRegion(NamedTuple):
    """The lines at which a hunk may start, as ranges that are in order and do not overlap."""

    name: str  # that of the definition which the heading names
    ranges: list[range]

    def first_line_from(self, line: int) -> int | None:
        """The region's first line that is not before this one."""
        index = bisect_right(self.ranges, line, key=lambda lines: lines.stop)
        if index == len(self.ranges):
            return None
        return max(line, self.ranges[index].start)


@dataclass(eq=False)
class _Definition:
    """A function or a class. It reaches to the next definition that is not nested in it."""

    name: bytes
    line: int
    indent: int
    parent: _Definition | None
    end: int

    @property
    def lines(self) -> range:
        """The lines at which a hunk starts if this is its heading."""
        return range(self.line + 1, self.end + 1)


class Outline:
    """The definitions of a Python, C, C++ or CUDA file. Any other file has none."""

    def __init__(self, path: str, lines: list[bytes]) -> None:
        self.lines = lines
        self.is_python = bool(_PYTHON_FILE.search(path))
        self.name_in: Callable[[bytes], bytes | None] = _no_name
        if self.is_python:
            self.name_in = _python_name
        elif _C_FILE.search(path):
            self.name_in = _c_name
        # A file may have thousands of hunks with one heading, and as many definitions of its name.
        self._ranges: dict[tuple[bytes, bool, int | None], list[range]] = {}
        self._texts: dict[bytes, set[bytes]] = {}

    def region_of(self, hunk: Hunk, old_lines: list[bytes]) -> HeadingRegion | None:
        """Where the hunk may start. None if its heading names no definition that the file has."""
        if not hunk.heading or hunk.heading.endswith(b";") or hunk.heading in self._other_headings:
            return None
        # Of several definitions of one name, those with the heading's own signature are meant.
        # If they have nothing like the hunk, then the one that is meant has changed its signature.
        is_exact = self._has_much_of(hunk.heading, old_lines)
        indent = _indent_of_first_change(hunk)
        key = (hunk.heading, is_exact, indent)
        if key not in self._ranges:
            definitions = self._by_heading.get(hunk.heading, [])
            if not is_exact:
                definitions = self._with_same_name(hunk.heading)
            self._ranges[key] = _merged(self._scope(found, indent) for found in definitions)
        if not self._ranges[key]:
            return None
        return HeadingRegion(self.name_for(hunk.heading), self._ranges[key])

    def name_for(self, heading: bytes) -> str:
        """The name in a heading, for a message. A heading that is cut short stands for itself."""
        return (self.name_in(heading) or heading).decode(errors="replace")

    def name_at(self, line: int) -> str | None:
        """The dotted name of the last definition before a line."""
        index = bisect_left(self._definitions, line, key=lambda definition: definition.line)
        if index == 0:
            return None
        names = []
        definition: _Definition | None = self._definitions[index - 1]
        while definition is not None:
            names.append(definition.name.decode(errors="replace"))
            definition = definition.parent
        return ".".join(reversed(names))

    def rest_of_definition(self, line: int, indent: int) -> range:
        """The lines from this one to the next definition that is indented no further than that."""
        index = bisect_left(self._definitions, line, key=lambda definition: definition.line)
        if index == len(self._definitions):
            return range(line, len(self.lines) + 1)
        definition = self._definitions[index]
        if definition.indent <= indent:
            return range(line, definition.line + 1)
        while definition.parent is not None and definition.indent > indent:
            definition = definition.parent
        return range(line, definition.end + 1)

    def _scope(self, definition: _Definition, indent: int | None) -> range:
        """Where a hunk with this heading may start, if its first change has that indent.

        A change that is indented too little to be in the definition only follows it. Then other
        definitions may have come between, and the hunk need only stay in what encloses both.
        """
        while indent is not None and indent <= definition.indent:
            if definition.parent is None:
                return range(len(self.lines) + 1)
            definition = definition.parent
        return definition.lines

    def _with_same_name(self, heading: bytes) -> list[_Definition]:
        """The definitions that have the heading's name, whatever their signature."""
        names = {definition.name for definition in self._by_heading.get(heading, [])}
        if name := self.name_in(heading):
            names.add(name)
        return [definition for name in names for definition in self._by_name.get(name, [])]

    def _has_much_of(self, heading: bytes, lines: list[bytes]) -> bool:
        """Whether a third of these lines stand in the definitions with exactly this heading."""
        if heading not in self._texts:
            self._texts[heading] = set()
            for definition in self._by_heading.get(heading, []):
                self._texts[heading].update(self.lines[definition.line : definition.end])
        wanted = {line for line in lines if _STATEMENT.match(line)}
        return bool(wanted) and 3 * len(wanted & self._texts[heading]) >= len(wanted)

    @cached_property
    def _definitions(self) -> list[_Definition]:
        definitions = []
        enclosing: list[_Definition] = []
        closed: list[_Definition] = []  # these end where the next definition starts
        for number, line in enumerate(self.lines):
            name = self.name_in(line)
            if name is None and not (self.is_python and _PYTHON_BLOCK.match(line)):
                continue
            indent = _indent(line)
            while enclosing and enclosing[-1].indent >= indent:
                closed.append(enclosing.pop())
            if name is None:
                continue
            while closed:
                closed.pop().end = number
            parent = enclosing[-1] if enclosing else None
            definition = _Definition(name, number, indent, parent, end=len(self.lines))
            definitions.append(definition)
            enclosing.append(definition)
        return definitions

    @cached_property
    def _by_name(self) -> dict[bytes, list[_Definition]]:
        by_name: dict[bytes, list[_Definition]] = {}
        for definition in self._definitions:
            by_name.setdefault(definition.name, []).append(definition)
        return by_name

    @cached_property
    def _by_heading(self) -> dict[bytes, list[_Definition]]:
        by_heading: dict[bytes, list[_Definition]] = {}
        for definition in self._definitions:
            for heading in _headings_of(self.lines[definition.line]):
                by_heading.setdefault(heading, []).append(definition)
        return by_heading

    @cached_property
    def _other_headings(self) -> set[bytes]:
        """The headings of lines that define nothing. Cut short, they may look like a definition."""
        headings = set()
        for line in self.lines:
            if HEADING_START.match(line) and self.name_in(line) is None:
                headings.update(_headings_of(line))
        return headings


class RegionFinder:
    """Gives the hunks of a file their regions, from first to last.

    A heading is from the old file. Where an earlier hunk adds, renames or removes a definition, the
    hunks after it have another one above them in a patched file. They may then also stand in
    whatever definition that hunk leaves them in.
    """

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.previous: Hunk | None = None
        self.previous_end = 0
        # These two are about the definitions that the hunks under the current heading change.
        self.changed_names: set[bytes] = set()
        self.changed_indent: int | None = None  # the least of their indents

    def region_of(self, hunk: Hunk, old_lines: list[bytes]) -> HeadingRegion | None:
        """Where the next hunk may start, or None if it may start anywhere."""
        region = self.outline.region_of(hunk, old_lines)
        if self.changed_indent is None or not self._shares_definition_with_previous(hunk):
            self.changed_names = set()
            self.changed_indent = None
            return region
        # An earlier hunk under this heading has changed a definition, so this hunk may also stand
        # in the rest of the definition that the previous hunk ends in.
        rest = self.outline.rest_of_definition(self.previous_end, self.changed_indent)
        if region is not None:
            return region._replace(ranges=_with_range(region.ranges, rest))
        # The file lacks the heading's definition, perhaps because an earlier hunk renamed it.
        is_renamed = self.outline.name_in(hunk.heading) in self.changed_names
        indent = _indent_of_first_change(hunk)
        if is_renamed and (indent is None or indent > self.changed_indent):
            return HeadingRegion(self.outline.name_for(hunk.heading), [rest])
        return None

    def note_placed(self, hunk: Hunk, end: int) -> None:
        """Records that the hunk was placed, and ends at that line."""
        self.previous = hunk
        self.previous_end = end
        for row in hunk.rows:
            line = row[1:]
            if not row.startswith(b" ") and (name := self.outline.name_in(line)):
                self.changed_names.add(name)
                if self.changed_indent is None or _indent(line) < self.changed_indent:
                    self.changed_indent = _indent(line)

    def _shares_definition_with_previous(self, hunk: Hunk) -> bool:
        """Whether the hunk's heading is that of the hunk before it, or is one of its lines."""
        if self.previous is None or not hunk.heading:
            return False
        if hunk.heading == self.previous.heading:
            return True
        return any(row[1:].lstrip().startswith(hunk.heading) for row in self.previous.rows)


def _python_name(line: bytes) -> bytes | None:
    """The name that a line of Python defines with `def` or `class`."""
    if found := _PYTHON_DEFINITION.match(line):
        return found[1]
    return None


def _c_name(line: bytes) -> bytes | None:
    """The name of the function or type that a line of C, C++ or CUDA starts in column 0."""
    if not HEADING_START.match(line):
        return None
    line, _, _ = line[:_LONGEST_C_LINE_READ].partition(b"//")
    line = _C_ATTRIBUTE.sub(b" ", line)
    while _C_TEMPLATE_ARGUMENTS.search(line):
        line = _C_TEMPLATE_ARGUMENTS.sub(b"", line)
    found = _C_FUNCTION.search(line) or _C_TYPE.search(line.rstrip())
    if found is None or found[1] in _C_KEYWORDS:
        return None
    # After `=` comes a call, and after an open `<` a parameter of a template.
    if re.search(rb"[=<]", line[: found.start()]):
        return None
    return found[1]


def _no_name(line: bytes) -> None:
    """Gives None for each line of a file whose language is unknown."""


def _headings_of(line: bytes) -> set[bytes]:
    """The forms in which a line can stand in an `@@` line."""
    text = line.strip()
    return {text, text[:WIDEST_HEADING].rstrip(), text[:_WIDEST_GNU_HEADING].rstrip()}


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip(b" \t"))


def _indent_of_first_change(hunk: Hunk) -> int | None:
    """The least indent of a hunk's statements, up to the first that it changes."""
    leading = leading_context(hunk.rows)
    lines = [row[1:] for row in hunk.rows[:leading] if _STATEMENT.match(row, 1)]
    for row in hunk.rows[leading:]:
        if row.startswith(b" "):
            break
        if _STATEMENT.match(row, 1):
            lines.append(row[1:])
            break
    return min(map(_indent, lines), default=None)


def _merged(ranges: Iterable[range]) -> list[range]:
    """The ranges in order, with those that touch joined."""
    merged: list[range] = []
    for lines in sorted(ranges, key=lambda lines: lines.start):
        if merged and lines.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, lines.stop))
        else:
            merged.append(lines)
    return merged


def _with_range(ranges: list[range], extra: range) -> list[range]:
    """Merged ranges with one more. Only those that it touches are merged again."""
    first = bisect_left(ranges, extra.start, key=lambda lines: lines.stop)
    stop = bisect_right(ranges, extra.stop, key=lambda lines: lines.start)
    return ranges[:first] + _merged([*ranges[first:stop], extra]) + ranges[stop:]

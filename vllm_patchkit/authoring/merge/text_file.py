"""A text file as lines and definitions, and the hunks between two texts.

A line is counted from 0 here, and only LF ends one, as in git. What is known of Python comes from
the file's `Source`.
"""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from io import StringIO
from itertools import pairwise
from typing import NamedTuple

from vllm_patchkit.edits.diff.comparing import HunkRange, changed_ranges
from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.source import Source, parsed
from vllm_patchkit.edits.python.tokens import CLOSERS, OPENERS

# A line with fewer letters and digits than this, such as `else:` or `)`, identifies no code.
_FEWEST_LETTERS = 7

Name = tuple[str, ...]


class CodeRange(NamedTuple):
    """The lines of a class or function, with its decorators; or, with no name, of a whole file."""

    name: Name
    start: int
    stop: int
    indent: str
    node: scope.Scope | None  # None unless the file is Python

    def holds(self, start: int, stop: int) -> bool:
        """Whether these lines lie within it."""
        return self.start <= start and stop <= self.stop


class TextFile:
    """One version of a text file. Every line has a line end here, the last one too."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.data = data
        self.text = data.decode(errors="surrogateescape")
        self.lines = StringIO(self.text, newline="\n").readlines()
        self.newline = "\n"
        if self.lines and self.lines[0].endswith("\r\n"):
            self.newline = "\r\n"
        self.lacks_last_newline = bool(data) and not data.endswith(b"\n")
        if self.lacks_last_newline:
            self.lines[-1] += self.newline

    @property
    def is_python(self) -> bool:
        return self.path.endswith((".py", ".pyi"))

    @cached_property
    def python(self) -> Source | None:
        """The file as Python, if it parses and Python counts its lines as git does."""
        if re.search(r"\r(?!\n)", self.text):
            return None
        return parsed(self.path, self.data)

    @cached_property
    def whole(self) -> CodeRange:
        return CodeRange((), 0, len(self.lines), "", self.python.tree if self.python else None)

    def has_same_code(self, other: TextFile) -> bool:
        """Whether the two are equal, or are Python that differs in layout and comments alone."""
        if self.lines == other.lines:
            return True
        return bool(self.python and other.python and nodes.same(self.whole.node, other.whole.node))

    def with_lines(self, start: int, stop: int, lines: list[str]) -> TextFile:
        """The file with other lines in place of those from `start` to `stop`."""
        return TextFile(self.path, encode([*self.lines[:start], *lines, *self.lines[stop:]]))

    @cached_property
    def stripped(self) -> list[str]:
        """The lines without the space around them."""
        return [line.strip() for line in self.lines]

    @cached_property
    def all_definitions(self) -> list[CodeRange]:
        """Every class and function, each before those that it holds."""
        source = self.python
        if source is None:
            return []
        found = []
        for path, node in scope.all_definitions(source.tree):
            start, stop = source.first_line(node) - 1, source.last_line(node)
            name = tuple(scope.path_of(path))
            found.append(CodeRange(name, start, stop, source.indent(node.lineno), node))
        return found

    @cached_property
    def definitions(self) -> dict[Name, CodeRange]:
        """The whole file, and the definitions whose name is theirs alone."""
        counts = Counter(each.name for each in self.all_definitions)
        found = {self.whole.name: self.whole}
        for each in self.all_definitions:
            if counts[each.name] == 1 and each.name[:-1] in found:
                found[each.name] = each
        return found

    def defines(self, name: Name) -> bool:
        """Whether it has a definition of this name, or several."""
        return name in self._names

    @cached_property
    def _names(self) -> set[Name]:
        return {each.name for each in self.all_definitions}

    def around(self, start: int, stop: int) -> CodeRange:
        """The innermost definition that holds these lines."""
        holding = [each for each in self.definitions.values() if each.holds(start, stop)]
        return holding[-1]

    def owner_of(self, start: int, stop: int) -> CodeRange:
        """Like `around`, but an insertion belongs with the line before it."""
        if start == stop:
            return self.around(max(start - 1, 0), stop)
        return self.around(start, stop)

    def parent_of(self, definition: CodeRange) -> CodeRange:
        """The class or function that holds a definition, or else the whole file."""
        return self.definitions[definition.name[:-1]]

    def text_of(self, definition: CodeRange) -> str:
        return "".join(self.lines[definition.start : definition.stop])

    def significant_lines(self, definition: CodeRange | None = None) -> Counter[str]:
        """The lines by which a definition, or else the whole file, can be recognised."""
        lines = self.stripped[definition.start : definition.stop] if definition else self.stripped
        return Counter(filter(is_significant, lines))

    @cached_property
    def tokens_by_line(self) -> list[list[str]]:
        """The tokens that start on each line, without comments. Empty unless Python."""
        source = self.python
        if source is None:
            return []
        starts = [source.offset_of_line(line + 1) for line in range(len(source.lines))]
        spans = pairwise([*starts, len(source.text)])
        return [[token.text for token in source.tokens(*span)] for span in spans]

    @cached_property
    def boundaries(self) -> set[int]:
        """The lines at which a statement or an item may start, and the end. Empty unless Python."""
        source = self.python
        if source is None:
            return set()
        found = {len(self.lines)}
        depth, last = 0, ""
        for line, tokens in enumerate(self.tokens_by_line):
            is_continued = source.line_text(line).endswith("\\")
            is_free = not is_continued and not source.is_in_string(source.offset_of_line(line + 1))
            if is_free and (depth == 0 or last in (",", *OPENERS)):
                found.add(line)
            for last in tokens:
                depth += (last in OPENERS) - (last in CLOSERS)
        return found

    @cached_property
    def statement_lines(self) -> set[int]:
        """The lines on which a statement starts."""
        source = self.python
        return (
            {source.line(each) - 1 for each in nodes.all_clauses(source.tree)} if source else set()
        )

    def statements_around(self, within: CodeRange, line: int) -> tuple[str, str]:
        """The first lines of the last statement above a line, and of the next, `within` a range."""
        starts = sorted(self.statement_lines.intersection(range(within.start, within.stop)))
        above = [self.stripped[start] for start in starts if start < line]
        below = [self.stripped[start] for start in starts if start >= line]
        return "".join(above[-1:]), "".join(below[:1])

    @cached_property
    def import_lines(self) -> set[int]:
        """The lines of all imports."""
        found: set[int] = set()
        for node in nodes.all_clauses(self.python.tree) if self.python else []:
            if isinstance(node, ast.Import | ast.ImportFrom):
                found.update(range(node.lineno - 1, node.end_lineno or node.lineno))
        return found

    @cached_property
    def string_lines(self) -> set[int]:
        """The lines whose indent may be part of a string's value. Docstrings are left out."""
        found: set[int] = set()
        pending: list[ast.AST] = []
        if self.python:
            pending.append(self.python.tree)
        while pending:
            node = pending.pop()
            if isinstance(node, ast.stmt) and _is_on_one_line(node):
                continue
            if isinstance(node, ast.Constant | ast.JoinedStr):
                stop = node.end_lineno or node.lineno
                if re.search(r"'''|\"\"\"|\\\r?\n", "".join(self.lines[node.lineno - 1 : stop])):
                    found.update(range(node.lineno, stop))
            elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
                pending += ast.iter_child_nodes(node)
        return found


@lru_cache(maxsize=8)
def shared_text_file(path: str, data: bytes) -> TextFile:
    """A file of one of the builds. The merges of many patches of one file then parse it once."""
    return TextFile(path, data)


def _is_on_one_line(statement: ast.stmt) -> bool:
    return statement.lineno == statement.end_lineno and not nodes.inner_clauses(statement)


def encode(lines: Iterable[str]) -> bytes:
    """The bytes that these lines were read from."""
    return "".join(lines).encode(errors="surrogateescape")


@lru_cache(maxsize=16384)  # each merge into a file asks about all of its lines
def is_significant(line: str) -> bool:
    """Whether a line says enough to help in recognising code."""
    return sum(map(len, re.findall(r"\w+", line))) >= _FEWEST_LETTERS


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def likeness(first: Counter[str], second: Counter[str]) -> float:
    """The share of lines that two texts have in common, from 0 to 1."""
    return 2 * (first & second).total() / max(first.total() + second.total(), 1)


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def reindent(lines: Iterable[str], old: str, new: str) -> list[str]:
    """The lines with the indent `new` in place of `old`. Others, and blank ones, stay."""
    result = []
    for line in lines:
        if line.strip() and line.startswith(old):
            line = new + line.removeprefix(old)
        result.append(line)
    return result


def hunks_between(old: Sequence[str], new: Sequence[str]) -> list[HunkRange]:
    """The changes from `old` to `new`, with at least one unchanged line between any two."""
    found = changed_ranges(old, new)
    for index, hunk in enumerate(found):
        first, last = 0, len(old)
        if index > 0:
            first = found[index - 1].stop + 1
        if index + 1 < len(found):
            last = found[index + 1].start - 1
        steps = range(first - hunk.start, last - hunk.stop + 1)
        if hunk.start == hunk.stop:
            step = _best_slide(new, hunk.new_start, hunk.new_stop, steps)
        elif hunk.new_start == hunk.new_stop:
            step = _best_slide(old, hunk.start, hunk.stop, steps)
        else:
            continue
        found[index] = HunkRange(*(number + step for number in hunk))
    return found


def _best_slide(lines: Sequence[str], start: int, stop: int, steps: range) -> int:
    """How far to slide added or deleted lines among their equals, so that they are a whole block.

    A new method that stands before another with the same decorator can be read in two ways.
    """
    low = high = 0
    while low - 1 in steps and lines[start + low - 1] == lines[stop + low - 1]:
        low -= 1
    while high + 1 in steps and lines[start + high] == lines[stop + high]:
        high += 1

    def badness(step: int) -> tuple[int, bool, int]:
        depths = next_depth(lines, start + step) + next_depth(lines, stop + step)
        after_blank = start + step == 0 or not lines[start + step - 1].strip()
        return depths, not after_blank, -step

    return min(range(low, high + 1), key=badness)


def next_depth(lines: Sequence[str], start: int) -> int:
    """The width of the indent of the first line from `start` on that is not blank."""
    for index in range(start, len(lines)):
        line = lines[index]
        if line.lstrip().startswith(CLOSERS):
            return len(indent_of(line)) + 1  # It belongs to the deeper lines before it.
        if line.strip():
            return len(indent_of(line))
    return 0

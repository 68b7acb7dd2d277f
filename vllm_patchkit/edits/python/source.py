"""One version of a Python file: its text, its tree, and where each node stands.

A line is counted from 1. An offset counts characters of `Source.text`.
"""

from __future__ import annotations

import ast
import codecs
import io
import re
import tokenize
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.compiling import size_fault
from vllm_patchkit.edits.python.nodes import Clause
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.tokens import Token, code_tokens, comments_in

_RESTORE = "check that the file is Python source and is whole; reinstall the package if not"


class Span(NamedTuple):
    """The statements from `start` to `stop` of the block `field` of `owner`. It may be empty."""

    owner: Any
    field: str
    start: int
    stop: int

    @property
    def block(self) -> list[Any]:
        """The whole list that the span is a part of."""
        block: list[Any] = getattr(self.owner, self.field)
        return block

    @property
    def statements(self) -> list[Any]:
        """The statements within the span."""
        return self.block[self.start : self.stop]


class Source:
    """A file's lines, each with its own line end, and their tree. Nothing may change either."""

    def __init__(self, lines: list[str], encoding: str, tree: ast.Module) -> None:
        self.lines = lines
        self.encoding = encoding
        self.tree = tree

    # The tree

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """The node that holds each node. For a clause, `owner` is much quicker."""
        return {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def owner(self, clause: ast.AST) -> Any:
        """The clause or the module that holds this clause."""
        return self._owners[clause]

    @cached_property
    def _owners(self) -> dict[ast.AST, Any]:
        owners: dict[ast.AST, Any] = {}
        pending: list[ast.AST] = [self.tree]
        for owner in pending:
            for inner in nodes.inner_clauses(owner):
                owners[inner] = owner
                pending.append(inner)
        return owners

    def ancestors(self, clause: ast.AST) -> list[Any]:
        """The clause and those that hold it, from the inside out. The module is not among them."""
        found = []
        while clause is not self.tree:
            found.append(clause)
            clause = self.owner(clause)
        return found

    def span(self, first: ast.AST, length: int = 1) -> Span:
        """The span of `length` clauses that starts with `first`."""
        owner = self.owner(first)
        for field, block in ast.iter_fields(owner):
            if isinstance(block, list) and first in block:
                start = block.index(first)
                return Span(owner, field, start, start + length)
        raise AssertionError("a clause is not in its owner")

    def statement_of(self, clause: Clause) -> ast.stmt:
        """The statement itself; for an `except` or a `case`, its `try` or `match`."""
        statement: ast.stmt = clause if isinstance(clause, ast.stmt) else self.owner(clause)
        return statement

    def is_elif(self, node: ast.AST) -> bool:
        """Whether the node is an `if` that is written as `elif`."""
        return isinstance(node, ast.If) and self.line_text(node.lineno).lstrip().startswith("elif")

    # Lines

    def line(self, clause: ast.AST) -> int:
        """The line on which a clause starts. Decorators do not count."""
        return int(_first_node(clause).lineno)

    def first_line(self, clause: ast.AST) -> int:
        """The line of a clause's very first token, which may be an `@` or the word `case`."""
        if isinstance(clause, ast.match_case):
            return self.line_starting("case", self.line(clause))
        if decorators := getattr(clause, "decorator_list", None):
            return self.line_starting("@", decorators[0].lineno)
        return self.line(clause)

    def last_line(self, clause: Any) -> int:
        """The last line of the logical line on which a clause ends."""
        while inner := nodes.inner_clauses(clause):
            clause = inner[-1]
        line: int = clause.end_lineno
        # No string can stand between a statement and the next, so a `#` starts a comment.
        rest = self.line_text(line).encode()[clause.end_col_offset :].decode()
        while rest.partition("#")[0].strip(" \t\f;") == "\\":
            line += 1
            rest = self.line_text(line)
        return line

    def whole_text(self, statement: ast.stmt) -> str:
        """All of the lines that a statement stands on, with its decorators."""
        return "".join(self.lines[self.first_line(statement) - 1 : statement.end_lineno])

    def line_starting(self, words: str | tuple[str, ...], line: int) -> int:
        """The nearest line, at or above `line`, that starts with one of these words."""
        while line > 1 and not self.line_text(line).lstrip().startswith(words):
            line -= 1
        return line

    def line_text(self, line: int) -> str:
        """A line without its end. Outside the file, it is empty."""
        if 0 < line <= len(self.lines):
            return self.lines[line - 1].rstrip("\r\n")
        return ""

    def newline(self, line: int) -> str:
        """The line end in use at this line."""
        for number in (line, line - 1, line - 2):
            if 0 < number <= len(self.lines) and self.lines[number - 1].endswith(("\r", "\n")):
                return self.lines[number - 1][len(self.line_text(number)) :]
        return "\n"

    def indent(self, line: int) -> str:
        """A line's indentation. A form feed starts it anew."""
        text = self.line_text(line)
        return text[: len(text) - len(text.lstrip(" \t\f"))].rpartition("\f")[2]

    @cached_property
    def indent_unit(self) -> str | None:
        """One level of indentation, as the first indented block has it."""
        for statement in self.tree.body:
            for block in nodes.blocks(statement):
                if indent := self.indent(self.first_line(block[0])):
                    return indent
        return None

    def opens_line(self, statement: ast.stmt) -> bool:
        """Whether the statement is the first thing in its logical line."""
        if nodes.inner_clauses(statement):
            return True
        line = self.line(statement)
        if self.line_text(line).encode()[: statement.col_offset].strip():
            return False
        above = self.line_text(line - 1)
        return not above.endswith("\\") or bool(comments_in(above))

    def closes_line(self, statement: ast.stmt) -> bool:
        """Whether no other statement follows this one in its logical line."""
        span = self.span(statement)
        return span.stop == len(span.block) or self.opens_line(span.block[span.stop])

    def whole_lines(self, span: Span) -> Span:
        """The span with the statements that share a logical line with it."""
        block = span.block
        start, stop = span.start, span.stop
        while start > 0 and not self.opens_line(block[start]):
            start -= 1
        while stop < len(block) and not self.opens_line(block[stop]):
            stop += 1
        return span._replace(start=start, stop=stop)

    def top_of_comments(self, statement: ast.stmt) -> int:
        """The first of the comment lines directly above a statement, or else its own first line."""
        span = self.span(statement)
        # A line of a string may look like a comment, so stay below the code that comes before.
        floor = 0
        if span.start > 0:
            floor = self.last_line(span.block[span.start - 1])
        elif span.owner is not self.tree:
            ends = (getattr(node, "end_lineno", 0) for node in nodes.header_nodes(span.owner)[1:])
            floor = max(ends, default=0)
        line = self.first_line(statement)
        while line - 1 > floor and self.line_text(line - 1).lstrip().startswith("#"):
            line -= 1
        return line

    # Offsets

    @cached_property
    def text(self) -> str:
        """The whole file, with LF for each line end."""
        return nodes.with_lf("".join(self.lines))

    def start(self, node: Any) -> int:
        """Where a node starts. A decorated definition starts at its first `@`."""
        if getattr(node, "decorator_list", None):
            return self.text.index("@", self.offset_of_line(self.first_line(node)))
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Any) -> int:
        """The offset just past a node."""
        return self._offset(node.end_lineno, node.end_col_offset)

    def code(self, node: ast.AST) -> str:
        """A node's text."""
        return self.text[self.start(node) : self.end(node)]

    def offset_of_line(self, line: int) -> int:
        """Where a line starts."""
        return self._line_starts[line - 1]

    def line_start(self, offset: int) -> int:
        """Where the line at that offset starts."""
        return self.offset_of_line(self._line_at(offset))

    def line_end(self, offset: int) -> int:
        """Where the line at that offset ends, before its line end."""
        return self.line_start(offset) + len(self.line_text(self._line_at(offset)))

    def next_line(self, offset: int) -> int:
        """Where the next line starts, or else the end of the text."""
        return min(self.line_end(offset) + 1, len(self.text))

    def starts_line(self, offset: int) -> bool:
        """Whether only white space comes before the offset on its line."""
        return not self.text[self.line_start(offset) : offset].strip()

    def indent_at(self, offset: int) -> str:
        """The indentation of the line at that offset."""
        return self.indent(self._line_at(offset))

    def tokens(self, start: int, end: int) -> list[Token]:
        """The tokens that start between two offsets, without comments and layout."""
        first = bisect_left(self._tokens, start, key=lambda token: token.start)
        stop = bisect_left(self._tokens, end, key=lambda token: token.start)
        return self._tokens[first:stop]

    def is_in_string(self, line_start: int) -> bool:
        """Whether the line that starts there continues a string from the line above."""
        if not self._may_be_in_string(self._line_at(line_start)):
            return False
        index = bisect_left(self._tokens, line_start, key=lambda token: token.start)
        return index > 0 and self._tokens[index - 1].end > line_start

    def _may_be_in_string(self, line: int) -> bool:
        """What the tree tells of that, which is much quicker than the tokens of a whole file."""
        owner: Any = self.tree
        while inner := nodes.inner_clauses(owner):
            above = bisect_left(inner, line, key=self.first_line)
            if above == 0:
                break
            owner = inner[above - 1]
        return line in _later_lines_of_strings(owner)

    @cached_property
    def _tokens(self) -> list[Token]:
        return code_tokens(self.text)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.text.split("\n")[:-1])]

    def _line_at(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def _offset(self, line: int, utf8_column: int) -> int:
        """The offset of a position as `ast` gives it, with its column in bytes."""
        before = self.line_text(line).encode()[:utf8_column].decode(errors="ignore")
        return self.offset_of_line(line) + len(before)

    # Messages

    def excerpt(self, lines: Iterable[int]) -> str:
        """Up to twelve of these lines, with their numbers."""
        shown = sorted({line for line in lines if 0 < line <= len(self.lines)})[:12]
        return "\n".join(f"{line:4} | {self.line_text(line)[:160]}".rstrip() for line in shown)

    def refusal(self, clause: ast.AST, message: str, remedy: str, node: Any = None) -> RefusalError:
        """An error that shows the start of a clause, or of a node of its header."""
        node = node or _first_node(clause)
        line = node.lineno
        length = min(node.end_lineno - node.lineno + 1, 5)
        return RefusalError(message, remedy, line, self.excerpt(range(line, line + length)))


def _first_node(clause: ast.AST) -> Any:
    """The node that has a clause's position: a `case` has none of its own."""
    return clause.pattern if isinstance(clause, ast.match_case) else clause


@lru_cache(maxsize=8)  # one statement may have thousands of lines, and each is asked about
def _later_lines_of_strings(clause: ast.AST) -> frozenset[int]:
    """The lines on which a string in the clause's header goes on from the line above."""
    strings: list[Any] = list(filter(nodes.is_string, nodes.header_nodes(clause)))
    return frozenset(n for each in strings for n in range(each.lineno + 1, each.end_lineno + 1))


def split_lines(text: str) -> list[str]:
    """The lines with their ends, which are LF, CRLF and CR alone, as for Python."""
    return io.StringIO(text, newline="").readlines()


# A file that some caller still holds is not parsed again, however many others came in between.
_in_use: WeakValueDictionary[bytes, Source] = WeakValueDictionary()


@lru_cache(maxsize=32)  # One plan asks many things about the same few files.
def load(data: bytes) -> Source:
    """Decodes and parses a whole file. Raises RefusalError."""
    if source := _in_use.get(data):
        return source
    if fault := size_fault(data):
        raise RefusalError(f"the file {fault}", "use a diff or an overlay")
    if b"\0" in data:
        raise RefusalError("the file holds a null byte", _RESTORE)
    text, encoding = _decode(data)
    try:
        tree = nodes.parse(text)
    except (SyntaxError, ValueError) as error:
        from vllm_patchkit.edits.python.newer_syntax import explain

        raise explain(nodes.with_lf(text), error, _RESTORE) from None
    source = _in_use[data] = Source(split_lines(text), encoding, tree)
    return source


def parsed(path: str, data: bytes) -> Source | None:
    """The file, or None if it is other text or this Python cannot parse it."""
    if not path.endswith((".py", ".pyi")):
        return None
    try:
        return load(data)
    except (RefusalError, RecursionError, MemoryError):
        return None


def _decode(data: bytes) -> tuple[str, str]:
    """The file's text, and the encoding that gives its bytes back."""
    try:
        encoding = _declared_encoding(data)
        text = data.decode(encoding)
        round_trips = text.encode(encoding) == data
    except (SyntaxError, ValueError, LookupError) as error:
        raise RefusalError(f"the file cannot be decoded: {error}", _RESTORE) from None
    if not round_trips:
        message = f"{encoding} would not keep the file's bytes"
        raise RefusalError(message, "use a diff or an overlay")
    return text, encoding


def _declared_encoding(data: bytes) -> str:
    """The encoding that a byte order mark or a coding line names, and otherwise UTF-8."""
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    # `tokenize` wants UTF-8 and LF here, which Python itself does not.
    two_lines = b"\n".join(data[len(mark) : 4096].splitlines()[:2])
    head = mark + re.sub(rb"[\x80-\xff]", b"?", two_lines)
    encoding, _ = tokenize.detect_encoding(io.BytesIO(head).readline)
    return encoding

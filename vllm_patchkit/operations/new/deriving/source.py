"""A Python file as deriving reads it: its syntax tree, its tokens, and where both stand."""

from __future__ import annotations

import ast
import io
import tokenize
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from importlib.util import decode_source
from typing import Any, NamedTuple

_LAYOUT = frozenset({"NL", "NEWLINE", "INDENT", "DEDENT", "COMMENT", "ENDMARKER"})
_STRING_STARTS = frozenset({"FSTRING_START", "TSTRING_START"})
_STRING_ENDS = frozenset({"FSTRING_END", "TSTRING_END"})


class UnreadableError(Exception):
    """The running Python cannot decode, parse or tokenize the file."""


class Token(NamedTuple):
    """A token of code, with its offsets."""

    start: int
    end: int
    text: str


@lru_cache(maxsize=4)
def load(data: bytes) -> Source:
    """The file with these bytes. Raises UnreadableError."""
    try:
        return Source(decode_source(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")))
    except (SyntaxError, ValueError, LookupError) as error:
        raise UnreadableError(str(error)) from None


class Source:
    """Parsed code with LF line ends. An offset counts characters of `text`."""

    def __init__(self, text: str) -> None:
        self.text = text
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text)
        self._lines = text.split("\n")
        self._line_starts = [0]
        for line in self._lines[:-1]:
            self._line_starts.append(self._line_starts[-1] + len(line) + 1)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """The node that holds each node."""
        parents = {}
        for node in ast.walk(self.tree):
            for child in ast.iter_child_nodes(node):
                parents[child] = node
        return parents

    def start(self, node: Any) -> int:
        """Where a node starts. A decorated definition starts at its first `@`."""
        if not getattr(node, "decorator_list", None):
            return self._offset(node.lineno, node.col_offset)
        index = node.decorator_list[0].lineno - 1
        while not self._lines[index].lstrip().startswith("@"):
            index -= 1
        return self.text.index("@", self._line_starts[index])

    def end(self, node: Any) -> int:
        """The offset just past a node."""
        return self._offset(node.end_lineno, node.end_col_offset)

    def code(self, node: ast.AST) -> str:
        """A node's text."""
        return self.text[self.start(node) : self.end(node)]

    def is_elif(self, node: ast.AST) -> bool:
        """Whether the node is an `elif`. To `ast`, that is the same as an `if` under `else`."""
        return isinstance(node, ast.If) and self.text.startswith("elif", self.start(node))

    def line_start(self, offset: int) -> int:
        """Where the line at that offset starts."""
        return self._line_starts[self._line_index(offset)]

    def line_end(self, offset: int) -> int:
        """Where the line at that offset ends, before its line end."""
        index = self._line_index(offset)
        return self._line_starts[index] + len(self._lines[index])

    def next_line(self, offset: int) -> int:
        """Where the next line starts, or else the end of the text."""
        return min(self.line_end(offset) + 1, len(self.text))

    def starts_line(self, offset: int) -> bool:
        """Whether only white space comes before the offset on its line."""
        return not self.text[self.line_start(offset) : offset].strip()

    def indent(self, offset: int) -> str:
        """The indentation of the line at that offset. A form feed starts it anew."""
        line = self._lines[self._line_index(offset)]
        margin = line.removesuffix(line.lstrip(" \t\f"))
        return margin.rpartition("\f")[2]

    def above_comments(self, offset: int) -> int:
        """The start of the comment lines directly above the offset's line, or of that line."""
        index = self._line_index(offset)
        while index and self._lines[index - 1].lstrip().startswith("#"):
            if self.is_in_string(self._line_starts[index - 1]):
                break
            index -= 1
        return self._line_starts[index]

    def is_in_string(self, line_start: int) -> bool:
        """Whether the line that starts there continues a string from the line above."""
        index = bisect_left(self._tokens, line_start, key=lambda token: token.start)
        return index > 0 and self._tokens[index - 1].end > line_start

    def tokens(self, start: int, end: int) -> list[Token]:
        """The tokens that start between two offsets, without comments and layout."""
        first = bisect_left(self._tokens, start, key=lambda token: token.start)
        stop = bisect_left(self._tokens, end, key=lambda token: token.start)
        return self._tokens[first:stop]

    @cached_property
    def _tokens(self) -> list[Token]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return list(self._read_tokens())
        except (SyntaxError, tokenize.TokenError) as error:
            raise UnreadableError(str(error)) from None

    def _read_tokens(self) -> Iterator[Token]:
        """The tokens of code. An f-string is one token, though Python 3.12 takes it apart."""
        open_strings = 0
        start = 0
        for token in tokenize.generate_tokens(io.StringIO(self.text).readline):
            kind = tokenize.tok_name[token.type]
            if kind in _LAYOUT:
                continue
            if not open_strings:
                line, column = token.start
                start = self._line_starts[line - 1] + column
            if kind in _STRING_STARTS:
                open_strings += 1
            elif kind in _STRING_ENDS:
                open_strings -= 1
            if not open_strings:
                line, column = token.end
                end = self._line_starts[line - 1] + column
                yield Token(start, end, self.text[start:end])

    def _line_index(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset) - 1

    def _offset(self, line: int, utf8_column: int) -> int:
        """The offset of a position as `ast` gives it: lines from 1, and columns in bytes."""
        before = self._lines[line - 1].encode()[:utf8_column].decode(errors="ignore")
        return self._line_starts[line - 1] + len(before)

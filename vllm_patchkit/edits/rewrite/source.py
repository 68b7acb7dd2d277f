"""A Python file: its text, its tree, its conventions, and the offsets that tie them together."""

from __future__ import annotations

import ast
import io
import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from vllm_patchkit.edits.rewrite import lexical, nodes
from vllm_patchkit.edits.rewrite.refusal import RefusalError

LARGEST_SOURCE = 16 << 20
_RESTORE = "check that the file is Python source and is whole; reinstall the package if not"


class Splice(NamedTuple):
    """New text for the characters from `start` to `end`."""

    start: int
    end: int
    text: str


class Source:
    """Parsed text. Offsets count characters of `text`, whose line ends are the file's own."""

    def __init__(self, text: str, encoding: str = "utf-8") -> None:
        self.text = text
        self.encoding = encoding
        self.tree = nodes.parse(_with_lf(text))

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer(lexical.NEWLINE, self.text))]

    @cached_property
    def lines(self) -> list[str]:
        return re.split(lexical.NEWLINE, self.text)

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {child: n for n in ast.walk(self.tree) for child in ast.iter_child_nodes(n)}

    def _offset(self, line: int, utf8_column: int) -> int:
        before = self.lines[line - 1].encode()[:utf8_column].decode(errors="ignore")
        return self._line_starts[line - 1] + len(before)

    def start(self, node: Any) -> int:
        """Where a node starts: for a decorated definition, at its first `@`."""
        if not getattr(node, "decorator_list", None):
            return self._offset(node.lineno, node.col_offset)
        line = node.decorator_list[0].lineno
        while not self.lines[line - 1].lstrip().startswith("@"):
            line -= 1
        return self.text.index("@", self._line_starts[line - 1])

    def end(self, node: Any) -> int:
        return self._offset(node.end_lineno, node.end_col_offset)

    def code(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.end(node)]

    def line_number(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def line_start(self, offset: int) -> int:
        return self._line_starts[self.line_number(offset) - 1]

    def line_end(self, offset: int) -> int:
        """Where the line's text ends, before its line end."""
        return self.line_start(offset) + len(self.lines[self.line_number(offset) - 1])

    def next_line(self, offset: int) -> int:
        line = self.line_number(offset)
        return self._line_starts[line] if line < len(self._line_starts) else len(self.text)

    def starts_line(self, offset: int) -> bool:
        return not self.text[self.line_start(offset) : offset].strip()

    def above_comments(self, offset: int, floor: int) -> int:
        """The start of the comment lines directly above a line, staying past `floor`."""
        line = self.line_number(offset) - 1
        while line and self._line_starts[line - 1] > floor:
            if not self.lines[line - 1].lstrip().startswith("#"):
                break
            line -= 1
        return self._line_starts[line]

    def above_statement(self, statement: ast.stmt) -> int:
        """The start of the statement's line, or of the comment lines directly above it."""
        start, owner = self.start(statement), self.parents[statement]
        others: list[Any] = list(ast.iter_child_nodes(owner))
        others += [n for o in others if not hasattr(o, "lineno") for n in ast.walk(o)]
        ends = (self.end(other) for other in others if hasattr(other, "lineno"))
        return self.above_comments(start, max((end for end in ends if end <= start), default=-1))

    def indent(self, offset: int) -> str:
        line = self.lines[self.line_number(offset) - 1]
        return re.split(r"[^ \t\f]", line, maxsplit=1)[0].rpartition("\f")[2]

    def newline(self, offset: int) -> str:
        """The line end in use at `offset`."""
        for place in (offset, max(self.line_start(offset) - 1, 0)):
            if found := self.text[self.line_end(place) : self.next_line(place)]:
                return found
        return "\n"

    @cached_property
    def indent_unit(self) -> str | None:
        """One level of indentation, as the first indented block has it."""
        firsts = (block[0] for node in self.tree.body for block in nodes.blocks(node))
        return next(filter(None, (self.indent(self.start(first)) for first in firsts)), None)

    def statement_of(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.parents[node]
        return node

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        return next(block for block in nodes.all_blocks(self.tree) if statement in block)

    def is_elif(self, node: ast.AST) -> bool:
        return isinstance(node, ast.If) and self.text.startswith("elif", self.start(node))

    def excerpt(self, lines: Iterable[int]) -> str:
        shown = sorted({line for line in lines if 0 < line <= len(self.lines)})[:12]
        return "\n".join(f"{line:4} | {self.lines[line - 1][:160]}".rstrip() for line in shown)

    def refusal(self, node: Any, message: str, remedy: str) -> RefusalError:
        lines = range(node.lineno, min(node.end_lineno, node.lineno + 4) + 1)
        return RefusalError(message, remedy, node.lineno, self.excerpt(lines))

    def spliced(self, splices: Iterable[Splice]) -> bytes:
        pieces, done = [], 0
        for start, end, text in sorted(dict.fromkeys(splices), key=lambda splice: splice[:2]):
            if start < done:
                remedy = "lengthen `find`, so that it matches only one of them"
                line = self.line_number(start)
                raise RefusalError("the matches overlap", remedy, line, self.excerpt([line]))
            pieces += [self.text[done:start], text]
            done = end
        return self._encoded("".join([*pieces, self.text[done:]]))

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            message = f"the file's encoding, {self.encoding}, cannot hold {character!r}"
            remedy = f"write it as an escape, {character!a}, or leave it out"
            raise RefusalError(message, remedy) from None


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> tuple[str, str]:
    from tokenize import detect_encoding

    # Only the coding line matters here, and the rest of its line may not be UTF-8.
    head = re.sub(rb"(?<!^\xef)(?<!^\xef\xbb)(?<!^)[\x80-\xff]", b"?", data[:4096])
    try:
        encoding, _ = detect_encoding(io.BytesIO(b"\n".join(head.splitlines())).readline)
        text = data.decode(encoding)
        faithful = text.encode(encoding) == data
    except (SyntaxError, ValueError, LookupError) as error:
        raise RefusalError(f"the file cannot be decoded: {error}", _RESTORE) from None
    if not faithful:
        raise RefusalError(
            f"{encoding} would not keep the file's bytes", "use a diff or an overlay"
        )
    return text, encoding


@lru_cache(maxsize=4)
def load(data: bytes) -> Source:
    if len(data) > LARGEST_SOURCE:
        raise RefusalError("the file is larger than the limit of 16 MB", "use an overlay")
    if b"\0" in data:
        raise RefusalError("the file holds a null byte", _RESTORE)
    text, encoding = _decode(data)
    try:
        return Source(text, encoding)
    except (SyntaxError, ValueError) as error:
        from vllm_patchkit.edits.rewrite.newer_syntax import explain

        raise explain(_with_lf(text), error, _RESTORE) from None

"""One version of a Python file: its lines, its tree, and where each node stands.

An edit makes a new version, which shares all but the changed statements with the old one. So a
node's `lineno` may be out of date: ask `Source.line` for it.
"""

from __future__ import annotations

import ast
import codecs
import io
import re
import tokenize
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from vllm_patchkit.edits.compiling import size_fault
from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.edits.rewrite.nodes import Clause
from vllm_patchkit.edits.rewrite.refusal import RefusalError
from vllm_patchkit.edits.rewrite.tokens import comments_in

_RESTORE = "check that the file is Python source and is whole; reinstall the package if not"
_FIRST_LINE_IN_FRAME = 3  # changed lines are parsed below two that give them their block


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


class Splice(NamedTuple):
    """New text for whole lines, counted from 1, and the statements that those lines belong to."""

    lines: range
    text: str
    span: Span


class Source:
    """A file's lines, each with its own line end, and their tree.

    `shifts` says how many lines a clause has moved within its owner since it was parsed.
    """

    def __init__(
        self, lines: list[str], encoding: str, tree: ast.Module, shifts: dict[ast.AST, int]
    ) -> None:
        self.lines = lines
        self.encoding = encoding
        self.tree = tree
        self._shifts = shifts
        self._owners: dict[ast.AST, Any] = {}

    # The tree

    def owner(self, clause: ast.AST) -> Any:
        """The clause or the module that holds this clause."""
        if not self._owners:
            pending: list[ast.AST] = [self.tree]
            for owner in pending:
                for inner in nodes.inner_clauses(owner):
                    self._owners[inner] = owner
                    pending.append(inner)
        return self._owners[clause]

    def release(self) -> None:
        """Frees what `owner` has worked out, for a version that is unlikely to be read again."""
        self._owners = {}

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
        return isinstance(node, ast.If) and self.text(self.line(node)).lstrip().startswith("elif")

    # Lines

    def line(self, clause: ast.AST, node: Any = None) -> int:
        """The line on which a clause starts, or a node of its header. Decorators do not count."""
        return int((node or _first_node(clause)).lineno) + self._shift(clause)

    def first_line(self, clause: ast.AST) -> int:
        """The line of a clause's very first token, which may be an `@` or the word `case`."""
        if isinstance(clause, ast.match_case):
            return self.line_starting("case", self.line(clause))
        if decorators := getattr(clause, "decorator_list", None):
            return self.line_starting("@", self.line(clause, decorators[0]))
        return self.line(clause)

    def last_line(self, clause: Any) -> int:
        """The last line of the logical line on which a clause ends."""
        while inner := nodes.inner_clauses(clause):
            clause = inner[-1]
        line: int = clause.end_lineno + self._shift(clause)
        # No string can stand between a statement and the next, so a `#` starts a comment.
        rest = self.text(line).encode()[clause.end_col_offset :].decode()
        while rest.partition("#")[0].strip(" \t\f;") == "\\":
            line += 1
            rest = self.text(line)
        return line

    def line_starting(self, words: str | tuple[str, ...], line: int) -> int:
        """The nearest line, at or above `line`, that starts with one of these words."""
        while line > 1 and not self.text(line).lstrip().startswith(words):
            line -= 1
        return line

    def _shift(self, clause: ast.AST) -> int:
        """How many lines the clause has moved in the file since it was parsed."""
        if not self._shifts:
            return 0
        return sum(self._shifts.get(node, 0) for node in self.ancestors(clause))

    def text(self, line: int) -> str:
        """A line without its end. Outside the file, it is empty."""
        if 0 < line <= len(self.lines):
            return self.lines[line - 1].rstrip("\r\n")
        return ""

    def newline(self, line: int) -> str:
        """The line end in use at this line."""
        for number in (line, line - 1, line - 2):
            if 0 < number <= len(self.lines) and self.lines[number - 1].endswith(("\r", "\n")):
                return self.lines[number - 1][len(self.text(number)) :]
        return "\n"

    def indent(self, line: int) -> str:
        """A line's indentation. A form feed starts it anew."""
        text = self.text(line)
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
        if self.text(line).encode()[: statement.col_offset].strip():
            return False
        above = self.text(line - 1)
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
            floor = max(ends, default=0) + self._shift(span.owner)
        line = self.first_line(statement)
        while line - 1 > floor and self.text(line - 1).lstrip().startswith("#"):
            line -= 1
        return line

    # Messages

    def excerpt(self, lines: Iterable[int]) -> str:
        """Up to twelve of these lines, with their numbers."""
        shown = sorted({line for line in lines if 0 < line <= len(self.lines)})[:12]
        return "\n".join(f"{line:4} | {self.text(line)[:160]}".rstrip() for line in shown)

    def refusal(self, clause: ast.AST, message: str, remedy: str, node: Any = None) -> RefusalError:
        """An error that shows the start of a clause, or of a node of its header."""
        node = node or _first_node(clause)
        line = self.line(clause, node)
        length = min(node.end_lineno - node.lineno + 1, 5)
        return RefusalError(message, remedy, line, self.excerpt(range(line, line + length)))

    # The next version

    def spliced(self, splices: Sequence[Splice]) -> list[str]:
        """The lines, with the text of each splice in place of its own."""
        old = list(self.lines)
        lacks_last_end = bool(old) and not old[-1].endswith(("\r", "\n"))
        if lacks_last_end:
            old[-1] += self.newline(len(old))
        new: list[str] = []
        done = 1
        for splice in sorted(splices, key=lambda splice: (splice.lines.start, splice.lines.stop)):
            if splice.lines.start < done:
                raise self.overlap(splice.lines.start)
            new += old[done - 1 : splice.lines.start - 1]
            new += split_lines(splice.text)
            done = splice.lines.stop
            if len(old) in splice.lines and not splice.text:
                lacks_last_end = False  # the line that lacked it is gone
        new += old[done - 1 :]
        if lacks_last_end:
            new[-1] = new[-1].rstrip("\r\n")
        return new

    def overlap(self, line: int) -> RefusalError:
        """The error for two changes of the same code."""
        remedy = "lengthen `find`, so that it matches only one of them"
        return RefusalError("the matches overlap", remedy, line, self.excerpt([line]))

    def encode(self, lines: list[str]) -> bytes:
        """These lines in the file's encoding."""
        try:
            return "".join(lines).encode(self.encoding)
        except UnicodeEncodeError as error:
            character = error.object[error.start]
            message = f"the file's encoding, {self.encoding}, cannot hold {character!r}"
            remedy = f"write it as an escape, {character!a}, or leave it out"
            raise RefusalError(message, remedy) from None

    def reparsed(self, splices: Sequence[Splice], lines: list[str]) -> Source | None:
        """The version that has the spliced `lines`, for which only the changed ones are parsed.

        None if those are not statements of the block in which they stand.
        """
        span = self._covering([splice.span for splice in splices])
        start = min(splice.lines.start for splice in splices)
        stop = max(splice.lines.stop for splice in splices)
        if span.statements:
            start = min(start, self.first_line(span.statements[0]))
            stop = max(stop, self.last_line(span.statements[-1]) + 1)
        growth = len(lines) - len(self.lines)
        text = "".join(lines[start - 1 : stop - 1 + growth])
        statements = self._parse_in_block(text, span)
        if statements is None:
            return None

        shifts = dict(self._shifts)
        shift = start - _FIRST_LINE_IN_FRAME - self._shift(span.owner)
        shifts.update(dict.fromkeys(statements, shift))
        tree = self._with_statements(span, statements, growth, shifts)
        return Source(lines, self.encoding, tree, shifts)

    def _parse_in_block(self, text: str, span: Span) -> list[ast.stmt] | None:
        """The text's statements, or None unless they all belong to the block of the span."""
        if span.owner is self.tree:
            framed = nodes.try_parse(f"\npass\n{text}")
            return framed.body[1:] if framed else None
        indent = self.indent(self.first_line(span.block[0]))
        match nodes.try_parse(f"if 1:\n{indent}pass\n{text}"):
            case ast.Module(body=[ast.If(body=[_, *statements], orelse=[])]):
                return statements
        return None

    def _covering(self, spans: list[Span]) -> Span:
        """The smallest span that holds all of these, and that can be parsed on its own."""
        spans = [self._parsable(span) for span in spans]
        while len({(span.owner, span.field) for span in spans}) > 1:
            owners = (span.owner for span in spans)
            deepest = max(owners, key=lambda owner: len(self.ancestors(owner)))
            outer = self._parsable(self.span(deepest))
            spans = [outer, *(span for span in spans if span.owner is not deepest)]
        start = min(span.start for span in spans)
        return spans[0]._replace(start=start, stop=max(span.stop for span in spans))

    def _parsable(self, span: Span) -> Span:
        """The span, widened until it parses on its own: an `elif` or a one-line suite does not."""
        while span.owner is not self.tree:
            first = span.block[0]
            if isinstance(first, ast.stmt) and self.opens_line(first) and not self.is_elif(first):
                break
            span = self.span(span.owner)
        return self.whole_lines(span) if span.statements else span

    def _with_statements(
        self, span: Span, new: list[Any], growth: int, shifts: dict[ast.AST, int]
    ) -> ast.Module:
        """A tree with `new` in place of the span. It adds `growth` to `shifts` for what follows."""
        while True:
            owner = copy(span.owner)
            setattr(owner, span.field, span.block[: span.start] + new + span.block[span.stop :])
            clauses = nodes.inner_clauses(span.owner)
            following = clauses.index(span.block[0]) + span.stop if span.block else 0
            for clause in clauses[following:]:
                shifts[clause] = shifts.get(clause, 0) + growth
            for clause in span.statements:
                shifts.pop(clause, None)
            if isinstance(owner, ast.Module):
                return owner
            shifts[owner] = shifts.get(span.owner, 0)
            new = [owner]
            span = self.span(span.owner)


def _first_node(clause: ast.AST) -> Any:
    """The node that has a clause's position: a `case` has none of its own."""
    return clause.pattern if isinstance(clause, ast.match_case) else clause


def split_lines(text: str) -> list[str]:
    """The lines with their ends, which are LF, CRLF and CR alone, as for Python."""
    return io.StringIO(text, newline="").readlines()


def load(data: bytes) -> Source:
    """Decodes and parses a whole file."""
    if fault := size_fault(data):
        raise RefusalError(f"the file {fault}", "use a diff or an overlay")
    if b"\0" in data:
        raise RefusalError("the file holds a null byte", _RESTORE)
    text, encoding = _decode(data)
    try:
        tree = nodes.parse(text)
    except (SyntaxError, ValueError) as error:
        from vllm_patchkit.edits.rewrite.newer_syntax import explain

        raise explain(nodes.with_lf(text), error, _RESTORE) from None
    return Source(split_lines(text), encoding, tree, {})


# For callers without a `Rewriter`, which ask many things about the same few files.
load_cached = lru_cache(maxsize=4)(load)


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
    head = re.sub(rb"[\x80-\xff]", b"?", data[len(mark) : 4096])
    head = mark + b"\n".join(head.splitlines())
    encoding, _ = tokenize.detect_encoding(io.BytesIO(head).readline)
    return encoding

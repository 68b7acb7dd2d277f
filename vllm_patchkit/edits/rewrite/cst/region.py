"""A few whole lines of a file, as libcst's nodes.

libcst parses only whole modules, so the lines are put in a frame that gives them their indentation
and whatever else they lack, such as the body of a header. The frame is not printed.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

import libcst as cst

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.compiling import has_more_pieces
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import Source, Span
from vllm_patchkit.edits.rewrite.cst import pairing, statements, trees
from vllm_patchkit.edits.rewrite.splices import Splice

DEEPEST_REGION = 150  # libcst's parser overflows the C stack on far deeper code
MOST_PIECES = 100_000

_BRANCH_WORDS = {"orelse": "else", "finalbody": "finally"}


class Extent(NamedTuple):
    """The lines of a region, and what they hold.

    Without `clause`, they hold the statements of `span`. With it, they hold the header that opens
    the block `field` of that clause, and the block too if it stands on the header's line.
    """

    lines: range
    span: Span
    clause: Any = None
    field: str = ""


def extent_of_statements(source: Source, span: Span) -> Extent:
    """The smallest extent that holds these statements."""
    if not source.opens_line(span.block[0]):
        return _extent_of_header(source, span.owner, span.field)
    span = source.whole_lines(span)
    first = source.first_line(span.statements[0])
    return Extent(range(first, source.last_line(span.statements[-1]) + 1), span)


def extent_of_clause(source: Source, clause: Any) -> Extent:
    """The smallest extent that holds a clause's header."""
    if isinstance(clause, ast.Match):
        return _extent_of_header(source, clause, "cases")
    if nodes.inner_clauses(clause):
        return _extent_of_header(source, clause, "body")
    return extent_of_statements(source, source.span(clause))


def _extent_of_header(source: Source, clause: Any, field: str) -> Extent:
    block = getattr(clause, field)
    stop = source.first_line(block[0])
    if field in _BRANCH_WORDS:
        start = source.line_starting(_BRANCH_WORDS[field], stop)
    else:
        start = source.first_line(clause)
    if field != "cases" and not source.opens_line(block[0]):
        stop = source.last_line(block[-1]) + 1
    return Extent(range(start, stop), source.span(clause), clause, field)


class Region:
    """The nodes of an extent, and the changes that are to be made to them."""

    def __init__(self, source: Source, extent: Extent) -> None:
        self._source = source
        self._extent = extent
        if extent.clause is None:
            self.indent = source.indent(source.first_line(extent.span.statements[0]))
        else:
            self.indent = source.indent(extent.lines.start)
        self.newline = source.newline(extent.lines.start)
        self._changes: dict[Any, list[Callable[[Any, Any], Any]]] = {}

        self._module = self._parse()
        self.indents = trees.Indents(self._module)
        self._locate()

    # Parsing

    def _frame(self) -> tuple[list[str], list[str]]:
        """The lines to put above and below the extent's own, whose block starts with a `pass`."""
        indent = self.indent
        _, span, clause, field = self._extent
        above = [f"{indent}pass"]
        below = []
        if isinstance(clause, ast.match_case):
            above = ["match 0:"]
        elif indent:
            above.insert(0, "if 1:")
        if isinstance(clause, ast.ExceptHandler) or field == "finalbody":
            above.append(f"{indent}try: pass")
        elif field == "orelse" or self._source.is_elif(span.statements[0]):
            above.append(f"{indent}if 1: pass")

        if clause is not None and not self._has_own_block():
            body = "case _: pass" if field == "cases" else "pass"
            below.append(self._source.indent(self._extent.lines.stop) + body)
        if field == "body" and isinstance(clause, ast.Try | ast.TryStar):
            below.append(f"{indent}finally: pass")
        return above, [*below, "pass", "pass"]

    def _has_own_block(self) -> bool:
        """Whether the lines of a header hold the block that it opens."""
        lines, _, clause, field = self._extent
        return self._source.first_line(getattr(clause, field)[0]) in lines

    def _parse(self) -> cst.Module:
        source = self._source
        lines = self._extent.lines
        text = "".join(source.lines[lines.start - 1 : lines.stop - 1])
        if not text.endswith(("\r", "\n")):
            text += self.newline
        # libcst drops a form feed before a statement.
        code = text.lstrip(" \t\f")
        self._form_feed = text[: text.rfind("\f", 0, len(text) - len(code)) + 1]
        text = text.removeprefix(self._form_feed)
        self._require_within_limits(text)

        above, below = self._frame()
        self._above = "".join(line + self.newline for line in above)
        self._below = self.newline.join(below)
        framed = self._above + text + self._below
        try:
            module = pairing.parse(framed)
        except pairing.UNREADABLE:
            raise self.refusal("libcst cannot read this code") from None
        if module.code != framed:
            raise self.refusal("libcst would not keep the layout of this code")
        return module

    def _require_within_limits(self, text: str) -> None:
        if has_more_pieces(text, MOST_PIECES):
            limit = f"{MOST_PIECES:,} words, signs and line ends"
            raise self.refusal(f"the statements to edit have more than the limit of {limit}")
        _, span, clause, field = self._extent
        roots = span.statements
        if clause is not None:
            roots = [n for n in ast.iter_child_nodes(clause) if not isinstance(n, nodes.Clause)]
            if self._has_own_block():
                roots += getattr(clause, field)
        if _nesting(roots) > DEEPEST_REGION:
            limit = f"{DEEPEST_REGION} levels"
            raise self.refusal(f"this code is nested deeper than the limit of {limit}")

    def _locate(self) -> None:
        """Pairs the nodes, and finds `block`, libcst's block that holds the extent's statements."""
        _, span, clause, field = self._extent
        frame: Any = self._module.body[0]
        if isinstance(clause, ast.match_case):
            own = list(frame.cases)
        else:
            self.block: Any = frame.body if self.indent else self._module
            own = statements.flattened(self.block)[1:]
        if isinstance(clause, ast.ExceptHandler):
            own = list(own[0].handlers)
        elif field in _BRANCH_WORDS:
            own = [getattr(own[0], field)]
        elif self._source.is_elif(span.statements[0]):
            own = [own[0].orelse]

        if clause is None:
            self._offset = 1 - span.start
            self._cst_nodes = pairing.pair(span.statements, own)
            return
        self._offset = 0
        self.block = getattr(own[0], "body", None)
        if field in _BRANCH_WORDS:
            self._cst_nodes = pairing.pair(getattr(clause, field), list(self.block.body))
        else:
            header = _without_other_blocks(clause, keep=field if self._has_own_block() else "")
            self._cst_nodes = pairing.pair([header], own)
            self._cst_nodes[clause] = own[0]

    def refusal(self, message: str) -> RefusalError:
        """The error for lines that cannot be edited through libcst."""
        lines = self._extent.lines
        return RefusalError(message, "use a diff", lines.start, self._source.excerpt(lines[:5]))

    # Reading and changing

    def cst_node(self, node: ast.AST) -> Any:
        """libcst's node for one of `ast`'s."""
        if node not in self._cst_nodes:
            raise self.refusal("libcst has no node for the code to edit")
        return self._cst_nodes[node]

    def index(self, index: int) -> int:
        """Where the statement with this index in the file's block stands in `block`."""
        return index + self._offset

    def change(self, node: Any, change: Callable[[Any, Any], Any]) -> None:
        """Notes that `change(original, updated)` replaces a node, after the changes within it."""
        self._changes.setdefault(node, []).append(change)

    def splice(self) -> Splice | None:
        """The changed lines as libcst prints them, or None if the region was only read."""
        if not self._changes:
            return None

        def apply(original: Any, updated: Any) -> Any:
            for change in self._changes.get(original, ()):
                updated = change(original, updated)
            return updated

        code = trees.code_with_needed_parentheses(trees.rebuild(self._module, apply))
        if not (code.startswith(self._above) and code.endswith(self._below)):
            raise self.refusal("libcst would not keep the layout of this code")
        text = self._form_feed + code[len(self._above) : -len(self._below)]
        return Splice(self._extent.lines, text)


class Regions:
    """The regions of one source that an edit has read or changed. Each is parsed once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._regions: dict[tuple[range, str], Region] = {}

    def of_extent(self, extent: Extent) -> Region:
        """The nodes of these lines."""
        key = extent.lines, extent.field  # `if a: b` is one line, as a header and as a statement
        if key not in self._regions:
            self._regions[key] = Region(self.source, extent)
        return self._regions[key]

    def of_clause(self, clause: ast.AST) -> Region:
        """The nodes of the lines that have a clause's header."""
        return self.of_extent(extent_of_clause(self.source, clause))

    def splices(self) -> list[Splice]:
        """The new lines of those that were changed."""
        return [splice for each in self._regions.values() if (splice := each.splice())]


def _without_other_blocks(clause: ast.AST, keep: str) -> ast.AST:
    """A copy of the clause that holds no clauses, but for those of the field `keep`."""
    header = type(clause).__new__(type(clause))
    for name, value in ast.iter_fields(clause):
        is_block = isinstance(value, list) and value and isinstance(value[0], nodes.Clause)
        setattr(header, name, [] if is_block and name != keep else value)
    return header


def _nesting(roots: list[Any]) -> int:
    """How deep libcst's tree of these nodes is. It nests some of what `ast` keeps in a list."""
    deepest = 0
    pending = [(root, 1) for root in roots]
    for node, level in pending:
        if isinstance(node, ast.BoolOp):
            level += len(node.values)
        level += len(getattr(node, "generators", ()))
        deepest = max(deepest, level)
        pending += [(child, level + 1) for child in ast.iter_child_nodes(node)]
    return deepest


def printed(lines: list[statements.Line], indent: str, newline: str) -> str:
    """The text of new lines, in a block with that indent."""
    body: list[Any] = [statements.pass_line(), *lines]
    frame_lines = 1
    if indent:
        body = [cst.If(cst.Integer("1"), cst.IndentedBlock(body, indent=indent))]
        frame_lines = 2
    code = trees.code_with_needed_parentheses(cst.Module(body, default_newline=newline))
    return code.split(newline, frame_lines)[-1]

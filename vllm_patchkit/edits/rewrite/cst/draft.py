"""The draft of one edit: an action changes libcst's nodes here, and gets the new lines back."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.refusal import would_not_compile
from vllm_patchkit.edits.python.source import Source, Span
from vllm_patchkit.edits.rewrite.cst import brackets, converting, region, statements, trees
from vllm_patchkit.edits.rewrite.cst.reading import CaptureReader
from vllm_patchkit.edits.rewrite.cst.region import Region, Regions
from vllm_patchkit.edits.rewrite.cst.statements import Line
from vllm_patchkit.edits.rewrite.cst.template import Filler, template_of
from vllm_patchkit.edits.rewrite.matching import Match
from vllm_patchkit.edits.rewrite.pattern import Pattern
from vllm_patchkit.edits.rewrite.splices import Splice, overlap

_NO_MATCH = Match([], {}, None)


def splices_of(source: Source, edit: Callable[[Draft], None]) -> list[Splice]:
    """The new lines that come of calling `edit` with a draft of the source."""
    draft = Draft(source)
    try:
        edit(draft)
        return draft.splices()
    except cst.CSTValidationError as error:
        raise would_not_compile(error) from None


class Draft:
    """The changes of one edit. Only the lines that are read or changed are parsed.

    `unit` is one level of indentation.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.unit = source.indent_unit or "    "
        self._regions = Regions(source)
        self._whole_lines: list[Splice] = []
        self._commented: set[ast.stmt] = set()
        self._block_changes: list[tuple[Span, Region, Callable[[Any], Any]]] = []

    def splices(self) -> list[Splice]:
        """The new lines, as libcst prints them."""
        # From the end of a block to its start, so that the indices hold.
        self._block_changes.sort(key=lambda change: (change[0].start, change[0].stop), reverse=True)
        limits: dict[Region, int] = {}
        for span, within, change in self._block_changes:
            if span.stop > limits.get(within, span.stop):
                raise overlap(self.source, self.source.line(span.block[span.start]))
            limits[within] = span.start
            within.change(within.block, _of_the_updated(change))
        return self._whole_lines + self._regions.splices()

    # New code

    def code(
        self, pattern: Pattern, line: int, match: Match = _NO_MATCH, quoted: Sequence[str] = ()
    ) -> Filler:
        """A patch's code for that line of the file, with the captures of a match.

        `quoted` are the comments that the patch itself writes, and so keeps, changes or drops.
        """
        template = template_of(pattern, self.source.newline(line), self.source.indent_unit)
        reader = CaptureReader(self._regions, match, quoted)
        return Filler(template, match.captures, reader, self.unit)

    def indent_of(self, statement: ast.stmt) -> str:
        """The indent that the statement has, or would have on a line of its own."""
        source = self.source
        span = source.span(statement)
        if source.opens_line(span.block[0]):
            return source.indent(source.first_line(span.block[0]))
        return source.indent(source.first_line(span.owner)) + self.unit

    # Expressions

    def change(self, clause: ast.AST, node: ast.AST, change: Callable[[Any, Region], Any]) -> None:
        """Puts `change(cst_node, region)` in place of a node of a clause's header."""
        within = self._regions.of_clause(clause)
        within.change(within.cst_node(node), lambda _, updated: change(updated, within))

    def replace_expression(self, clause: ast.AST, old: ast.expr, new: Any) -> None:
        """Puts an expression in place of another. The parentheses around the old one stay."""
        within = self._regions.of_clause(clause)
        cst_node = within.cst_node(old)
        if isinstance(new, cst.Slice) and not _is_an_index(clause, old):
            message = f"a capture holds {converting.shown(new)}, which is not a value"
            raise self.source.refusal(clause, message, "write that slice out in `find`", old)
        if brackets.borrows_parentheses(cst_node):
            call = within.cst_node(_call_of(clause, old))
            new = trees.shifted(new, "", within.indents.of(call.whitespace_before_args))
            if not isinstance(new, cst.GeneratorExp):
                new = trees.guarded(new)
            argument = trees.movable(new, "", within.indent)
            within.change(call, lambda _, updated: brackets.with_only_argument(updated, argument))
        else:
            new = trees.shifted(new, "", within.indents.within(cst_node))
            new = trees.in_place_of(cst_node, trees.guarded(trees.movable(new, "", within.indent)))

        def change(original: Any, updated: Any) -> Any:
            if updated is not original:
                raise overlap(self.source, old.lineno)
            return new

        within.change(cst_node, change)

    # Statements

    def insert(
        self,
        statement: ast.stmt,
        new: list[Line],
        *,
        after: bool,
        blank_above: int = 0,
        blank_below: int = 0,
    ) -> None:
        """Puts code after a statement, or before it and the comments above it."""
        source = self.source
        self._refuse_elif(statement)
        span = source.span(statement)
        index = span.stop if after else span.start
        gap = span._replace(start=index, stop=index)
        indent = self.indent_of(statement)
        new = [trees.movable(line, "", indent) for line in new]
        if after and new:  # the last new line ends as the statement's own does
            new[-1] = statements.ending_as(new[-1], cst.TrailingWhitespace())
        padded = [*_blank_lines(blank_above), *new, *_blank_lines(blank_below)]

        if after and source.closes_line(statement) and source.opens_line(span.block[0]):
            last = source.last_line(statement)
            self._put_lines(range(last + 1, last + 1), padded, indent, source.newline(last))
        elif not after and source.opens_line(statement):
            line = source.first_line(statement)
            if statement is source.tree.body[0]:
                top = line  # a file's first comments stay first
            else:
                top = source.top_of_comments(statement)
            self._put_lines(range(top, top), padded, indent, source.newline(line))
        else:
            if after and not statements.fits_in_a_line(new):
                new = padded
            within = self._regions.of_extent(region.extent_of_statements(source, span))
            position = within.index(span.start)

            def change(block: Any) -> Any:
                return statements.inserted(block, position, new, self.unit, after=after)

            self._block_changes.append((gap, within, change))

    def insert_at_end(self, new: list[Line], blank_above: int = 0) -> None:
        """Puts code at the very end of the file, below any comments."""
        source = self.source
        end = len(source.lines) + 1
        lines = [*_blank_lines(blank_above), *(trees.movable(line, "", "") for line in new)]
        self._put_lines(range(end, end), lines, "", source.newline(end))

    def replace(self, old: Sequence[ast.stmt], new: list[Line], *, keep_comment: bool) -> None:
        """Puts code in place of a run of statements. The comment beside the last may go too."""
        span = self.source.span(old[0], len(old))
        within = self._regions.of_extent(region.extent_of_statements(self.source, span))
        new = [trees.movable(line, "", self.indent_of(old[0])) for line in new]
        if not keep_comment:
            self._remove_comment(within, old[-1])
        if self.source.is_elif(old[0]):
            if len(new) != 1 or not isinstance(new[0], cst.If):
                self._refuse_elif(old[0])
            within.change(
                within.cst_node(old[0]),
                lambda _, branch: statements.ending_as(new[0], statements.line_end(branch)),
            )
            return
        start = within.index(span.start)

        def change(block: Any) -> Any:
            return statements.replaced(block, start, start + len(old), new, self.unit)

        self._block_changes.append((span, within, change))

    def delete(self, old: Sequence[ast.stmt]) -> None:
        """Takes statements out. A block that would be empty keeps a `pass`."""
        source = self.source
        gone = set(old)
        for statement in dict.fromkeys(old):
            self._refuse_elif(statement)
            span = source.span(statement)
            is_emptied = span.owner is not source.tree and gone.issuperset(span.block)
            if is_emptied and span.start == 0:
                self.replace([statement], [statements.pass_line()], keep_comment=True)
            elif source.opens_line(statement) and source.closes_line(statement):
                lines = range(source.first_line(statement), source.last_line(statement) + 1)
                self._whole_lines.append(Splice(lines, ""))
            else:
                self.replace([statement], [], keep_comment=True)

    def _refuse_elif(self, statement: ast.stmt) -> None:
        if self.source.is_elif(statement):
            message = "the match is an `elif`, where no other statement can stand"
            remedy = "match the first `if`, or a statement in a branch"
            raise self.source.refusal(statement, message, remedy)

    # Comments and blank lines

    def replace_margin(self, statement: ast.stmt, lines: range, blank_lines: int) -> None:
        """Puts blank lines in place of comment lines or blank lines next to a statement."""
        if lines or blank_lines:
            newline = self.source.newline(self.source.line(statement))
            self._put_lines(lines, _blank_lines(blank_lines), "", newline)

    def comment_above(self, statement: ast.stmt, comments: list[str]) -> None:
        """Puts comment lines directly above a statement that starts its line, once."""
        if statement in self._commented:
            return
        self._commented.add(statement)
        source = self.source
        line = source.first_line(statement)
        new = [cst.EmptyLine(comment=cst.Comment(comment)) for comment in comments]
        self._put_lines(range(line, line), new, source.indent(line), source.newline(line))

    def remove_comment(self, statement: ast.stmt) -> None:
        """Takes out the comment beside a statement's last line."""
        last = nodes.all_clauses(statement)[-1]
        self._remove_comment(self._regions.of_clause(last), last)

    def _remove_comment(self, within: Region, statement: ast.AST) -> None:
        cst_node = within.cst_node(statement)
        for node in trees.walk(within.block):
            is_line = isinstance(node, cst.SimpleStatementLine | cst.SimpleStatementSuite)
            if is_line and cst_node in node.body:
                cst_node = node
        end = statements.line_end(cst_node)
        within.change(end, lambda _, old: cst.TrailingWhitespace(newline=old.newline))

    def _put_lines(self, old: range, new: list[Line], indent: str, newline: str) -> None:
        self._whole_lines.append(Splice(old, region.printed(new, indent, newline)))


def _call_of(clause: ast.AST, argument: ast.expr) -> ast.Call:
    """The call in a clause's header that has this positional argument."""
    calls = (node for node in nodes.header_nodes(clause) if isinstance(node, ast.Call))
    return next(call for call in calls if argument in call.args)


def _is_an_index(clause: ast.AST, node: ast.expr) -> bool:
    """Whether the node stands directly in the brackets of a subscript, as a slice may."""
    for each in nodes.header_nodes(clause):
        if not isinstance(each, ast.Subscript):
            continue
        if node is each.slice or node in getattr(each.slice, "elts", ()):
            return True
    return False


def _blank_lines(count: int) -> list[Line]:
    return [cst.EmptyLine(indent=False) for _ in range(count)]


def _of_the_updated(change: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """A change of one node in the form that `Region.change` takes."""
    return lambda _, updated: change(updated)

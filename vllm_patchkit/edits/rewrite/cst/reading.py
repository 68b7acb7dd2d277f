"""Copies captured code out of the file, as libcst's nodes, with its layout and comments."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import libcst as cst

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.rewrite.cst import brackets, region, statements, trees
from vllm_patchkit.edits.rewrite.cst.brackets import Layout
from vllm_patchkit.edits.rewrite.cst.region import Region, Regions
from vllm_patchkit.edits.rewrite.cst.statements import Line
from vllm_patchkit.edits.rewrite.matching import Capture, Match


class Run(NamedTuple):
    """Captured entries, within the whole `layout` that they were taken from.

    `opening_indent` is that of the line with the opening bracket, and `first_indent` that of the
    line with the first captured entry. `above` is the whitespace with the comment lines above that
    entry, where it is not the first of its list.
    """

    layout: Layout
    start: int
    stop: int
    opening_indent: str
    first_indent: str
    above: Any


class CaptureReader:
    """Reads the captures of one match. `quoted` are the comments that the patch itself writes."""

    def __init__(self, regions: Regions, match: Match, quoted: Sequence[str]) -> None:
        self._regions = regions
        self._match = match
        self._quoted = quoted

    @cached_property
    def _clauses(self) -> dict[ast.AST, Any]:
        """For each node of the match, the clause whose header has it."""
        if isinstance(self._match.nodes[0], ast.expr):
            return dict.fromkeys(nodes.descendants(self._match.nodes), self._match.clause)
        clauses = [clause for root in self._match.nodes for clause in nodes.all_clauses(root)]
        return {node: clause for clause in clauses for node in nodes.header_nodes(clause)}

    def _copied(self, node: Any, within: Region) -> Any:
        """A copy of a node of the region, as if the region started at column 0."""
        copy = trees.with_line_ends(node, within.newline)
        return trees.movable(copy, within.indent, "")

    def refusal(self, item: Any, message: str, remedy: str) -> RefusalError:
        """An error that shows a captured item."""
        if not hasattr(item, "lineno"):
            return self._regions.source.refusal(self._match.clause, message, remedy)
        return self._regions.source.refusal(self._clauses[item], message, remedy, item)

    def node(self, capture: Capture, item: Any, indent: str) -> Any:
        """One captured item, to start on a line with that indent."""
        if isinstance(item, str):
            return _dotted_name(item)
        if isinstance(item, ast.Expr):
            item = item.value
        elif isinstance(item, ast.stmt):
            return self.lines(capture, with_comments=False)[0]
        if isinstance(item, nodes.Pair):
            within = self._regions.of_clause(self._clauses[_owner(capture)])
            cst_node = brackets.listed(within.cst_node(_owner(capture)))[
                capture.siblings.index(item)
            ]
        else:
            within = self._regions.of_clause(self._clauses[item])
            cst_node = within.cst_node(item)
        if brackets.borrows_parentheses(cst_node):
            call = within.cst_node(_owner(capture))
            node = self._copied(brackets.generator_of(call), within)
            return trees.shifted(node, within.indents.of(call.whitespace_before_args), indent)
        node = self._copied(trees.bare(cst_node), within)
        if isinstance(item, ast.Tuple) and isinstance(node, cst.StarredElement):
            node = brackets.as_one([node.with_changes(comma=cst.Comma())])  # that of `t[*a]`
        return trees.shifted(node, within.indents.within(cst_node), indent)

    def lines(self, capture: Capture, *, with_comments: bool) -> list[Line]:
        """Captured statements."""
        source = self._regions.source
        first = capture.items[0]
        span = source.span(first, len(capture.items))
        extent = region.extent_of_statements(source, span)
        if source.is_elif(first):
            within = self._regions.of_extent(extent)
            return [self._copied(within.cst_node(first), within)]
        if with_comments and source.opens_line(first):
            top = source.top_of_comments(first)
            extent = extent._replace(lines=range(top, extent.lines.stop))
        within = self._regions.of_extent(extent)
        lines = statements.extracted(
            within.block, within.index(span.start), within.index(span.stop)
        )
        lines = [self._copied(line, within) for line in lines]
        if not with_comments:
            lines[-1] = statements.without_comment(lines[-1])
        return lines

    def run(self, capture: Capture) -> Run | None:
        """Captured entries with their layout, if that is worth keeping."""
        owner = capture.owner
        if owner is None:
            return None
        has_layout = capture.field in ("elts", "slice") and not isinstance(owner, ast.Lambda)
        if not has_layout and not isinstance(owner, ast.Import | ast.ImportFrom | ast.Delete):
            return None
        within = self._regions.of_clause(self._clauses[owner])
        container = within.cst_node(owner)
        if not brackets.is_list(container):
            return None
        if isinstance(container, cst.Tuple) and not container.lpar:
            for node in nodes.header_nodes(self._clauses[owner]):
                if isinstance(node, ast.Subscript) and node.slice is owner:
                    container = within.cst_node(node)  # its brackets hold the tuple's line ends
        layout = brackets.read(container)
        first_indent = within.indents.of(layout.entries[capture.start].node)
        opening = layout.lead if layout.starts_line(0) else layout.entries[0].node
        opening_indent = within.indents.of(opening)
        copied = brackets.read(self._copied(container, within))
        above = self._unquoted_comments(copied.space_before(capture.start))
        return Run(copied, capture.start, capture.stop, opening_indent, first_indent, above)

    def _unquoted_comments(self, space: Any) -> Any:
        """The comment lines of the whitespace, or none of them if the patch quotes one."""
        lines = brackets.comment_lines(space)
        for node in trees.walk(lines):
            if isinstance(node, cst.Comment) and node.value in self._quoted:
                return trees.NO_SPACE
        return lines


def _owner(capture: Capture) -> ast.AST:
    assert capture.owner is not None
    return capture.owner


def _dotted_name(name: str) -> Any:
    first, *others = name.split(".")
    node: Any = cst.Name(first)
    for other in others:
        node = cst.Attribute(node, cst.Name(other))
    return node

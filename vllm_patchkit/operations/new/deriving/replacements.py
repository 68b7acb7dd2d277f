"""Candidates that replace an expression or statements, or delete statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_patchkit.model.patches import Action, Rewrite
from vllm_patchkit.operations.new.deriving import quoting
from vllm_patchkit.operations.new.deriving.change import Change, Site
from vllm_patchkit.operations.new.deriving.outline import Detail, Outline

_TELLING = 16  # Characters from which a string says what it is.
_ENCLOSING_EXPRESSIONS = 3


def of_expressions(change: Change, parts: list[tuple[ast.AST, ast.AST]]) -> Iterator[Rewrite]:
    telling = [(old, new) for old, new in parts if _is_telling(old) and isinstance(new, ast.expr)]
    for old, new in telling[:_ENCLOSING_EXPRESSIONS]:
        for detail in (Detail.LEAST, Detail.NEIGHBOURS, Detail.ALL):
            outline = Outline(change.old, change.new, detail).node(old, new)
            find = quoting.of_node(change.old, old, outline.old_holes)
            code = quoting.of_node(change.new, new, outline.new_holes)
            yield change.rewrite(old, Action.REPLACE, code, find)


def _is_telling(node: ast.AST) -> bool:
    """A bare name, number or literal may be unique today, and mean something else tomorrow."""
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and len(node.value) >= _TELLING
    if isinstance(node, ast.UnaryOp):
        return _is_telling(node.operand)
    vague = ast.Name | ast.Attribute | ast.List | ast.Tuple | ast.Set | ast.Dict | ast.Slice
    return isinstance(node, ast.expr) and not isinstance(node, vague)


def of_statements(change: Change, site: Site) -> Iterator[Rewrite]:
    old, new, first = change.old, change.new, site.removed[0]
    top, bottom = _lines_of(change, site)
    indent = old.indent(old.start(first))
    for detail in Detail:
        outline = Outline(old, new, detail).statements(site.removed, site.added)
        top = min([top, *(old.line_start(hole.start) for hole in outline.old_holes)])
        find = quoting.of_lines(old, top, bottom, indent, outline.old_holes)
        code = quoting.of_lines(new, top, bottom + change.growth, indent, outline.new_holes)
        yield change.rewrite(first, Action.REPLACE, *_without_common_remark(code, find))


def _lines_of(change: Change, site: Site) -> tuple[int, int]:
    """In the old file: the statements' lines, and the changed comments and blank lines around."""
    old, new = change.old, change.new
    tops = old.line_start(old.start(site.removed[0])), new.line_start(new.start(site.added[0]))
    old_end, new_end = old.end(site.removed[-1]), new.end(site.added[-1])
    bottoms = old.next_line(old_end), new.next_line(new_end) - change.growth
    return min(change.prefix, *tops), max(len(old.text) - change.suffix, *bottoms)


def _without_common_remark(code: str, find: str) -> tuple[str, str]:
    """A comment after the match stays by itself."""
    was, now = (text.rpartition("\n")[2].partition("  #") for text in (find, code))
    remark = "".join(was[1:])
    if was[2] == now[2] and was[0].strip() and now[0].strip() and not set(remark) & set("'\""):
        return code.removesuffix(remark), find.removesuffix(remark)
    return code, find


def deletions(change: Change, site: Site) -> Iterator[Rewrite]:
    """What goes is written out, so that a later version of it is not deleted unseen."""
    old, first = change.old, site.removed[0]
    start, end = old.start(first), old.next_line(old.end(site.removed[-1]))
    for top in (
        old.above_statement(first),
        old.line_start(start),
        end + change.growth,
        change.prefix,
    ):
        if 0 <= top <= min(start, change.prefix) and top - change.growth >= end:
            find = quoting.of_lines(old, top, top - change.growth, old.indent(start))
            yield change.rewrite(first, Action.REPLACE, "", find)

"""The action `replace`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from vllm_patchkit.edits.rewrite import brackets, lexical, margins, nodes, scope, statements
from vllm_patchkit.edits.rewrite.matching import Captures, Match, search
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name, single_name
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.edits.rewrite.standing import Survey, lines_of
from vllm_patchkit.edits.rewrite.template import Template, fitted
from vllm_patchkit.model.patches import Rewrite


class _Change(NamedTuple):
    """An expression of the source, that of `find` which matches it, and that which replaces it."""

    found: ast.expr
    old: ast.expr
    new: ast.expr


def is_of_statements(find: Pattern, code: Pattern) -> bool:
    return find.expression is None or code.expression is None


def holds(outer: Pattern, inner: Pattern) -> bool:
    """Whether `inner` matches within all code that `outer` matches."""
    if all(map(run_name, inner.statements)):
        return True
    return bool(search(inner, [outer.source.tree], as_statements=is_of_statements(outer, inner)))


def survey(edit: Rewrite, source: Source, neighbours: Sequence[Rewrite]) -> Survey:
    find, code = parse_pattern(edit.find or ""), parse_pattern(edit.code)
    scopes, whole = scope.require(source, edit.inside), is_of_statements(find, code)
    results = [] if holds(find, code) else search(code, scopes, as_statements=whole)
    results = list({result.nodes[-1]: result for result in results}.values())
    written = {node for result in results for node in _written_by_the_patch(result)}
    matches = search(find, scopes, as_statements=whole)
    anchors = [match for match in matches if not written.issuperset(_ends(match))]
    return Survey(lines_of(anchors), lines_of(results), lambda: _edit(source, edit, anchors))


def _ends(match: Match) -> tuple[ast.AST, ast.AST]:
    return match.nodes[0], match.nodes[-1]


def _written_by_the_patch(result: Match) -> set[ast.AST]:
    """A result's nodes, less its captures: `old(1)` is still open in `new(old(1))`."""
    captured = (item for capture in result.captures.values() for item in capture.items)
    return nodes.descendants(result.nodes) - nodes.descendants(captured)


def _edit(source: Source, edit: Rewrite, anchors: list[Match]) -> list[Splice]:
    find, code = parse_pattern(edit.find or ""), parse_pattern(edit.code)
    around = [splice for anchor in anchors for splice in _margins(source, edit, anchor)]
    if not code.statements:
        return around + statements.delete(source, [n for anchor in anchors for n in anchor.nodes])
    return around + [s for anchor in anchors for s in _replaced(source, find, code, anchor)]


def _margins(source: Source, edit: Rewrite, anchor: Match) -> list[Splice]:
    first = anchor.nodes[0]
    if not isinstance(first, ast.stmt) and not isinstance(source.parents[first], ast.Expr):
        return []
    return margins.exchanged(source, anchor.nodes, edit.find or "", edit.code)


def _replaced(source: Source, find: Pattern, code: Pattern, anchor: Match) -> list[Splice]:
    template = Template(source, source.start(anchor.nodes[0]), anchor.captures)
    commented = lexical.comments(code.text)
    if is_of_statements(find, code):
        changes = _changes(find.statements, code.statements, anchor.nodes, anchor.captures)
        if changes is None or commented or _is_rewrapped(find, code, changes):
            return statements.replace(source, anchor.nodes, lambda i: template.statements(code, i))
    else:
        changes = _changes(find.expression, code.expression, anchor.nodes[0], anchor.captures)
        if changes is None or commented or _is_rewrapped(find, code, changes):
            assert find.expression and code.expression
            changes = [_Change(anchor.nodes[0], find.expression, code.expression)]
    splices = [_expression(source, c.found, _text_of(code, c.new), template) for c in changes]
    return splices + _remarks(source, code, anchor)


def _text_of(code: Pattern, part: ast.expr) -> str:
    """Without the indent that the part has within the patch's code."""
    return lexical.shift(code.source.code(part), code.source.indent(code.source.start(part)), "")


def _is_rewrapped(find: Pattern, code: Pattern, changes: list[_Change]) -> bool:
    """Whether the patch itself breaks its lines anew, outside the expressions that differ."""
    was = find.spelt.count("\n") - sum(find.source.code(c.old).count("\n") for c in changes)
    now = code.spelt.count("\n") - sum(code.source.code(c.new).count("\n") for c in changes)
    return was != now


def _remarks(source: Source, code: Pattern, anchor: Match) -> list[Splice]:
    """Comments around a new expression go above its statement, where they cannot hide code."""
    if code.expression is None or not isinstance(anchor.nodes[0], ast.expr):
        return []
    start, end = code.source.start(code.expression), code.source.end(code.expression)
    remarks = lexical.comments(code.spelt[:start]) + lexical.comments(code.spelt[end:])
    at = source.start(source.statement_of(anchor.nodes[0]))
    if not remarks or not source.starts_line(at):
        return []
    return [Splice(at, at, "".join(r + source.newline(at) + source.indent(at) for r in remarks))]


def _changes(old: Any, new: Any, found: Any, captures: Captures) -> list[_Change] | None:
    """The smallest expressions that differ, so that the rest keeps its layout and comments."""
    if nodes.same(old, new):
        return []
    parts = _aligned(old, new, found, captures)
    inner = [_changes(was, now, seen, captures) for was, now, seen in parts or ()]
    if parts and None not in inner:
        return [change for changes in inner for change in changes or ()]
    return [_Change(found, old, new)] if all(map(_stands_alone, (old, new, found))) else None


def _stands_alone(node: object) -> bool:
    if isinstance(node, ast.Tuple) and any(isinstance(item, ast.Slice) for item in node.elts):
        return False
    is_partial = isinstance(node, ast.Starred | ast.Slice) or run_name(node)
    return isinstance(node, ast.expr) and not is_partial


def _aligned(old: Any, new: Any, found: Any, captures: Captures) -> list[tuple[Any, ...]] | None:
    """The children of the three side by side, if they have the same outline."""
    if isinstance(old, list) and isinstance(new, list):
        if list(map(run_name, old)) != list(map(run_name, new)):
            return None
        parts, at = [], 0
        for pair in zip(old, new, strict=True):
            name = run_name(pair[0])
            parts += [] if name else [(*pair, found[at])]
            at += len(captures[name].items) if name else 1
        return parts
    if not isinstance(old, ast.AST) or not type(old) is type(new) is type(found):
        return None
    if single_name(old) or run_name(old) or type(old).__name__ in ("JoinedStr", "TemplateStr"):
        return None
    return list(zip(*(nodes.fields(node).values() for node in (old, new, found)), strict=True))


def _expression(source: Source, old: ast.expr, spelt: str, template: Template) -> Splice:
    brackets.require_position(source, old)
    start, end = source.start(old), source.end(old)
    statement = source.statement_of(old)
    first, last = source.start(statement), source.end(statement)
    before = source.text[first:start]
    before = before.removeprefix("el") if source.is_elif(statement) else before
    after = source.text[end:last]
    if indent := source.indent(first):
        before = f"if 1:\n{indent}{before}"
    text = template.fragment(spelt, source.indent(start))
    if _is_word(before[-1:]) and _is_word(text[:1]) and not isinstance(old, ast.GeneratorExp):
        text = f" {text}"
    if _is_word(after[:1]) and _is_word(text[-1:]):
        text += " "
    return Splice(start, end, fitted(before, text, after))


def _is_word(character: str) -> bool:
    return character.isalnum() or character == "_"

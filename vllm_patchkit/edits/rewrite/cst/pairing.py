"""Parses text with libcst, and finds the node of libcst's that stands for each node of `ast`'s.

The two trees are walked side by side, so no position is needed: Python 3.11 has wrong ones within
f-strings. A node of a kind that is unknown here stays unpaired, and an edit of it is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import libcst as cst

from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.edits.rewrite.cst import brackets, statements, trees

# libcst's name for a field of `ast`'s, where they differ: for any node, or for one kind.
_RENAMED = {
    "operand": "expression",
    "comparators": "comparisons",
    "context_expr": "item",
    "optional_vars": "asname",
    "decorator_list": "decorators",
    "kwd_patterns": "kwds",
    "default_value": "default",
    "Await.value": "expression",
    "FormattedValue.value": "expression",
    "Interpolation.value": "expression",
}
# The nodes that `ast` has no counterpart of, each with the field that holds what it wraps.
_WRAPPERS: dict[type, str] = {
    cst.Annotation: "annotation",
    cst.AsName: "name",
    cst.AssignTarget: "target",
    cst.ComparisonTarget: "comparator",
    cst.CompIf: "test",
    cst.Decorator: "decorator",
    cst.Element: "value",
    cst.From: "item",
    cst.MatchKeywordElement: "pattern",
    cst.MatchOrElement: "pattern",
    cst.MatchSequenceElement: "value",
}


def parse(text: str) -> cst.Module:
    """libcst's tree of the text, in a form whose nodes can move to another module.

    Each block has its own indent, and a subscript holds one expression, as it does for `ast`.
    """
    module = cst.parse_module(text)

    def change(_: Any, node: Any) -> Any:
        if isinstance(node, cst.IndentedBlock | cst.Match) and node.indent is None:
            return node.with_changes(indent=module.default_indent)
        if isinstance(node, cst.Subscript):
            elements = [_as_element(element) for element in node.slice]
            whole = elements[0].value
            if len(elements) > 1 or elements[0].comma is not brackets.ABSENT:
                whole = cst.Tuple(elements, lpar=[], rpar=[])
            elif isinstance(elements[0], cst.StarredElement):
                whole = elements[0]
            return node.with_changes(slice=[cst.SubscriptElement(cst.Index(whole))])
        return node

    changed: cst.Module = trees.rebuild(module, change)
    return changed


def _as_element(element: Any) -> Any:
    inner = element.slice
    if isinstance(inner, cst.Slice):
        return cst.Element(element.slice, element.comma)
    if inner.star:
        space = inner.whitespace_after_star or trees.NO_SPACE
        return cst.StarredElement(inner.value, element.comma, whitespace_before_value=space)
    return cst.Element(inner.value, element.comma)


def pair(abstract: list[Any], concrete: list[Any]) -> dict[ast.AST, Any]:
    """For these nodes of `ast`'s and all within them, the node of libcst's."""
    paired = {}
    pending = list(zip(abstract, concrete, strict=False))
    for node, twin in pending:
        if not isinstance(node, ast.AST) or twin is None:
            continue
        if type(twin) in _WRAPPERS:
            twin = getattr(twin, _WRAPPERS[type(twin)])
        elif isinstance(twin, cst.Arg) and not isinstance(node, ast.keyword | ast.Starred):
            twin = twin.value
        paired[node] = twin
        pending += _children(node, twin)
    return paired


def _children(node: ast.AST, twin: Any) -> Iterator[tuple[Any, Any]]:
    """The children of the two nodes, side by side."""
    kind = type(node).__name__
    if kind in ("JoinedStr", "TemplateStr"):
        fields = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.Constant)]
        yield from zip(fields, _replacement_fields(twin), strict=False)
        return
    for name, value in nodes.fields(node).items():
        if not value or not isinstance(value, list | ast.AST):
            continue
        theirs = _field(node, name, twin)
        if isinstance(value, ast.AST):
            yield value, theirs
        elif isinstance(theirs, list | tuple):
            yield from zip(value, theirs, strict=False)


def _field(node: ast.AST, name: str, twin: Any) -> Any:
    """What `twin` has for the field `name` of `node`."""
    match node, name:
        case ast.Tuple(), "elts" if isinstance(twin, cst.StarredElement):
            return [twin]  # `t[*a]`
        case (_, "elts") | (ast.Delete(), "targets"):
            return brackets.listed(twin) if brackets.is_list(twin) else None
        case ast.Subscript(), "slice":
            return brackets.index_of(twin)
        case ast.BoolOp(values=values), "values":
            return _operands(twin, len(values))
        case _, "generators":
            return _generators(twin.for_in)
        case _, "type_params":
            return twin.type_parameters.params
        case _, "bound":
            return twin.param.bound
        case nodes.Pair(), "key" if isinstance(twin, cst.Param):
            return twin
        case nodes.Pair(), "value" if isinstance(twin, cst.Param):
            return twin.default
        case ast.MatchMapping(), "keys":
            return [element.key for element in twin.elements]
        case ast.MatchMapping(), "patterns":
            return [element.pattern for element in twin.elements]
    renamed = _RENAMED.get(f"{type(node).__name__}.{name}") or _RENAMED.get(name, name)
    theirs = getattr(twin, renamed, None)
    if isinstance(theirs, cst.Else | cst.Finally):
        theirs = theirs.body
    if isinstance(theirs, cst.BaseSuite):
        return statements.flattened(theirs)
    if isinstance(theirs, cst.If):
        return [theirs]  # an `elif`
    return theirs


def _operands(operation: Any, count: int) -> list[Any]:
    """The operands of `a and b and c`, which libcst nests to the left."""
    found = []
    for _ in range(count - 1):
        found.append(operation.right)
        operation = operation.left
    return [operation, *reversed(found)]


def _generators(first: Any) -> list[Any]:
    found = [first]
    while found[-1].inner_for_in:
        found.append(found[-1].inner_for_in)
    return found


def _replacement_fields(string: Any) -> list[Any]:
    """What stands in braces in a string, in strings that are written as one, or in a format."""
    parts = []
    while isinstance(string, cst.ConcatenatedString):
        parts += getattr(string.left, "parts", ())
        string = string.right
    parts += string if isinstance(string, list | tuple) else getattr(string, "parts", ())
    return [part for part in parts if hasattr(part, "expression")]

"""Parses text with libcst, and finds the node of libcst's that stands for each node of `ast`'s.

The two trees are walked side by side, so no position is needed: Python 3.11 has wrong ones within
f-strings. A node of a kind that is unknown here stays unpaired, and an edit of it is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.rewrite.cst import brackets, statements, trees

# What libcst raises for code that it cannot read. Versions that know t-strings raise a logic error
# for two that are written as one.
UNREADABLE = (
    cst.ParserSyntaxError,
    cst.CSTValidationError,
    getattr(cst, "CSTLogicError", cst.ParserSyntaxError),
)

# libcst's name for a field of `ast`'s, where they differ: for any node, or for one kind.
_RENAMED = {
    "operand": "expression",
    "comparators": "comparisons",
    "context_expr": "item",
    "optional_vars": "asname",
    "decorator_list": "decorators",
    "kwd_patterns": "kwds",
    "Await.value": "expression",
    "FormattedValue.value": "expression",
    "Interpolation.value": "expression",
}
# The fields that libcst keeps further down.
_ELSEWHERE: dict[str, Callable[[Any], Any]] = {
    "generators": lambda cst_node: _generators(cst_node.for_in),
    "type_params": lambda cst_node: cst_node.type_parameters.params,
    "bound": lambda cst_node: cst_node.param.bound,
    "default_value": lambda cst_node: (
        cst.StarredElement(cst_node.default) if cst_node.star else cst_node.default
    ),
    "Subscript.slice": brackets.index_of,
    "MatchMapping.keys": lambda cst_node: [element.key for element in cst_node.elements],
    "MatchMapping.patterns": lambda cst_node: [element.pattern for element in cst_node.elements],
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
            return _with_one_index(node)
        return node

    changed: cst.Module = trees.rebuild(module, change)
    return changed


def _with_one_index(subscript: cst.Subscript) -> cst.Subscript:
    """The subscript with a tuple in place of its list of indices. It prints the same."""
    *others, last = map(_as_element, subscript.slice)
    closing = subscript.rbracket
    if last.comma is not brackets.ABSENT and closing.whitespace_before.empty:
        # What follows the last comma is no part of the tuple.
        closing = closing.with_changes(whitespace_before=last.comma.whitespace_after)
        last = last.with_changes(comma=last.comma.with_changes(whitespace_after=trees.NO_SPACE))
    if not others and last.comma is brackets.ABSENT and isinstance(last, cst.StarredElement):
        whole = last
    else:
        whole = brackets.as_one([*others, last])
    return subscript.with_changes(slice=[cst.SubscriptElement(cst.Index(whole))], rbracket=closing)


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
    for node, cst_node in pending:
        if not isinstance(node, ast.AST) or cst_node is None:
            continue
        if type(cst_node) in _WRAPPERS:
            cst_node = getattr(cst_node, _WRAPPERS[type(cst_node)])
        elif isinstance(cst_node, cst.Arg) and not isinstance(node, ast.keyword | ast.Starred):
            cst_node = cst_node.value
        paired[node] = cst_node
        pending += _children(node, cst_node)
    return paired


def _children(node: ast.AST, cst_node: Any) -> Iterator[tuple[Any, Any]]:
    """The children of the two nodes, side by side."""
    if nodes.is_f_or_t_string(node):
        fields = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.Constant)]
        yield from zip(fields, _replacement_fields(cst_node), strict=False)
        return
    for name, value in nodes.fields(node).items():
        if not value or not isinstance(value, list | ast.AST):
            continue
        theirs = _field(node, name, cst_node)
        if isinstance(value, ast.AST):
            yield value, theirs
        elif isinstance(theirs, list | tuple):
            yield from zip(value, theirs, strict=False)


def _field(node: ast.AST, name: str, cst_node: Any) -> Any:
    """What `cst_node` has for the field `name` of `node`."""
    if name == "elts" or isinstance(node, ast.Delete):
        if isinstance(cst_node, cst.StarredElement):
            return [cst_node]  # the tuple in `t[*a]`
        return brackets.listed(cst_node) if brackets.is_list(cst_node) else None
    if isinstance(node, ast.BoolOp) and name == "values":
        return _operands(cst_node, len(node.values))
    if isinstance(node, nodes.Pair) and isinstance(cst_node, cst.Param):
        return cst_node if name == "key" else cst_node.default
    qualified = f"{type(node).__name__}.{name}"
    if fetch := _ELSEWHERE.get(qualified) or _ELSEWHERE.get(name):
        return fetch(cst_node)
    theirs = getattr(cst_node, _RENAMED.get(qualified) or _RENAMED.get(name, name), None)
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
    """The parts in braces of an f-string, of concatenated strings, or of a format spec."""
    parts: list[Any] = []
    while isinstance(string, cst.ConcatenatedString):
        parts += getattr(string.left, "parts", ())
        string = string.right
    if isinstance(string, list | tuple):
        parts += string
    else:
        parts += getattr(string, "parts", ())
    return [part for part in parts if hasattr(part, "expression")]

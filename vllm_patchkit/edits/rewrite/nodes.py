"""Syntax trees as patterns see them: in source order, and without what layout decides."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

_IGNORED = frozenset({"ctx", "kind", "type_comment", "type_ignores", "simple", "str"})
Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Pair(ast.AST):
    """A dict entry or a parameter, which `ast` spreads over parallel lists."""

    _fields = ("mark", "key", "value")

    def __init__(self, mark: str, key: ast.AST | None, value: ast.AST | None) -> None:
        self.mark, self.key, self.value = mark, key, value


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def try_parse(text: str) -> ast.Module | None:
    try:
        return parse(text)
    except (SyntaxError, ValueError):
        return None


def parameters(node: ast.arguments) -> list[Pair]:
    """The parameters as written, with `/` and `*`."""
    positional = node.posonlyargs + node.args
    defaults = [None] * (len(positional) - len(node.defaults)) + node.defaults
    listed = [Pair("", *pair) for pair in zip(positional, defaults, strict=True)]
    if node.posonlyargs:
        listed.insert(len(node.posonlyargs), Pair("/", None, None))
    if node.vararg or node.kwonlyargs:
        listed.append(Pair("*", node.vararg, None))
    listed += [Pair("", *pair) for pair in zip(node.kwonlyargs, node.kw_defaults, strict=True)]
    return [*listed, Pair("**", node.kwarg, None)] if node.kwarg else listed


def _in_order(*nodes: ast.expr | ast.keyword) -> list[ast.expr | ast.keyword]:
    return sorted(nodes, key=lambda node: (node.lineno, node.col_offset))


def fields(node: ast.AST) -> dict[str, Any]:
    """A node's content. Whatever stands between its brackets is the one list `elts`."""
    if isinstance(node, ast.Call):
        return {"func": node.func, "elts": _in_order(*node.args, *node.keywords)}
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {"elts": [Pair(":" if key else "**", key, value) for key, value in pairs]}
    names = (name for name in node._fields if name not in _IGNORED)
    found: dict[str, Any] = {name: getattr(node, name, None) for name in names}
    if isinstance(node, Function | ast.Lambda):
        found["elts"] = parameters(found.pop("args"))
    elif isinstance(node, ast.ClassDef):
        found["elts"] = _in_order(*found.pop("bases"), *found.pop("keywords"))
    return found


def shape(value: object) -> list[object]:
    """A flat form that is equal for equal code. 1, 1.0 and True all differ in it."""
    flat: list[object] = []
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, ast.AST):
            flat.append(type(item))
            pending += fields(item).values()
        elif isinstance(item, list):
            flat.append(len(item))
            pending += item
        else:
            flat.append((type(item), item))
    return flat


def same(left: object, right: object) -> bool:
    return shape(left) == shape(right)


def depth(node: ast.AST) -> int:
    levels, level = 0, [node]
    while level:
        levels, level = levels + 1, [child for n in level for child in ast.iter_child_nodes(n)]
    return levels


def descendants(roots: Iterable[object]) -> set[ast.AST]:
    return {node for root in roots if isinstance(root, ast.AST) for node in ast.walk(root)}


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements that `node` holds directly."""
    for name in ("body", "orelse", "finalbody"):
        block = getattr(node, name, None)
        if isinstance(block, list) and block:
            yield block


def all_blocks(scope: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements at any depth. No expression holds one, so none is visited."""
    pending = [scope]
    for node in pending:
        for block in blocks(node):
            yield block
            pending += block
        pending += [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]


def own_statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """The statements of a scope, under `if`, `try` and the like too, but not of inner scopes."""
    pending = list(ast.iter_child_nodes(scope))[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, Definition | ast.expr):
            pending += list(ast.iter_child_nodes(node))[::-1]

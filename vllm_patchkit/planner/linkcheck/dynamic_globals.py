"""Tells whether a module can give itself names that its source does not spell."""

from __future__ import annotations

import ast

from vllm_patchkit.planner.linkcheck.definitions import last_word


def is_globals(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "globals"


def adds_globals(tree: ast.Module) -> bool:
    """Whether `globals()` is used for more than reading, or setting a name that exists."""
    calls, harmless = set(), set()
    for node in ast.walk(tree):
        if is_globals(node):
            calls.add(node)
        harmless.update(_harmless_parts(node))
    return not calls <= harmless


def _harmless_parts(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.Subscript(value, _, ast.Load()):
            return [value]
        case ast.Attribute(value, "get" | "keys" | "values" | "items"):
            return [value]
        case ast.Compare(_, _, operands):
            return [*operands]
        case ast.If(ast.Compare(_, [ast.In()], [table]), body) if is_globals(table):
            return [part for statement in body for part in ast.walk(statement)]
        case ast.Call(_, arguments) if last_word(node) == "LazyLoader":
            return [*arguments]  # It replaces the name that it is assigned to.
    return []

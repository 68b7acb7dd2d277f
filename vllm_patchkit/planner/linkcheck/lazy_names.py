"""The names that a module's `__getattr__` gives, where it only looks them up in literal tables."""

from __future__ import annotations

import ast
import re

from vllm_patchkit.planner.linkcheck.dynamic_globals import is_globals


def lazy_names(tree: ast.Module, source: bytes) -> frozenset[str] | None:
    """None if it could give any name."""
    hooks = [n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name == "__getattr__"]
    if len(hooks) != 1 or not hooks[0].args.args:
        return None
    names: set[str] = set()
    pending = list(hooks[0].body)
    while pending:
        statement = pending.pop()
        if isinstance(statement, ast.If):
            accepted = _accepted(statement.test, hooks[0].args.args[0].arg, tree, source)
            if accepted is None:
                return None
            names.update(accepted)
            pending += statement.orelse
        elif not isinstance(statement, ast.Raise | ast.Expr | ast.Import | ast.ImportFrom):
            return None
    return frozenset(names)


def _accepted(test: ast.expr, parameter: str, tree: ast.Module, source: bytes) -> list[str] | None:
    match test:
        case ast.Compare(ast.Name(name), [ast.Eq()], [value]) if name == parameter:
            return _strings(ast.List([value]))
        case ast.Compare(ast.Name(name), [ast.In()], [ast.Name(table)]) if name == parameter:
            return _strings(_table(table, tree, source))
        case ast.Compare(ast.Name(name), [ast.In()], [value]) if name == parameter:
            return [] if is_globals(value) else _strings(value)
    return None


def _table(name: str, tree: ast.Module, source: bytes) -> ast.expr | None:
    grows = rb"(?:\.(?:update|add|append|extend|setdefault)\b|\[.*\] *=[^=]| *[|+]=)"
    if re.search(name.encode() + grows, source):
        return None
    values = []
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(target)]) | ast.AnnAssign(ast.Name(target)) if target == name:
                values.append(statement.value)
    return values[0] if len(values) == 1 else None


def _strings(node: ast.expr | None) -> list[str] | None:
    items = node.keys if isinstance(node, ast.Dict) else getattr(node, "elts", [None])
    strings = [str(item.value) for item in items if isinstance(item, ast.Constant)]
    return strings if strings and len(strings) == len(items) else None

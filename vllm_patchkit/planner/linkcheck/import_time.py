"""What a file does while it is imported: the order of its imports, definitions and uses."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.definitions import (
    Function,
    bound_name,
    caught_in,
    end_of,
    imports_of,
    last_name,
    split_dotted,
    start_of,
    type_checking_branches,
)
from vllm_patchkit.planner.linkcheck.summary import (
    Handler,
    ImportStep,
    ImportTime,
    Position,
    Symbol,
    top_package,
)

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_EXPRESSION_PARTS = (ast.expr, ast.keyword, ast.withitem)
_ATTRIBUTE_OR_ITEM = (ast.Attribute, ast.Subscript)
_BIND_BEFORE_THEIR_BLOCKS = (ast.With, ast.Try, ast.TryStar, ast.Match)


def imports_at_import_time(path: str, tree: ast.Module) -> list[Symbol]:
    """What the file at `path` may import while it is imported itself."""
    statements = (statement for statement, _ in _running_statements(tree))
    return [symbol for each in statements for symbol, _, _ in imports_of(each, path)]


def import_time_of(path: str, tree: ast.Module, packages: Collection[str]) -> ImportTime:
    """What the file at `path` does at import time, as far as it concerns these packages."""
    steps = []
    imported: dict[str, Symbol] = {}
    for statement, surroundings in _running_statements(tree):
        position = start_of(statement)
        for symbol, name, bound_symbol in imports_of(statement, path):
            imported[name] = bound_symbol
            steps.append(ImportStep(position, symbol, (), *surroundings))
        if isinstance(statement, ast.Import | ast.ImportFrom):
            continue
        for node in always_evaluated(statement):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                root, attributes = split_dotted(node)
                if isinstance(root, ast.Name) and root.id in imported:
                    steps.append(
                        ImportStep(start_of(node), imported[root.id], attributes, *surroundings)
                    )
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                imported.pop(node.id, None)
    steps = [step for step in steps if top_package(step.symbol.module) in packages]
    return ImportTime(steps, first_bindings(tree.body))


class _Surroundings(NamedTuple):
    """The blocks around a statement, in the terms of a ImportStep."""

    is_conditional: bool = False
    handlers: tuple[Handler, ...] = ()


def _running_statements(tree: ast.Module) -> Iterator[tuple[ast.stmt, _Surroundings]]:
    """The statements that an import may run, in order: those outside functions."""
    pending = [(statement, _Surroundings()) for statement in reversed(tree.body)]
    while pending:
        statement, surroundings = pending.pop()
        yield statement, surroundings
        for block, inside in reversed(_running_blocks(statement, surroundings)):
            pending += [(each, inside) for each in reversed(block)]


def _running_blocks(
    statement: ast.stmt, outside: _Surroundings
) -> list[tuple[list[ast.stmt], _Surroundings]]:
    """The blocks of a statement that an import may run, each with what then surrounds it."""
    conditional = outside._replace(is_conditional=True)
    match statement:
        case ast.ClassDef():
            return [(statement.body, outside)]
        case ast.If(test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return [(statement.orelse, outside)]
        case ast.If() if branches := type_checking_branches(statement):
            return [(branches.at_run_time, outside)]
        case ast.If() | ast.For() | ast.While():
            return [(statement.body + statement.orelse, conditional)]
        case ast.Match():
            return [(case.body, conditional) for case in statement.cases]
        case ast.With():
            return [(statement.body, _with_handler(statement, outside))]
        case ast.Try() | ast.TryStar():
            blocks = [(statement.body, _with_handler(statement, outside))]
            blocks += [(handler.body, conditional) for handler in statement.handlers]
            return [*blocks, (statement.orelse, conditional), (statement.finalbody, outside)]
    return []


def _with_handler(node: ast.With | ast.Try | ast.TryStar, outside: _Surroundings) -> _Surroundings:
    handler = Handler(caught_in(node), resumes_at=end_of(node.body[-1]))
    return outside._replace(handlers=(handler, *outside.handlers))


def always_evaluated(statement: ast.stmt) -> Iterator[ast.AST]:
    """The nodes that are evaluated whenever the statement runs, without those of its blocks.

    Annotations are left out, and a dotted name comes whole before its first name.
    """
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        yield node
        pending += _always_evaluated_parts(node)


def _always_evaluated_parts(node: ast.AST) -> Sequence[ast.AST]:
    if isinstance(node, ast.Attribute):
        root, _ = split_dotted(node)
        return [root]
    if isinstance(node, ast.BoolOp):
        return node.values[:1]
    if isinstance(node, ast.IfExp | ast.Assert):
        return [node.test]
    if isinstance(node, ast.Compare):
        return [node.left, node.comparators[0]]
    if isinstance(node, _COMPREHENSIONS):
        return [node.generators[0].iter]
    if isinstance(node, ast.AnnAssign):
        return [part for part in (node.target, node.value) if part]
    if isinstance(node, Function):
        return [*node.decorator_list, node.args]
    if isinstance(node, ast.Lambda):
        return [node.args]
    if type(node).__name__ == "TypeAlias":  # new in Python 3.12, and its value is lazy
        return []
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, _EXPRESSION_PARTS)]


def first_bindings(block: Sequence[ast.stmt]) -> dict[str, Position]:
    """The earliest place after which the body of a module or class may have bound each name.

    ANY_NAME stands for a star import.
    """
    bound_at: dict[str, Position] = {}
    pending: list[tuple[ast.stmt, Position | None]] = [(statement, None) for statement in block]
    while pending:
        statement, loop_start = pending.pop()
        if loop_start is None and isinstance(statement, _LOOPS):
            loop_start = start_of(statement)  # an earlier round may have bound the name
        own_nodes, inner_statements = _parts_in_scope(statement)
        for node in own_nodes:
            if name := bound_name(node):
                position = loop_start or _takes_effect_at(node, statement)
                bound_at[name] = min(position, bound_at.get(name, position))
        pending += [(inner, loop_start) for inner in inner_statements]
    return bound_at


def _parts_in_scope(statement: ast.stmt) -> tuple[list[ast.AST], list[ast.stmt]]:
    """A statement's own nodes, and those statements in its blocks that run in the same scope."""
    own_nodes: list[ast.AST] = [statement]
    inner_statements = []
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return [], []  # `x: int` binds nothing
    for node in own_nodes:  # the list grows as it is read
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                inner_statements.append(child)
            elif not isinstance(child, ast.expr_context | ast.Constant):
                own_nodes.append(child)
    if isinstance(statement, Function | ast.ClassDef):
        return own_nodes, []
    if isinstance(statement, ast.If) and (branches := type_checking_branches(statement)):
        return own_nodes, branches.at_run_time
    return own_nodes, inner_statements


def _takes_effect_at(node: ast.AST, statement: ast.stmt) -> Position:
    """The place after which a binding in a statement is there. In doubt, that is its start."""
    if isinstance(node, ast.NamedExpr) or isinstance(statement, _BIND_BEFORE_THEIR_BLOCKS):
        return start_of(statement)
    if isinstance(statement, ast.AnnAssign):
        # In `date: date = None`, the annotation is evaluated after the assignment.
        annotation_names = {last_name(part) for part in ast.walk(statement.annotation)}
        if last_name(node) in annotation_names:
            return start_of(statement)
    elif isinstance(statement, ast.Assign) and isinstance(
        statement.targets[-1], _ATTRIBUTE_OR_ITEM
    ):
        return start_of(statement)  # in `x = x.y = value`, a target uses the one before it
    return end_of(statement)

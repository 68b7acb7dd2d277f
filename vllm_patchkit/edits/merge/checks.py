"""Looks for merges that are clean line by line and still wrong."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator

from vllm_patchkit.edits.merge.source import DEFINITIONS, Definition, Hunk, Source, words
from vllm_patchkit.edits.python.compiling import compile_error

_IMPORTS_AND_DEFINITIONS = (ast.Import, ast.ImportFrom, *DEFINITIONS)


def fault(merged: Source, new: Source, allowed: Counter[str], must_compile: bool) -> str:
    """Why a merged file cannot be right, or "". `allowed` is what the patch itself repeats."""
    if not merged.is_python:
        return ""
    error = compile_error(merged.data)
    if error and must_compile:
        return f"the merged file does not compile: {getattr(error, 'msg', error)}"
    if repeated := list(repeats(merged) - repeats(new) - allowed):
        return f"upstream added {repeated[0]} too, in another place"
    return ""


def repeats(source: Source) -> Counter[str]:
    """What stands more than once in one block or one pair of brackets, and how many times more."""
    found: Counter[str] = Counter()
    if source.tree is None:
        return found
    for node in ast.walk(source.tree):
        for entries in _entries(node, source):
            found += Counter(entries) - Counter(set(entries))
    return found


def _entries(node: ast.AST, source: Source) -> Iterator[list[str]]:
    """For each list that the node holds, its entries in words."""
    if isinstance(node, ast.Dict):
        yield [f"the key {ast.unparse(key)}" for key in node.keys if key]
    elif isinstance(node, ast.List | ast.Set | ast.Tuple):
        named = [each for each in node.elts if _is_name_or_string(each)]
        yield [f"the item {ast.unparse(each)}" for each in named]
    elif isinstance(node, DEFINITIONS):
        yield [f"the decorator {ast.unparse(each)}" for each in node.decorator_list]
    if isinstance(node, ast.expr):
        return
    declares = isinstance(node, ast.Module | ast.ClassDef)
    for field in ("body", "orelse", "finalbody"):
        if body := getattr(node, field, None):
            yield [entry for each in body for entry in _statement_entries(each, declares, source)]


def _is_name_or_string(node: ast.expr) -> bool:
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str)
    return isinstance(node, ast.Name | ast.Attribute)


def _statement_entries(node: ast.stmt, declares: bool, source: Source) -> list[str]:
    """What a statement defines, or else its text. With `declares`, an assignment defines too."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [f"the name {alias.asname or alias.name}" for alias in node.names]
    if isinstance(node, DEFINITIONS):
        return [f"the name {node.name}"]
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign):
        targets = node.targets
    elif isinstance(node, ast.AnnAssign):
        targets = [node.target]
    if declares and targets:
        return [f"the name {ast.unparse(target)}" for target in targets]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    return [f"`{' '.join(source.stripped[node.lineno - 1 : node.end_lineno])}`"]


def is_defined_upstream(
    base: Source, patched: Source, hunk: Hunk, old: Definition, source: Source, new: Definition
) -> bool:
    """Whether the hunk only adds imports and definitions, which upstream added somewhere else."""
    if hunk.start != hunk.stop:
        return False
    added = [
        node for node in _body(patched, old.name) if hunk.new_start < node.lineno <= hunk.new_stop
    ]
    if not added or not all(isinstance(node, _IMPORTS_AND_DEFINITIONS) for node in added):
        return False
    covered = {line for node in added for line in _span(node)}
    for line in range(hunk.new_start, hunk.new_stop):
        if line not in covered and patched.stripped[line][:1] not in ("", "#"):
            return False
    if min(covered) < hunk.new_start or max(covered) >= hunk.new_stop:
        return False
    # In a function, an import counts only from its own line on.
    if old.name and not isinstance(_node(base, old.name), ast.ClassDef):
        return False
    return _bindings(added) <= _bindings(_body(source, new.name)) - _bindings(_body(base, old.name))


def _span(node: ast.stmt) -> range:
    """A statement's lines with its decorators, counted from 0."""
    first = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])
    return range(first - 1, node.end_lineno or node.lineno)


def _bindings(body: Iterable[ast.stmt]) -> set[str]:
    """Each imported name and each definition of a block, in a form that can be compared."""
    found = set()
    for node in body:
        if isinstance(node, ast.Import):
            found |= {ast.dump(alias) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {f"{node.level} {node.module} {ast.dump(alias)}" for alias in node.names}
        elif isinstance(node, DEFINITIONS):
            found.add(ast.dump(node))
    return found


def _node(source: Source, name: tuple[str, ...]) -> ast.AST | None:
    """The syntax tree of the definition with this name."""
    if not name or source.tree is None:
        return source.tree
    if definition := source.definitions.get(name):
        pending: list[ast.AST] = [source.tree]
        while pending:
            node = pending.pop()
            if isinstance(node, DEFINITIONS) and _span(node).start == definition.start:
                return node
            pending += [n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr)]
    return None


def _body(source: Source, name: tuple[str, ...]) -> list[ast.stmt]:
    return list(getattr(_node(source, name), "body", []))


def lost_variable(
    base: Source, patched: Source, hunk: Hunk, old: Definition, source: Source, new: Definition
) -> str | None:
    """A variable of the old function that the hunk's new lines read, and the new function lacks."""
    function = _node(base, old.name)
    if not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    missing = _variables(function) & words("".join(patched.lines[hunk.new_start : hunk.new_stop]))
    for length in range(1, len(new.name) + 1):
        outer = _node(source, new.name[:length])
        if isinstance(outer, ast.FunctionDef | ast.AsyncFunctionDef):
            missing -= _variables(outer)
    if not missing or patched.tree is None:
        return None
    names = [
        node
        for node in ast.walk(patched.tree)
        if isinstance(node, ast.Name) and hunk.new_start < node.lineno <= hunk.new_stop
    ]
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    return min(missing & read, default=None)


def _variables(function: ast.AST) -> set[str]:
    """The parameters of a function, and the names that it assigns to."""
    found = set()
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            found.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
    return found

"""Syntax trees as patterns see them: in source order, and without what layout decides."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
# What begins a logical line: a statement, an `except` or a `case`. Its header is all of it but the
# clauses that it holds, so a simple statement is its own header.
Clause = ast.stmt | ast.ExceptHandler | ast.match_case

_IGNORED = frozenset({"ctx", "kind", "type_comment", "type_ignores", "simple", "str"})
_WITH_PARAMETERS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_BLOCK_FIELDS = ("body", "orelse", "finalbody")
_CLAUSE_FIELDS = ("cases", "body", "handlers", "orelse", "finalbody")  # in source order

_words_of_headers: WeakKeyDictionary[ast.AST, frozenset[object]] = WeakKeyDictionary()


class Pair(ast.AST):
    """A dict entry or a parameter, which `ast` spreads over parallel lists.

    `mark` is ":" or "**" for an entry, and "", "/", "*" or "**" for a parameter.
    """

    _fields = ("mark", "key", "value")

    def __init__(self, mark: str, key: ast.AST | None, value: ast.AST | None) -> None:
        self.mark = mark
        self.key = key
        self.value = value


def parse(text: str) -> ast.Module:
    """The tree of the text, without Python's warnings about it."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(with_lf(text))


def try_parse(text: str) -> ast.Module | None:
    """The tree of the text, or None if it is not Python."""
    try:
        return parse(text)
    except (SyntaxError, ValueError):
        return None


def with_lf(text: str) -> str:
    """The text with each of its line ends as LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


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
    if node.kwarg:
        listed.append(Pair("**", node.kwarg, None))
    return listed


def _in_order(*nodes: ast.expr | ast.keyword) -> list[ast.expr | ast.keyword]:
    return sorted(nodes, key=lambda node: (node.lineno, node.col_offset))


@cache
def _not_ignored(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for name in names if name not in _IGNORED)


def fields(node: ast.AST) -> dict[str, Any]:
    """A node's content. Whatever stands between its brackets is the one list `elts`."""
    if isinstance(node, ast.Call):
        return {"func": node.func, "elts": _in_order(*node.args, *node.keywords)}
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {"elts": [Pair(":" if key else "**", key, value) for key, value in pairs]}
    found = {name: getattr(node, name, None) for name in _not_ignored(node._fields)}
    if isinstance(node, _WITH_PARAMETERS):
        del found["args"]
        found["elts"] = parameters(node.args)
    elif isinstance(node, ast.ClassDef):
        del found["bases"], found["keywords"]
        found["elts"] = _in_order(*node.bases, *node.keywords)
    return found


def same(left: object, right: object) -> bool:
    """Whether two nodes, or lists of nodes, are equal code. 1, 1.0 and True all differ."""
    pending: list[tuple[Any, Any]] = [(left, right)]
    while pending:
        one, other = pending.pop()
        if type(one) is not type(other):
            return False
        if isinstance(one, ast.AST):
            pending += zip(fields(one).values(), fields(other).values(), strict=True)
        elif isinstance(one, list):
            if len(one) != len(other):
                return False
            pending += zip(one, other, strict=True)
        elif one != other:
            return False
    return True


def fingerprint(
    root: ast.AST, is_left_out: Callable[[object], bool] | None = None
) -> tuple[object, ...]:
    """A value that is equal for nodes that are the `same`, for use as a key.

    An entry of a list, such as a statement of a block, does not count if it `is_left_out`.
    """
    parts: list[object] = []
    pending: list[Any] = [root]
    for part in pending:
        if isinstance(part, ast.AST):
            parts.append(type(part))
            pending += fields(part).values()
        elif isinstance(part, list):
            kept = [each for each in part if not is_left_out(each)] if is_left_out else part
            parts.append(len(kept))
            pending += kept
        else:
            parts.append((type(part), part))
    return tuple(parts)


def depth(node: ast.AST) -> int:
    """The number of levels in the node's tree."""
    levels = 0
    level = [node]
    while level:
        levels += 1
        level = [child for parent in level for child in ast.iter_child_nodes(parent)]
    return levels


def descendants(roots: Iterable[object]) -> set[ast.AST]:
    """The roots that are nodes, and all nodes within them."""
    return {node for root in roots if isinstance(root, ast.AST) for node in walk(root)}


def walk(root: ast.AST, *, into_clauses: bool = True) -> list[ast.AST]:
    """What `ast.walk` gives, less `Load` and `Store`, in a third of the time."""
    found = [root]
    for node in found:
        # Every search spends its time here, and `ast.iter_child_nodes` takes twice as long.
        for name in _not_ignored(node._fields):
            value = getattr(node, name, None)
            if isinstance(value, ast.AST):
                found.append(value)
            elif value and isinstance(value, list):
                if not into_clauses and isinstance(value[0], Clause):
                    continue
                found += [each for each in value if isinstance(each, ast.AST)]
    return found


def blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    """The lists of statements that `node` holds directly."""
    for name in _BLOCK_FIELDS:
        block = getattr(node, name, None)
        if isinstance(block, list) and block:
            yield block


def inner_clauses(node: ast.AST) -> list[Clause]:
    """The clauses that a module or a clause holds directly, in source order."""
    found: list[Clause] = []
    if hasattr(node, "body") or hasattr(node, "cases"):
        for name in _CLAUSE_FIELDS:
            found += getattr(node, name, ())
    return found


def all_clauses(root: Any) -> list[Clause]:
    """The root, unless it is a module, and the clauses at any depth within it, in source order."""
    found = []
    pending = [root]
    while pending:
        node = pending.pop()
        found.append(node)
        if hasattr(node, "body") or hasattr(node, "cases"):
            pending += reversed(inner_clauses(node))
    if isinstance(root, ast.Module):
        return found[1:]
    return found


def own_statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """The statements of a scope, under `if`, `try` and the like too, but not of inner scopes."""
    pending = inner_clauses(scope)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, Definition):
            pending += reversed(inner_clauses(node))


def header_nodes(root: ast.AST) -> list[ast.AST]:
    """The root and the nodes within it, outer ones first, less the clauses that it holds."""
    return walk(root, into_clauses=False)


def header_words(root: ast.AST) -> frozenset[object]:
    """The names and constants in a clause's header, or in an expression.

    A search passes over the clauses that lack a word of the pattern. The words are remembered,
    since one file is searched many times.
    """
    words = _words_of_headers.get(root)
    if words is None:
        words = _words_of_headers[root] = frozenset(_words_in(header_nodes(root)))
    return words


def _words_in(every_node: list[ast.AST]) -> Iterator[object]:
    for node in every_node:
        if isinstance(node, ast.Constant):
            yield node.value
            continue
        for name in _not_ignored(node._fields):
            if isinstance(value := getattr(node, name, None), str):
                yield value


def is_string(node: object) -> bool:
    """Whether the node is a string of any kind, or several that stand side by side."""
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return is_f_or_t_string(node)


def is_f_or_t_string(node: object) -> bool:
    """Whether the node is an f-string or a t-string. Before 3.14, `ast` has no t-strings."""
    return type(node).__name__ in ("JoinedStr", "TemplateStr")

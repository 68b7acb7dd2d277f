"""Resolves `inside`, a dotted path of classes and functions."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import Source

Scope = ast.Module | nodes.Definition


def path_of(inside: str) -> list[str]:
    """The names in a dotted path."""
    return [name.strip() for name in inside.split(".")]


def _definitions(scope: Scope) -> Iterator[nodes.Definition]:
    return (node for node in nodes.own_statements(scope) if isinstance(node, nodes.Definition))


def lookup(source: Source, inside: str | None) -> list[Scope]:
    """Every definition with that path: overloads, setters and branches of an `if` share one."""
    found: list[Scope] = [source.tree]
    if inside is None:
        return found
    for name in path_of(inside):
        found = [node for scope in found for node in _definitions(scope) if node.name == name]
    return found


def require(source: Source, inside: str | None) -> list[Scope]:
    """Every definition with that path. Refuses a path that has none."""
    if found := lookup(source, inside):
        return found
    raise _missing(source, ".".join(path_of(inside or "")))


def require_one(source: Source, inside: str | None) -> Scope:
    """The definition with that path. Refuses a path that has none, or several."""
    found = require(source, inside)
    if len(found) == 1:
        return found[0]
    lines = [source.line(node) for node in found]
    message = f"`inside` is ambiguous: `{inside}` is defined {len(found)} times"
    remedy = "use an action with a `find` that only one of them matches, or a diff"
    raise RefusalError(message, remedy, lines[0], source.excerpt(lines))


def enclosing(source: Source, clause: ast.AST) -> str | None:
    """The path of the innermost definition that holds a clause; None at the top of the module."""
    outer = source.ancestors(clause)[1:]
    names = [node.name for node in reversed(outer) if isinstance(node, nodes.Definition)]
    return ".".join(names) or None


def all_definitions(scope: Scope, prefix: str = "") -> Iterator[tuple[str, nodes.Definition]]:
    """Each definition at any depth, with its path."""
    for node in _definitions(scope):
        yield prefix + node.name, node
        yield from all_definitions(node, f"{prefix}{node.name}.")


def _missing(source: Source, inside: str) -> RefusalError:
    """The error for a path that is not defined, with the nearest one that is."""
    from difflib import get_close_matches

    paths = dict(all_definitions(source.tree))
    message = f"`inside` names `{inside}`, which is not defined in this file"
    deeper = [path for path in paths if path.endswith(f".{inside}")]
    nearest = deeper or get_close_matches(inside, paths, n=1, cutoff=0.5)
    if not nearest:
        return RefusalError(message, "see where the code went, and correct `file` or `inside`")
    line = source.line(paths[nearest[0]])
    message += f"; the nearest is `{nearest[0]}`"
    return RefusalError(message, "correct `inside` for this version", line, source.excerpt([line]))

"""Finds code that cannot run, since no path through its block leads to it."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.abridging import abridged_to_changes
from vllm_patchkit.edits.python.source import Source, parsed
from vllm_patchkit.runtime.errors import Problem

_CATCHING = re.compile("suppress|ignore|catch|raises|ExitStack")


def dead_code_problems(path: str, old: bytes, new: bytes) -> list[Problem]:
    """A problem if the change of a file adds a statement that cannot run.

    It may well make old code dead, as an early `return` does.
    """
    changed = parsed(path, abridged_to_changes(old, new)[1])
    if changed is None or not has_dead_code(changed):
        return []
    after = parsed(path, new)
    dead = _dead_statements(after.tree) if after else {}
    before = parsed(path, old) if dead else None
    if before is None or after is None:
        return []
    had, has = _counted(nodes.all_clauses(before.tree)), _counted(nodes.all_clauses(after.tree))
    now_dead, was_dead = _counted(dead), _counted(_dead_statements(before.tree))
    for statement, cause in dead.items():
        key, cause_key = nodes.fingerprint(statement), nodes.fingerprint(cause)
        is_cut_off = now_dead[key] <= had[key] and has[cause_key] > had[cause_key]
        if now_dead[key] > was_dead[key] and not is_cut_off:
            word = type(cause).__name__.lower().removeprefix("async").removesuffix("star")
            message = f"the new code cannot run, since it follows the `{word}` at line "
            message += str(after.line(cause))
            if nodes.inner_clauses(cause):
                message += ", which no branch gets past"
            remedy = "use `insert_before` on that statement, or `replace` it"
            excerpt = after.excerpt([after.line(cause), after.line(statement)])
            return [Problem(message, remedy, file=path, line=after.line(cause), excerpt=excerpt)]
    return []


def has_dead_code(source: Source) -> bool:
    """Whether any statement of the file cannot run."""
    return bool(_dead_statements(source.tree))


def _counted(clauses: Iterable[ast.AST]) -> Counter[object]:
    return Counter(map(nodes.fingerprint, clauses))


def _dead_statements(tree: ast.Module) -> dict[ast.stmt, ast.stmt]:
    """Each statement that cannot run, with the one above it that always leaves the block."""
    dead = {}
    for owner in (tree, *nodes.all_clauses(tree)):
        for block in nodes.blocks(owner):
            for index, cause in enumerate(block[:-1]):
                if _always_leaves(cause):
                    dead.update({each: cause for each in block[index + 1 :] if not _is_yield(each)})
                    break
    return dead


def _is_yield(statement: ast.stmt) -> bool:
    """A bare `yield` makes its function a generator, though it never runs."""
    return nodes.same(statement, ast.Expr(ast.Yield(None)))


def _always_leaves(statement: ast.stmt) -> bool:
    """Whether no path leads from the statement to the next one of its block."""
    match statement:
        case ast.Return() | ast.Raise() | ast.Continue() | ast.Break():
            return True
        case ast.If():
            return _block_always_leaves(statement.body) and _block_always_leaves(statement.orelse)
        case ast.With() | ast.AsyncWith():
            may_catch = any(_CATCHING.search(str(word)) for word in nodes.header_words(statement))
            return _block_always_leaves(statement.body) and not may_catch
        case ast.Try() | ast.TryStar():
            branches = [statement.body + statement.orelse, *(h.body for h in statement.handlers)]
            return _block_always_leaves(statement.finalbody) or all(
                map(_block_always_leaves, branches)
            )
        case ast.Match(cases=[*_, ast.match_case(ast.MatchAs(None), None)]):
            return all(_block_always_leaves(case.body) for case in statement.cases)
        case ast.While(ast.Constant(value)) if value:
            return not _has_break(statement)
        case ast.For() | ast.AsyncFor() | ast.While():
            return _block_always_leaves(statement.orelse) and not _has_break(statement)
    return False


def _block_always_leaves(block: list[ast.stmt]) -> bool:
    return any(map(_always_leaves, block))


def _has_break(loop: ast.stmt) -> bool:
    return any(isinstance(clause, ast.Break) for clause in nodes.own_statements(loop))

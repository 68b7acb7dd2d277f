"""Warns of new code that cannot run, since no path of the block leads to it."""

from __future__ import annotations

import ast

from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.edits.rewrite.source import Source
from vllm_patchkit.model.patches import Rewrite


def dead_code_warnings(edit: Rewrite, source: Source, above: list[ast.stmt]) -> list[str]:
    """A warning if code that is added below these statements of a block is never reached."""
    for statement in above:
        if _always_leaves(statement):
            word = type(statement).__name__.lower().removeprefix("async").removesuffix("star")
            cause = f"the `{word}` at line {source.line(statement)}"
            if nodes.inner_clauses(statement):
                cause += ", which no branch gets past"
            return [
                f"{edit.file}: the code of `{edit.action}` cannot run, since it follows {cause}; "
                "use `insert_before` on that statement"
            ]
    return []


def _always_leaves(statement: ast.stmt) -> bool:
    """Whether no path leads from the statement to the next one of its block."""
    match statement:
        case ast.Return() | ast.Raise() | ast.Continue() | ast.Break():
            return True
        case ast.If():
            return _block_always_leaves(statement.body) and _block_always_leaves(statement.orelse)
        case ast.With() | ast.AsyncWith():
            may_catch = nodes.header_words(statement) & {"suppress", "raises", "ExitStack"}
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

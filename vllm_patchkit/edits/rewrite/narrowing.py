"""Says which definitions of a file a rewrite can do without, so that it costs only its own part."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.abridging import STUB_NAME, Piece, abridged, pieces_of
from vllm_patchkit.edits.rewrite.actions import action_for
from vllm_patchkit.edits.rewrite.entries import entry_in
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name, single_name
from vllm_patchkit.edits.rewrite.rule import Action, RewriteRule


def narrowed(edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule]) -> bytes:
    """The file, abridged so that the edit has the same anchors and results in it."""
    if edit.action is Action.ADD_IMPORT:
        return _for_import(edit, data, neighbours)
    searched = [edit.find] if edit.find else []
    if edit.action is Action.REPLACE and edit.code.strip():
        searched.append(edit.code)
    named = frozenset[str]().union(*map(_defined_names, searched + _added_code(edit, neighbours)))
    inside = tuple(scope.path_of(edit.inside)) if edit.inside else ()
    if STUB_NAME in named or STUB_NAME in inside:
        return data
    return _narrowed(data, inside, named, edit.find, tuple(searched))


@lru_cache(maxsize=8)  # planning one edit asks this several times
def _narrowed(
    data: bytes,
    inside: tuple[str, ...],
    named: frozenset[str],
    find: str | None,
    searched: tuple[str, ...],
) -> bytes:
    """The file with the `named` definitions, and what may match the `searched` code `inside`."""
    names_of_matches = [_names_of_a_match(parse_pattern(code)) for code in searched]
    entry = entry_in(find or "")
    if entry and entry.annotation:  # Any field of that name decides how `find` is read.
        names_of_matches.append([entry.name.encode()])

    def is_needed(piece: Piece) -> bool:
        leads_to_the_scope = piece.path == inside[: len(piece.path)]
        if leads_to_the_scope or not named.isdisjoint(piece.path):
            return True
        if piece.path[: len(inside)] != inside:
            return False
        return may_match(piece)

    def may_match(piece: Piece) -> bool:
        return any(all(name in piece.text for name in names) for names in names_of_matches)

    def is_kept(piece: Piece) -> bool:
        return is_needed(piece) if piece.path else may_match(piece)

    return abridged(data, is_needed, _statements_out_of_reach(pieces_of(data), is_kept))


def _statements_out_of_reach(
    pieces: Sequence[Piece], is_kept: Callable[[Piece], bool]
) -> set[Piece]:
    """The top-level statements that no match, and no search for added code, can get to.

    Neither passes a definition that is not kept, so these stand between two of those.
    """
    spare: set[Piece] = set()
    reachable: set[Piece] = set()
    start = 0
    for are_definitions, group in groupby(pieces, key=lambda piece: bool(piece.path)):
        run = list(group)
        stop = start + len(run)
        if not are_definitions:
            is_at_an_end = start == 0 or stop == len(pieces)
            if is_at_an_end or any(map(is_kept, pieces[start - 1 : stop + 1])):
                reachable.update(run)
            else:
                spare.update(run)
        start = stop
    return spare - reachable


def narrowed_for_proof(edit: RewriteRule, data: bytes) -> bytes:
    """The file, abridged to what can put a result in doubt.

    That is all of the edit's scope, and the code elsewhere that may match `find`, or that spells
    an attribute which the edit assigns.
    """
    if not edit.inside or not edit.find:
        return data
    inside = tuple(scope.path_of(edit.inside))
    if STUB_NAME in inside or _defined_names(edit.find):
        return data
    spellings = [_names_of_a_match(parse_pattern(edit.find))]
    if edit.action is Action.REPLACE and edit.code.strip():
        for node in ast.walk(parse_pattern(edit.code).tree):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                spellings.append([node.attr.encode()])

    def is_needed(piece: Piece) -> bool:
        if piece.path[: len(inside)] == inside[: len(piece.path)]:
            return True  # it leads to the scope, or lies in it
        return any(all(name in piece.text for name in names) for names in spellings)

    return abridged(data, is_needed)


@lru_cache(maxsize=8192)
def _defined_names(code: str) -> frozenset[str]:
    """The names of the definitions that the code's own statements can match."""
    statements = parse_pattern(code).statements
    names = [each.name for each in statements if isinstance(each, nodes.Definition)]
    if any(single_name(each) or run_name(each) for each in (*statements, *names)):
        return frozenset([STUB_NAME])  # a capture matches any definition, even a stub
    return frozenset(names)


def _names_of_a_match(pattern: Pattern) -> list[bytes]:
    """The names that the text of any match has. A constant can be written in many ways."""
    header = nodes.header_nodes(pattern.statements[0])
    constants = {node.value for node in header if isinstance(node, ast.Constant)}
    names = [str(word) for word in pattern.first_words - constants]
    return [name.encode() for name in names if name.isidentifier() and name.isascii()]


def _added_code(edit: RewriteRule, neighbours: Sequence[RewriteRule]) -> list[str]:
    """The statements that the edit adds, and the added code that the search for them skips."""
    if not action_for(edit.action).adds_statements:
        return []
    code = parse_pattern(edit.code)
    if not code.captures and all(isinstance(each, nodes.Definition) for each in code.statements):
        return [edit.code]  # these count anywhere in their block
    others = (other for other in neighbours if action_for(other.action).adds_statements)
    return [edit.code, *(other.code for other in others)]


def _for_import(edit: RewriteRule, data: bytes, neighbours: Sequence[RewriteRule]) -> bytes:
    """An import needs the code above the file's last import, which may read its names too early."""
    names = set(re.findall(r"\w+", edit.code)) - {"from", "import", "as"}
    anywhere = [o.code for o in neighbours if not o.inside and o.action is not Action.ADD_IMPORT]
    if "__future__" in names or any(name in code for name in names for code in anywhere):
        return data
    above: list[Piece] = []
    pieces = pieces_of(data)
    for index, piece in enumerate(pieces):
        if not piece.path and b"import" in piece.text:
            above += pieces[len(above) : index]
    needed = {piece.path[0] for piece in above if piece.path}
    return abridged(data, lambda piece: piece.path[0] in needed)

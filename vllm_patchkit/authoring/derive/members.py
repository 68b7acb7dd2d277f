"""The members of a list in the code: a block's statements, or the entries between brackets."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.source import Source
from vllm_patchkit.edits.python.tokens import CLOSERS, OPENERS, Token


class Member(NamedTuple):
    """A statement of a block, or an entry between brackets, with its offsets and its text.

    A first entry's `lead` is the text between the opening bracket and it, and another entry's is
    the comment lines above it. An entry's `tail` is the text after it, up to the next entry or the
    closing bracket.
    """

    node: Any
    start: int
    end: int
    text: str
    lead: str = ""
    tail: str = ""


class Interior(NamedTuple):
    """The offsets just inside a node's brackets."""

    start: int
    end: int


def statements_of(source: Source, block: Sequence[ast.stmt]) -> list[Member]:
    """The statements of a block, each with the comments above it and beside it."""
    items = []
    for node in block:
        start = source.start(node)
        if source.starts_line(start):
            first_line = source.offset_of_line(source.top_of_comments(node))
            start -= len(source.text[first_line:start].lstrip())
        end = source.end(node)
        rest_of_line = source.text[end : source.line_end(end)]
        if rest_of_line.lstrip().startswith("#"):
            end = source.line_end(end)
        items.append(Member(node, start, end, source.text[start:end]))
    return items


def entries_of(source: Source, owner: ast.AST) -> list[Member]:
    """The arguments, items or parameters between a node's brackets, or the names it imports."""
    if isinstance(owner, ast.ImportFrom):
        return [
            Member(name, source.start(name), source.end(name), source.code(name))
            for name in owner.names
        ]
    members = _entry_nodes(source, owner)
    if not members or isinstance(owner, ast.Lambda):
        return []
    inside = interior(source, owner)
    entries = _split_at_commas(source.tokens(inside.start, inside.end), members, source)
    tail_ends = [entry[0].start for entry in entries[1:]] + [inside.end]
    items: list[Member] = []
    for node, entry, tail_end in zip(members, entries, tail_ends, strict=False):
        start = entry[0].start
        end = entry[-1].end
        lead = _comment_lines(items[-1].tail) if items else source.text[inside.start : start]
        items.append(
            Member(node, start, end, source.text[start:end], lead, source.text[end:tail_end])
        )
    return items


def _comment_lines(tail: str) -> str:
    """The text between two entries, from its first comment line on."""
    lines = tail.split("\n")[1:]
    return "\n".join(dropwhile(lambda line: not line.lstrip().startswith("#"), lines))


def _entry_nodes(source: Source, owner: ast.AST) -> list[Any]:
    """The nodes of the entries."""
    if isinstance(owner, ast.Subscript):
        if not is_bare_tuple(source, owner.slice):
            return [owner.slice]
        owner = owner.slice
    return list(nodes.fields(owner)["elts"])


def interior(source: Source, node: ast.AST) -> Interior:
    """Where the entries of a call, a collection, a subscript or a definition stand."""
    if isinstance(node, ast.Subscript):
        tokens = source.tokens(source.end(node.value), source.end(node))
        opener = next(token for token in tokens if token.text == "[")
        return Interior(opener.end, source.end(node) - 1)
    if is_bare_tuple(source, node):
        return Interior(source.start(node), source.end(node))
    if isinstance(node, ast.Call):
        return _next_parentheses(source, source.end(node.func), source.end(node))
    if isinstance(node, nodes.Definition):
        offset = source.start(node)
        for earlier in [*node.decorator_list, *getattr(node, "type_params", ())]:
            offset = source.end(earlier)
        return _next_parentheses(source, offset, source.end(node))
    return Interior(source.start(node) + 1, source.end(node) - 1)


def is_bare_tuple(source: Source, node: ast.AST) -> bool:
    """Whether the node is a tuple with no parentheses of its own, such as `(a), (b)`."""
    if not isinstance(node, ast.Tuple):
        return False
    start = source.start(node)
    end = source.end(node)
    return source.text[start] != "(" or _next_parentheses(source, start, end).end != end - 1


def _next_parentheses(source: Source, start: int, end: int) -> Interior:
    """The inside of the first pair of parentheses that opens between two offsets."""
    openers = []
    for token in source.tokens(start, end):
        if token.text == "(":
            openers.append(token)
        elif token.text == ")" and openers:
            opener = openers.pop()
            if not openers:
                return Interior(opener.end, token.start)
    return Interior(end, end)


def _split_at_commas(tokens: list[Token], members: list[Any], source: Source) -> list[list[Token]]:
    """The tokens of each entry, which unlike its node take in the parentheses around it."""
    # Outside brackets, an entry holds commas only in `lambda a, b: c` and `x for x, y in z`.
    # Both end after those commas, so the entry goes on until its node has ended.
    member_ends = [_end_of_member(source, member) for member in members]
    entries: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        if token.text in OPENERS:
            depth += 1
        elif token.text in CLOSERS:
            depth -= 1
        if token.text == "," and not depth and token.start >= member_ends[len(entries) - 1]:
            entries.append([])
        else:
            entries[-1].append(token)
    return [entry for entry in entries if entry]


def _end_of_member(source: Source, member: ast.AST) -> int:
    """Where an entry's node ends, or 0 for the `/` or `*` among parameters."""
    if hasattr(member, "lineno"):
        return source.end(member)
    return max(map(source.end, ast.iter_child_nodes(member)), default=0)

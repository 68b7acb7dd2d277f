"""The members of a block or of a pair of brackets, with the text that a run would carry."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any, NamedTuple

from vllm_patchkit.edits.rewrite import brackets, lexical, nodes
from vllm_patchkit.edits.rewrite.source import Source, Splice


class Item(NamedTuple):
    """`lead` lies between the bracket and a first entry, and `tail` up to the next entry."""

    node: Any
    start: int
    end: int
    text: str
    lead: str = ""
    tail: str = ""


def statements(source: Source, block: Sequence[ast.stmt]) -> list[Item]:
    """With the comments above and beside each."""
    found, floor = [], source.above_statement(block[0]) - 1 if block else 0
    for node in block:
        start, end = source.start(node), source.end(node)
        if source.starts_line(start):
            start = next(lexical.tokens(source.text, source.above_comments(start, floor))).start()
        if source.text[end : source.line_end(end)].lstrip().startswith("#"):
            end = source.line_end(end)
        found.append(Item(node, start, end, source.text[start:end]))
        floor = end
    return found


def entries(source: Source, owner: ast.AST) -> list[Item]:
    if isinstance(owner, ast.ImportFrom):
        return [Item(n, source.start(n), source.end(n), source.code(n)) for n in owner.names]
    members = nodes.fields(owner)["elts"]
    if not members or isinstance(owner, ast.Lambda) or brackets.is_bare_tuple(source, owner):
        return []
    layout, text = brackets.read(source, owner), source.text
    limits = [entry.start for entry in layout.entries[1:]] + [layout.end]
    found = [
        Item(node, start, end, text[start:end], tail=text[end:limit])
        for node, (start, end, _), limit in zip(members, layout.entries, limits, strict=False)
    ]
    return [found[0]._replace(lead=text[layout.start : found[0].start]), *found[1:]]


def with_padding(every: list[Item]) -> list[Item]:
    """All of the entries as one, from bracket to bracket."""
    first, last = every[0], every[-1]
    return [Item(first.node, first.start - len(first.lead), last.end + len(last.tail), "")]


def carried_comments(run: list[Item], original: list[Item]) -> list[Splice]:
    """Takes out the comments around a run that the engine pastes with it."""
    first, last, splices = run[0], run[-1], []
    if "#" in first.lead and first.lead == original[0].lead:
        splices.append(Splice(first.start - len(first.lead.lstrip()), first.start, ""))
    carried = original[-1].tail.rstrip()
    if "#" in carried and last.tail.startswith(carried):
        splices.append(Splice(last.end, last.end + len(carried), ","))
    return splices


def run_after(source: Source, last: Item) -> Splice:
    if not source.starts_line(last.start) or not last.tail.startswith(","):
        return Splice(last.end, last.end, ", $$$")
    at = source.line_end(last.end) if "\n" in last.tail else last.end + 1
    return Splice(at, at, f"\n{source.indent(last.start)}$$$,")

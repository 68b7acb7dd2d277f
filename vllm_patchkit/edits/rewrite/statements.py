"""Puts statements into a block and takes them out, also after `;` and in one-line suites."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from itertools import pairwise

from vllm_patchkit.edits.rewrite import lexical, nodes
from vllm_patchkit.edits.rewrite.source import Source, Splice

# Gives the new statements for an indent. Their first line lacks it.
Render = Callable[[str], str]


def _joined(source: Source, left: ast.stmt, right: ast.stmt) -> bool:
    gap = source.text[source.end(left) : source.start(right)]
    return all(token.lastgroup != "newline" for token in lexical.tokens(gap))


def _logical_line(source: Source, statement: ast.stmt) -> list[ast.stmt]:
    block = source.block_of(statement)
    first = last = block.index(statement)
    while first and _joined(source, block[first - 1], block[first]):
        first -= 1
    while last + 1 < len(block) and _joined(source, block[last], block[last + 1]):
        last += 1
    return block[first : last + 1]


def _opens_line(source: Source, statement: ast.stmt) -> bool:
    start = source.start(statement)
    above = source.lines[source.line_number(start) - 2] if source.line_start(start) else ""
    continued = above.endswith("\\") and not lexical.comments(above)
    return source.starts_line(start) and not continued


def indent_of(source: Source, statement: ast.stmt) -> str:
    """The indent that the statement has, or would have on a line of its own."""
    first = _logical_line(source, statement)[0]
    if _opens_line(source, first):
        return source.indent(source.start(first))
    owner = source.parents[statement]
    header = owner.pattern if isinstance(owner, ast.match_case) else owner
    if isinstance(header, ast.Module):
        return ""
    return source.indent(source.start(header)) + (source.indent_unit or "    ")


def _is_inline(text: str) -> bool:
    """Whether the text can stand before a `;`."""
    parsed = nodes.try_parse(f"if 1: {text}; pass")
    return parsed is not None and len(parsed.body) == 1 and not lexical.comments(text)


def _unfolded(source: Source, statement: ast.stmt) -> list[Splice]:
    """Give each statement of a logical line a line of its own."""
    line = _logical_line(source, statement)
    start = source.start(line[0])
    fresh = source.newline(start) + indent_of(source, statement)
    gaps = [(source.end(left), source.start(right)) for left, right in pairwise(line)]
    if not _opens_line(source, line[0]):
        gaps.append((len(source.text[:start].rstrip(" \t\\\r\n")), start))
    return [Splice(*gap, fresh) for gap in gaps]


def _refuse_elif(source: Source, statement: ast.stmt) -> None:
    if source.is_elif(statement):
        message = "the match is an `elif`, where no other statement can stand"
        raise source.refusal(statement, message, "match the first `if`, or a statement in a branch")


def insert_before(
    source: Source, statement: ast.stmt, render: Render, blank_above: int = 0, blank_below: int = 0
) -> list[Splice]:
    _refuse_elif(source, statement)
    indent, start = indent_of(source, statement), source.start(statement)
    text, newline = render(indent), source.newline(start)
    if _opens_line(source, statement):
        under_header = statement is source.tree.body[0]  # A file's first comments stay first.
        at = source.line_start(start) if under_header else source.above_statement(statement)
        return [Splice(at, at, newline * blank_above + indent + text + newline * (1 + blank_below))]
    if _is_inline(text):
        return [Splice(start, start, f"{text}; ")]
    return [*_unfolded(source, statement), Splice(start, start, text + newline + indent)]


def insert_after(
    source: Source, statement: ast.stmt, render: Render, blank_above: int = 0, blank_below: int = 0
) -> list[Splice]:
    _refuse_elif(source, statement)
    indent, end = indent_of(source, statement), source.end(statement)
    text, line = render(indent), _logical_line(source, statement)
    newline = source.newline(end)
    fresh = newline * (1 + blank_above) + indent + text + newline * blank_below
    at = _logical_end(source, end) if statement is line[-1] else end
    if statement is line[-1] and _opens_line(source, line[0]):
        return [Splice(at, at, fresh)]
    if _is_inline(text):
        return [Splice(end, end, f"; {text}")]
    return [*_unfolded(source, statement), Splice(at, at, fresh)]


def _logical_end(source: Source, offset: int) -> int:
    ends = (t.start() for t in lexical.tokens(source.text, offset) if t.lastgroup == "newline")
    return next(ends, len(source.text))


def replace(source: Source, old: Sequence[ast.stmt], render: Render) -> list[Splice]:
    start, end = source.start(old[0]), source.end(old[-1])
    text = render(indent_of(source, old[0]))
    if source.is_elif(old[0]) and not text.startswith("if"):
        _refuse_elif(source, old[0])
    comment = source.text[end : source.line_end(end)]
    if comment.lstrip().startswith("#") and text.endswith(comment):
        text = text.removesuffix(comment)  # A captured block brought it along.
    splices = [Splice(start, end, "el" + text if source.is_elif(old[0]) else text)]
    if not _is_inline(text):
        gaps = _unfolded(source, old[0]) + _unfolded(source, old[-1])
        splices += [gap for gap in gaps if gap.end <= start or gap.start >= end]
    return splices


def delete(source: Source, doomed: Sequence[ast.stmt]) -> list[Splice]:
    """Take statements out. A block that would be empty keeps a `pass`."""
    splices, gone = [], set(doomed)
    for statement in doomed:
        _refuse_elif(source, statement)
        block = source.block_of(statement)
        if statement is block[0] and block is not source.tree.body and gone.issuperset(block):
            gone.remove(statement)
            splices.append(Splice(source.start(statement), source.end(statement), "pass"))
    spans = [_span_to_delete(source, statement, gone) for statement in doomed if statement in gone]
    return splices + [Splice(*span, "") for span in spans]


def _span_to_delete(source: Source, statement: ast.stmt, gone: set[ast.stmt]) -> tuple[int, int]:
    line = _logical_line(source, statement)
    index = line.index(statement)
    if gone.issuperset(line):
        end = source.next_line(_logical_end(source, source.end(line[-1])))
        return source.line_start(source.start(line[0])), end
    if gone.issuperset(line[: index + 1]):
        return source.start(statement), source.start(line[index + 1])
    return source.end(line[index - 1]), source.end(statement)

"""A piece of a file as the value of a patch's key."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from vllm_patchkit.edits.rewrite import lexical
from vllm_patchkit.edits.rewrite.source import Source, Splice


def of_node(source: Source, node: ast.AST, holes: Sequence[Splice] = ()) -> str:
    start = source.start(node) + len("el") * source.is_elif(node)
    text = _with_holes(source, start, source.end(node), holes)
    return lexical.shift(text, source.indent(start), "")


def of_lines(
    source: Source, start: int, end: int, indent: str, holes: Sequence[Splice] = ()
) -> str:
    """Whole lines. Blank ones at either end stay: the engine carries them."""
    lines = lexical.split_lines(_with_holes(source, start, end, holes))
    text = "".join(line.removeprefix(indent) for line in lines)
    text = re.sub(r"\A((?:#.*\n|\n)*+)el(?=if\b)", r"\1", text)
    return text if text.endswith("\n\n") else text.removesuffix("\n")


def _with_holes(source: Source, start: int, end: int, holes: Sequence[Splice]) -> str:
    pieces = []
    for hole in sorted(holes):
        pieces += [source.text[start : hole.start], hole.text]
        start = hole.end
    return re.sub(lexical.NEWLINE, "\n", "".join([*pieces, source.text[start:end]]))

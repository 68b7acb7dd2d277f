"""Takes the type hints out of a frozen bundle's code, which every job has to compile.

They are an eighth of that work. Comments and layout stay, for whoever reviews the bundle.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.source import Source, load


def without_hints(code: bytes) -> bytes:
    """A module of ours without its functions' annotations, and the imports that only they need."""
    source = load(code)
    text = source.text
    for start, end in sorted(_hints(source), reverse=True):
        text = text[:start] + text[end:]
    return text.encode()


def _hints(source: Source) -> Iterator[tuple[int, int]]:
    for node in ast.walk(source.tree):
        match node:
            case ast.If(ast.Name("TYPE_CHECKING"), orelse=[]):
                yield source.start(node), source.next_line(source.end(node))
            case ast.arg(name, ast.expr()):
                yield source.start(node) + len(name), source.end(node)
        if isinstance(node, nodes.Function) and node.returns:
            arrow = source.text.rindex(" ->", 0, source.start(node.returns))
            yield arrow, source.text.index(":", source.end(node.returns))

"""The comments and blank lines that a patch writes around its statements."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from typing import NamedTuple

from vllm_patchkit.edits.rewrite import lexical
from vllm_patchkit.edits.rewrite.source import Source, Splice


class Margins(NamedTuple):
    """Stripped lines above and below the code, and the comment beside its last line."""

    above: list[str]
    beside: str
    below: list[str]


def _meant(raw: str) -> str:
    """The space around an indented value is the TOML file's layout, not the patch's."""
    text = re.sub(lexical.NEWLINE, "\n", raw)
    return text.strip() if text.lstrip("\n").startswith((" ", "\t")) else text


def read(raw: str) -> Margins:
    text = _meant(raw)
    code = list(lexical.code_tokens(text))
    if not code:
        return Margins([], "", [])
    above = [line.strip() for line in text[: code[0].start()].split("\n")[:-1]]
    beside, *below = (line.strip() for line in text[code[-1].end() :].rstrip(" \t").split("\n"))
    return Margins(above, beside, below[:-1] if below[-1:] == [""] else below)


def blank_lines(raw: str) -> tuple[int, int]:
    """How many stand before and after the text. Its own last line end is not one."""
    text = _meant(raw)
    if not text.strip():
        return 0, 0
    before, after = text[: -len(text.lstrip())], text[len(text.rstrip()) :]
    return before.count("\n"), max(after.count("\n") - 1, 0)


def exchanged(source: Source, old: Sequence[ast.AST], find: str, code: str) -> list[Splice]:
    """Take out the margins of `find` where the file has them; put in the blank lines of `code`."""
    start, end = source.start(old[0]), source.end(old[-1])
    rest = source.text[end : source.line_end(end)].strip()
    if not source.starts_line(start) or rest[:1] not in ("", "#"):
        return []
    margins, (before, after), newline = read(find), blank_lines(code), source.newline(start)
    top, bottom = source.line_start(start), source.next_line(end)
    splices = [
        Splice(_past(source, start, margins.above[::-1], -1), top, newline * before),
        Splice(bottom, _past(source, end, margins.below, 1), newline * after),
    ]
    if rest and rest == margins.beside and code.strip():
        splices.append(Splice(end, source.line_end(end), ""))
    return [splice for splice in splices if splice.text or splice.start < splice.end]


def _past(source: Source, offset: int, wanted: list[str], step: int) -> int:
    """The far edge of the wanted lines next to `offset`, or the near one unless all are there."""
    near = edge = source.line_start(offset) if step < 0 else source.next_line(offset)
    for line in wanted:
        if edge == (0 if step < 0 else len(source.text)):
            return near
        at = source.line_start(edge - 1) if step < 0 else edge
        if source.text[at : source.line_end(at)].strip() != line:
            return near
        edge = at if step < 0 else source.next_line(at)
    return edge

"""Tables for a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from vllm_patchkit.runtime.text import styled

_STYLE_CODE = re.compile(r"\x1b\[[\d;]*m")


def table_lines(head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A table with a bold head and aligned columns. Its cells may be styled."""
    table = [[styled(name, "bold") for name in head], *rows]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ]
        yield "  ".join(cells).rstrip()


def _width(cell: str) -> int:
    """The length of a cell without its style codes."""
    return len(_STYLE_CODE.sub("", cell))

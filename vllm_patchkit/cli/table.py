"""Aligned columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

_STYLE = re.compile(r"\x1b\[[\d;]*m")


def table_lines(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell + " " * (w - _width(cell)) for cell, w in zip(row, widths, strict=True))
        yield "  ".join(cells).rstrip()


def _width(cell: str) -> int:
    return len(_STYLE.sub("", cell))

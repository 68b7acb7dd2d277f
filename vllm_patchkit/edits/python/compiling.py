"""Whether source is small enough to parse, and whether Python can compile it. Nothing is run."""

from __future__ import annotations

import re
import warnings
from functools import lru_cache
from itertools import islice

# What the parser and the compiler raise for source that they do not accept.
REFUSALS = (SyntaxError, ValueError, RecursionError, MemoryError)

# The limits on a Python file that is parsed. The tree of the densest such file takes under 1 GB.
MOST_BYTES = 16 << 20
MOST_PIECES = 500_000


def has_more_pieces(text: str, limit: int) -> bool:
    """Whether the text has more than `limit` words, signs and line ends. Each adds to its tree."""
    if len(text) <= limit:
        return False
    pieces = re.finditer(r"\w+|[^ \t\r]|\r(?!\n)", text)
    return next(islice(pieces, limit, None), None) is not None


def size_fault(source: bytes) -> str | None:
    """Why the file is too large to parse, or None. The text completes "the file ..."."""
    if len(source) > MOST_BYTES:
        return f"is larger than the limit of {MOST_BYTES >> 20} MB"
    if has_more_pieces(source.decode(errors="replace"), MOST_PIECES):
        return f"has more than the limit of {MOST_PIECES:,} words, signs and line ends"
    return None


def compile_error(source: bytes) -> Exception | None:
    """The error from compiling the source, or None. Parsing alone misses a repeated keyword."""
    try:
        _compile(source)
    except REFUSALS as error:
        return error
    return None


@lru_cache(maxsize=8)  # the rewriter and the link check ask about the same files
def _compile(source: bytes) -> None:
    with warnings.catch_warnings(action="ignore"):
        compile(source, "<patched>", "exec", dont_inherit=True)

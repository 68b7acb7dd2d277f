"""Asks Python whether source is valid, without running it and without its warnings."""

from __future__ import annotations

import warnings

REFUSALS = (SyntaxError, ValueError, RecursionError, MemoryError)


def compile_error(source: bytes) -> Exception | None:
    """What the compiler objects to. It sees more than the parser: a repeated keyword, say."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<patched>", "exec", dont_inherit=True)
    except REFUSALS as error:
        return error
    return None

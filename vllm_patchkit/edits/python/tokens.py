"""Splits text into Python's tokens, even where it is only a fragment or has mistakes."""

from __future__ import annotations

import io
import tokenize
import warnings
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

OPENERS = ("(", "[", "{")
CLOSERS = (")", "]", "}")


class Token(NamedTuple):
    """A token, with its offsets in the text. `kind` is a name such as "NAME" or "COMMENT"."""

    kind: str
    text: str
    start: int
    end: int


def tokens(text: str) -> list[Token]:
    """The tokens of a text with LF line ends, up to its first mistake; none is a line end.

    The text need not be whole statements, and a `$` counts as a letter.
    """
    # Within brackets, indentation means nothing.
    lines = io.StringIO(f"(\n{text.replace('$', '_')}\n)").readlines()
    line_starts = list(accumulate(map(len, lines), initial=-len(lines[0])))
    found = []
    mistakes = (tokenize.TokenError, SyntaxError, SystemError, ValueError)
    with suppress(*mistakes), warnings.catch_warnings(action="ignore"):
        for token in tokenize.generate_tokens(iter(lines).__next__):
            start = line_starts[token.start[0] - 1] + token.start[1]
            end = line_starts[token.end[0] - 1] + token.end[1]
            kind = tokenize.tok_name[token.type]
            if 0 <= start < len(text) and (token.string.strip() or kind.endswith("MIDDLE")):
                found.append(Token(kind, text[start:end], start, end))
    return found


def code_tokens(text: str) -> list[Token]:
    """The tokens but the comments. An f-string is one, though Python 3.12 takes it apart."""
    found = []
    open_starts = []
    for token in tokens(text):
        if token.kind.endswith("STRING_START"):
            open_starts.append(token.start)
        elif token.kind.endswith("STRING_END"):
            start = open_starts.pop()
            if not open_starts:
                found.append(Token("STRING", text[start : token.end], start, token.end))
        elif not open_starts and token.kind != "COMMENT":
            found.append(token)
    return found


def comments_in(text: str) -> list[Token]:
    """The comments of a text with LF line ends."""
    if "#" not in text:
        return []
    return [token for token in tokens(text) if token.kind == "COMMENT"]

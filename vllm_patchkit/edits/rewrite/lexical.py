"""Python as text: just enough lexing to tell code from strings and comments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

NEWLINE = r"\r\n|\r|\n"
_STRING = "|".join(
    [rf"{q * 3}(?:[^\\{q}]|\\.|{q}(?!{q}{q}))*+{q * 3}" for q in "'\""]
    + [rf"{q}(?:[^\\{q}\r\n]|\\\r\n|\\.)*+{q}" for q in "'\""]
)
_TOKEN = (
    rf"(?s)(?P<string>{_STRING})|(?P<comment>#[^\r\n]*)|(?P<joined>\\(?:{NEWLINE}))"
    rf"|(?P<newline>{NEWLINE})|(?P<capture>\$\$\$(?:[^\W\d]\w*)?|\$[^\W\d]\w*)"
    r"|\w+|\*\*|[=!<>:]=|\S"
)
OPENERS, CLOSERS = frozenset("([{"), frozenset(")]}")


def tokens(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return re.compile(_TOKEN).finditer(text, start)


def code_tokens(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    layout = ("comment", "newline", "joined")
    return (token for token in tokens(text, start) if token.lastgroup not in layout)


def comments(text: str) -> list[str]:
    return [token[0] for token in tokens(text) if token.lastgroup == "comment"]


def bracket_end(text: str, opener: int) -> int:
    """The offset just past the bracket that closes the one at `opener`."""
    depth = 0
    for token in code_tokens(text, opener):
        depth += (token[0] in OPENERS) - (token[0] in CLOSERS)
        if depth == 0:
            return token.end()
    return len(text)


def split_lines(text: str) -> list[str]:
    """The lines, with their ends. A multi-line string counts as part of its first line."""
    cuts = [token.end() for token in tokens(text) if token.lastgroup in ("newline", "joined")]
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def margin_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def map_indents(text: str, change: Callable[[str], str]) -> str:
    """Change the indent of every line but the first; strings and blank lines stay."""
    first, *rest = split_lines(text)
    moved = (
        change(margin_of(line)) + line.lstrip(" \t") if line.strip() else line for line in rest
    )
    return first + "".join(moved)


def shift(text: str, old: str, new: str) -> str:
    """Move code that stood at the indent `old` to the indent `new`."""
    return map_indents(text, lambda was: new + was[len(old) :] if was.startswith(old) else was)


def clean(raw: str) -> str:
    """A TOML value as plain code: LF line ends, no common indent, no space around it."""
    lines = split_lines(re.sub(NEWLINE, "\n", raw))
    code = (line for line in lines if line.strip() and not line.lstrip().startswith("#"))
    margin = margin_of(next(code, ""))
    return "".join(line.removeprefix(margin) for line in lines).strip()

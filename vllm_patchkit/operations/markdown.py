"""Writes Markdown, with any markup in a user's text escaped."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from vllm_patchkit.runtime.text import escape_controls, one_line

_MARKUP = re.compile(
    r"[\\`*\[\]|~#$@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore, except between two letters or digits
    r"|^[-+=]|(?<=^\d)[.)](?= )"  # the start of a list item or of a heading's underline
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ADDRESS = re.compile(r"https?://[^\s<>|`\\]+")


def text(value: str) -> str:
    """The value on one line, with all markup in it escaped."""
    return _MARKUP.sub(r"\\\g<0>", one_line(value).translate(_ENTITIES))


def code(value: str) -> str:
    """The value as a code span, or as escaped text where a span would break in a table."""
    value = one_line(value)
    if not value or any(char in value for char in "`|<"):
        return text(value)
    return f"`{value}`"


def link(address: str) -> str:
    """A web address as a link, and anything else as escaped text."""
    if _ADDRESS.fullmatch(address) and address.isprintable():
        return f"<{address}>"
    return text(address)


def folded(title: str, content: bytes, language: str = "") -> Iterator[str]:
    """The lines of a text that is shown when its title is clicked. No line can end the block."""
    body = escape_controls(content.decode(errors="backslashreplace").replace("\r\n", "\n"))
    longest_run = max(map(len, re.findall("`+", body)), default=0)
    fence = "`" * max(3, longest_run + 1)
    yield from (f"<details><summary>{title}</summary>", "", f"{fence}{language}")
    yield from (body.removesuffix("\n"), fence, "", "</details>")


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The lines of a table whose first row is its head."""
    head, *body = rows
    for row in (head, ["---"] * len(head), *body):
        yield f"| {' | '.join(row)} |"

"""Users' text, made safe to stand in Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from vllm_patchkit.runtime.text import one_line

_MARKUP = re.compile(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ADDRESS = re.compile(r"https?://[^\s<>|`\\]+")


def text(value: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(value).translate(_ENTITIES))


def code(value: str) -> str:
    """A code span that also holds within a table's cell."""
    value = one_line(value)
    return text(value) if set(value) & set("`|<") or not value else f"`{value}`"


def link(address: str) -> str:
    return (
        f"<{address}>" if _ADDRESS.fullmatch(address) and address.isprintable() else text(address)
    )


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    head, *body = rows
    for row in (head, ["---"] * len(head), *body):
        yield f"| {' | '.join(row)} |"

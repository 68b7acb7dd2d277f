"""Puts new text in place of whole lines of a file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import Source, split_lines


class Splice(NamedTuple):
    """New text for whole lines, counted from 1."""

    lines: range
    text: str


def spliced(source: Source, splices: Sequence[Splice]) -> bytes:
    """The file, with the text of each splice in place of its lines."""
    old = list(source.lines)
    lacks_last_end = bool(old) and not old[-1].endswith(("\r", "\n"))
    if lacks_last_end:
        old[-1] += source.newline(len(old))
    new: list[str] = []
    done = 1
    for splice in sorted(splices, key=lambda splice: (splice.lines.start, splice.lines.stop)):
        if splice.lines.start < done:
            raise overlap(source, splice.lines.start)
        new += old[done - 1 : splice.lines.start - 1]
        new += split_lines(splice.text)
        done = splice.lines.stop
        if len(old) in splice.lines and not splice.text:
            lacks_last_end = False  # the line that lacked it is gone
    new += old[done - 1 :]
    if lacks_last_end:
        new[-1] = new[-1].rstrip("\r\n")
    return _encode("".join(new), source.encoding)


def overlap(source: Source, line: int) -> RefusalError:
    """The error for two changes of the same code."""
    remedy = "lengthen `find`, so that it matches only one of them"
    return RefusalError("the matches overlap", remedy, line, source.excerpt([line]))


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        message = f"the file's encoding, {encoding}, cannot hold {character!r}"
        remedy = f"write it as an escape, {character!a}, or leave it out"
        raise RefusalError(message, remedy) from None

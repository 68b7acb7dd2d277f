"""Reads the hunks of one file."""

from __future__ import annotations

import re

from vllm_patchkit.edits.diff.cursor import Cursor
from vllm_patchkit.edits.diff.parts import Hunk, MalformedError, context_at_start

_HEADER = rb"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@"
_USUAL_CONTEXT = 3


def read_hunks(cursor: Cursor, saved_with_crlf: bool) -> tuple[Hunk, ...]:
    hunks = []
    while cursor.raw().startswith(b"@@"):
        hunks.append(_read_hunk(cursor, saved_with_crlf))
        cursor.skip_blank_lines()
    if not hunks:
        raise MalformedError("is truncated: no hunk follows the file's names", cursor.at)
    _refuse_surplus(cursor, hunks[-1])
    return tuple(sorted(hunks, key=lambda hunk: hunk.old_start))


def _read_hunk(cursor: Cursor, saved_with_crlf: bool) -> Hunk:
    line = cursor.number
    if not (header := re.match(_HEADER, cursor.take())):
        raise MalformedError("has a hunk header that is not `@@ -N,N +N,N @@`", line)
    old_line, old_count, new_line, new_count = (int(number or 1) for number in header.groups())
    rows, old_lack, new_lack = _read_rows(cursor, old_count, new_count, saved_with_crlf)
    if old_lack or new_lack:
        rows += _lost_blank_lines(rows, old_lack, new_lack, line)
    # A side without lines names the line before it.
    starts = max(old_line - bool(old_count), 0), max(new_line - bool(new_count), 0)
    return _checked(Hunk(line, *starts, tuple(rows), padded=bool(old_lack)))


def _read_rows(cursor: Cursor, old: int, new: int, crlf: bool) -> tuple[list[bytes], int, int]:
    """The rows, and how many each side still lacks at the end of the diff."""
    rows: list[bytes] = []
    while (old or new) and not cursor.at_end:
        row = cursor.raw().removesuffix(b"\r") if crlf else cursor.raw()
        row = b" " + row if row in (b"", b"\r") else row
        sign = row[:1]
        old, new = old - (sign != b"+"), new - (sign != b"-")
        if sign not in b" +-" or old < 0 or new < 0:
            message = "is truncated or malformed: this line does not fit its hunk's header"
            raise MalformedError(message, cursor.number)
        cursor.at += 1
        lacks_newline = cursor.raw().startswith(b"\\")
        cursor.at += lacks_newline
        rows.append(row if lacks_newline else row + b"\n")
    return rows, old, new


def _lost_blank_lines(rows: list[bytes], old_lack: int, new_lack: int, line: int) -> list[bytes]:
    """Editors drop blank lines at the end of a file. The target must then have them."""
    leading, trailing = context_at_start(tuple(rows)), context_at_start(tuple(reversed(rows)))
    fits = old_lack == new_lack and trailing + old_lack <= max(leading, _USUAL_CONTEXT)
    if not fits or leading == len(rows):
        raise MalformedError("is truncated: it ends within this hunk", line)
    return [b" \r\n" if rows[-1].endswith(b"\r\n") else b" \n"] * old_lack


def _checked(hunk: Hunk) -> Hunk:
    if context_at_start(hunk.rows) == len(hunk.rows):
        raise MalformedError("has a hunk that changes nothing", hunk.line)
    for side in hunk.side(b"+"), hunk.side(b"-"):
        if b"" in side or not all(line.endswith(b"\n") for line in side[:-1]):
            raise MalformedError("has a misplaced `\\ No newline at end of file`", hunk.line)
    return hunk


def _refuse_surplus(cursor: Cursor, last: Hunk) -> None:
    """Lines past the header's count would be dropped without a word."""
    line = cursor.peek()
    is_separator = line.rstrip() in (b"--", b"---") or cursor.at_file_names()
    if line.startswith((b"+", b"-", b" ")) and not is_separator:
        message = f"is truncated or malformed: the hunk at line {last.line} ends before this line"
        raise MalformedError(message, cursor.number)

"""Turns a diff's text into its files, with their names as written."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vllm_patchkit.edits.diff.cursor import Cursor
from vllm_patchkit.edits.diff.git_header import read_git_header
from vllm_patchkit.edits.diff.hunks import read_hunks
from vllm_patchkit.edits.diff.mail import skip_message, starts_mail
from vllm_patchkit.edits.diff.names import name_and_date, name_pair, unquoted
from vllm_patchkit.edits.diff.parts import FileDiff, MalformedError
from vllm_patchkit.edits.diff.screening import refuse_other_formats, screened

ONLY_NAMED = "only named"


def parse(text: bytes) -> list[FileDiff]:
    entries = list(_entries(Cursor(screened(text))))
    if all(entry.unsupported == ONLY_NAMED for entry in entries):
        raise MalformedError("holds no unified diff: no `---` and `+++` lines name a file", 1)
    return entries


def _entries(cursor: Cursor) -> Iterator[FileDiff]:
    commit = 0
    while not cursor.at_end:
        line = cursor.peek()
        commit += starts_mail(line) or line.startswith(b"commit ")
        if starts_mail(line):
            skip_message(cursor)
        elif line.startswith(b"diff --git "):
            yield _git_file(cursor)._replace(commit=commit)
        elif cursor.at_file_names():
            yield _plain_file(cursor)._replace(commit=commit)
        elif remark := _remark(cursor):
            yield remark._replace(commit=commit)


def _git_file(cursor: Cursor) -> FileDiff:
    entry, is_whole = read_git_header(cursor)
    if not cursor.at_file_names():
        if not is_whole or cursor.raw().startswith((b"--- ", b"rename ", b"copy ")):
            raise MalformedError("is truncated: this file's change is missing", entry.line)
        return entry
    plain = _plain_file(cursor)
    old, new = plain.old and entry.old, plain.new and entry.new
    return _checked(
        entry._replace(old=old, new=new, hunks=plain.hunks, open_ended=plain.open_ended)
    )


def _plain_file(cursor: Cursor) -> FileDiff:
    line, saved_with_crlf = cursor.number, cursor.raw(1).endswith(b"\r")
    old, old_at_epoch = name_and_date(cursor.take())
    new, new_at_epoch = name_and_date(cursor.take())
    refuse_other_formats(cursor.peek(), cursor.number, b"")
    hunks = read_hunks(cursor, saved_with_crlf)
    # Files of reproducible builds bear the epoch's date too, so the side must also be empty.
    if old_at_epoch and not any(hunk.side(b"+") or hunk.old_start for hunk in hunks):
        old = None
    if new_at_epoch and not any(hunk.side(b"-") or hunk.new_start for hunk in hunks):
        new = None
    open_ended = cursor.at_end and not cursor.is_terminated and cursor.lines[-1][:1] == b"+"
    return _checked(FileDiff(line, old, new, hunks, open_ended=open_ended))


def _checked(entry: FileDiff) -> FileDiff:
    if not entry.names or (entry.move and None in (entry.old, entry.new)):
        raise MalformedError("is malformed: a file's name is missing", entry.line)
    for name, other_sign in (entry.old, b"+"), (entry.new, b"-"):
        if name is None and any(hunk.side(other_sign) for hunk in entry.hunks):
            raise MalformedError("is malformed: it gives lines of an absent file", entry.line)
    return entry


def _remark(cursor: Cursor) -> FileDiff | None:
    """Takes a line between files. diff reports some changes in such a line alone."""
    number, line = cursor.number, cursor.take()
    refuse_other_formats(line, number, cursor.peek())
    if line.startswith(b"@@ -"):
        raise MalformedError("has a hunk with no `---` and `+++` lines before it", number)
    if cursor.at_end and line.startswith((b"--- ", b"diff -")):
        raise MalformedError("is truncated: this file's change is missing", number)
    if line.startswith(b"Only in ") and b": " in line:
        name = unquoted(line.removeprefix(b"Only in ").replace(b": ", b"/", 1))
        return FileDiff(number, None, name, unsupported=ONLY_NAMED)
    if found := re.fullmatch(rb"(Binary files|Files|Symbolic links) (.+) differ", line):
        kind = "a symbolic link" if line.startswith(b"S") else "a binary file"
        if names := name_pair(found[2], b" and "):
            return FileDiff(number, *names, unsupported=kind)
    return None

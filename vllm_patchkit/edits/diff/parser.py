"""Turns a diff's text into one FileDiff for each file, with the names as they are written."""

from __future__ import annotations

import re

from vllm_patchkit.edits.diff.paths import read_name_line, split_names, strip_git_prefixes, unquote
from vllm_patchkit.edits.diff.values import (
    BOM,
    ONLY_NAMED,
    USUAL_CONTEXT,
    FileDiff,
    Hunk,
    MalformedError,
    Move,
    leading_context,
    trailing_context,
)
from vllm_patchkit.model.characters import stray_character

LARGEST_DIFF = 64 << 20

_HUNK_HEADER = rb"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@"
_GIT_FIELD = (
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.+)"
)
_SPECIAL_MODES = {b"120000": "a symbolic link", b"160000": "a submodule"}
_EMPTY_FILE_BLOBS = ("e69de29", "473a0f4")  # SHA-1 and SHA-256
_CHANGE_IS_MISSING = "is truncated: this file's change is missing"


class _Cursor:
    """A position in the lines of a diff. The lines have no LF, and past the end they are empty."""

    def __init__(self, text: bytes) -> None:
        self.lines = text.removesuffix(b"\n").split(b"\n")
        self.has_final_newline = text.endswith(b"\n")
        self.index = 0

    @property
    def line_number(self) -> int:
        return self.index + 1

    @property
    def at_end(self) -> bool:
        return self.index >= len(self.lines)

    def raw(self, ahead: int = 0) -> bytes:
        """The current line, or a later one, with any CR that it ends in."""
        if self.index + ahead < len(self.lines):
            return self.lines[self.index + ahead]
        return b""

    def peek(self) -> bytes:
        """The current line, without its CR."""
        return self.raw().rstrip(b"\r")

    def take(self) -> bytes:
        """Returns the current line without its CR, and moves to the next."""
        line = self.peek()
        self.index += 1
        return line

    def at_file_names(self) -> bool:
        """Whether a `---` line and a `+++` line come next."""
        return self.raw().startswith(b"--- ") and self.raw(1).startswith(b"+++ ")


def parse(text: bytes) -> list[FileDiff]:
    """The changes in a diff, in its own order. Raises MalformedError."""
    try:
        return [part for part in _read_parts(text) if isinstance(part, FileDiff)]
    except MalformedError as error:
        lines = text.removeprefix(BOM).split(b"\n")
        line = lines[error.line - 1] if error.line and error.line <= len(lines) else b""
        stray = stray_character(line.decode(errors="replace"))
        if stray is None or error.has_own_remedy or line.startswith(b"```"):
            raise
        what, remedy = stray
        raise MalformedError(f"is malformed: this line {what}", error.line, remedy) from None


def text_around_files(text: bytes) -> bytes:
    """The rest of a diff, such as commit messages, with a blank line in place of each change."""
    return b"".join(b"\n" if isinstance(part, FileDiff) else part for part in _read_parts(text))


def _read_parts(text: bytes) -> list[FileDiff | bytes]:
    """The changes in a diff, and the lines before, between and after them."""
    _refuse_other_files(text)
    cursor = _Cursor(text.removeprefix(BOM))
    parts: list[FileDiff | bytes] = []
    commit = 0
    while not cursor.at_end:
        start = cursor.index
        line = cursor.peek()
        if _starts_mail(line) or line.startswith(b"commit "):
            commit += 1
        entry = None
        if _starts_mail(line):
            _skip_mail_message(cursor)
        elif line.startswith(b"diff --git "):
            entry = _read_git_file(cursor)
        elif cursor.at_file_names():
            entry = _read_plain_file(cursor)
        else:
            entry = _read_line_between_files(cursor)
        if entry is None:
            parts += [other + b"\n" for other in cursor.lines[start : cursor.index]]
        else:
            parts.append(entry._replace(commit=commit))
    if all(part.unsupported == ONLY_NAMED for part in parts if isinstance(part, FileDiff)):
        raise MalformedError("holds no unified diff: no `---` and `+++` lines name a file", 1)
    return parts


# What is not a unified diff


def _refuse_other_files(text: bytes) -> None:
    """Raises MalformedError for what people save by mistake in place of a diff."""
    if len(text) > LARGEST_DIFF:
        message = f"is larger than the limit of {LARGEST_DIFF >> 20} MiB for a diff"
        raise MalformedError(message, None, "leave out the files that are not needed, or split it")
    if text.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in text[:2]:
        remedy = "save it as UTF-8; in PowerShell, use `git diff --output=FILE` in place of `>`"
        raise MalformedError("is UTF-16 text", 1, remedy)
    if b"\r@@ -" in text and b"\n@@ -" not in text:
        raise MalformedError(
            "has a CR alone at the end of its lines", 1, "save it with LF line ends"
        )
    start = text.removeprefix(BOM).lstrip()[:16]
    if not start:
        raise MalformedError("is empty", 1, "check the command that wrote it, and make it again")
    if start.lower().startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        remedy = "download the raw diff: add .diff to the pull request's address"
        raise MalformedError("is an HTML page, not a diff", 1, remedy)


def _refuse_other_formats(line: bytes, line_number: int, next_line: bytes = b"") -> None:
    """Raises MalformedError if a line outside the hunks shows a kind of diff that we don't read."""
    if re.match(rb"diff --(cc|combined) |@@@+ -\d", line):
        remedy = "compare with one parent: `git diff MERGE^ MERGE`"
        raise MalformedError("is a combined diff of a merge", line_number, remedy)
    if re.match(rb"\*{15}(\s|$)", line) and next_line.startswith(b"*** "):
        remedy = "make a unified one with `diff -u` or `git diff`"
        raise MalformedError("is a context diff", line_number, remedy)
    if re.fullmatch(rb"[\d,]+[acd][\d,]+", line) and next_line.startswith((b"<", b">")):
        remedy = "make a unified one with `diff -u` or `git diff`"
        raise MalformedError(
            "holds no unified diff here, but one in the old format", line_number, remedy
        )
    if re.match(rb"\x1b\[[0-9;]*m", line):
        remedy = "make it again with `git diff --no-color`"
        raise MalformedError("holds terminal colour codes", line_number, remedy)


# The text between files


def _starts_mail(line: bytes) -> bool:
    """Whether this is the first line of a commit as `git format-patch` writes it."""
    return line.startswith(b"From ") and bool(re.match(rb"From [0-9a-f]{40,64} ", line))


def _skip_mail_message(cursor: _Cursor) -> None:
    """Moves past a mail's commit message, which may itself quote a diff.

    The real diff is the one right after the diffstat, or else the first in the mail.
    """
    first_diff = None
    after_dashes = False
    after_diffstat = False
    cursor.index += 1
    while not cursor.at_end and not _starts_mail(cursor.raw()):
        line = cursor.peek()
        if line.startswith(b"diff -") or cursor.at_file_names():
            if after_diffstat:
                return
            if first_diff is None:
                first_diff = cursor.index
        if line == b"---":
            after_dashes = True
        if after_dashes and re.match(rb" \d+ files? changed", line):
            after_diffstat = True
        elif line and not line.startswith(b" "):
            after_diffstat = False
        cursor.index += 1
    if first_diff is not None:
        cursor.index = first_diff


def _read_line_between_files(cursor: _Cursor) -> FileDiff | None:
    """Reads one line. Most mean nothing, but `diff -r` reports some changes in a single line."""
    line_number = cursor.line_number
    line = cursor.take()
    _refuse_other_formats(line, line_number, cursor.peek())
    if line.startswith(b"@@ -"):
        raise MalformedError("has a hunk with no `---` and `+++` lines before it", line_number)
    if cursor.at_end and line.startswith((b"--- ", b"diff -")):
        raise MalformedError(_CHANGE_IS_MISSING, line_number)
    if line.startswith(b"Only in ") and b": " in line:
        name = unquote(line.removeprefix(b"Only in ").replace(b": ", b"/", 1))
        return FileDiff(line_number, None, name, unsupported=ONLY_NAMED)
    if other_kind := re.fullmatch(rb"File .+ is a .+ while file (.+) is a .+", line):
        return FileDiff(line_number, None, unquote(other_kind[1]), unsupported=ONLY_NAMED)
    if submodule := re.match(rb"Submodule (.+) [0-9a-f]{7,}\.\.\.?[0-9a-f]{7,}", line):
        return FileDiff(line_number, None, unquote(submodule[1]), unsupported=ONLY_NAMED)
    found = re.fullmatch(rb"(?P<kind>Binary files|Files|Symbolic links) (?P<names>.+) differ", line)
    if found and (names := split_names(found["names"], b" and ")):
        old, new = names
        if found["kind"] == b"Symbolic links":
            return FileDiff(line_number, old, new, unsupported="a symbolic link")
        return FileDiff(line_number, old, new, unsupported="a binary file")
    return None


# One file


def _read_plain_file(cursor: _Cursor) -> FileDiff:
    """Reads a file's `---` and `+++` lines, and its hunks."""
    line_number = cursor.line_number
    saved_with_crlf = cursor.raw(1).endswith(b"\r")
    old, old_is_dated_1970 = read_name_line(cursor.take())
    new, new_is_dated_1970 = read_name_line(cursor.take())
    _refuse_other_formats(cursor.peek(), cursor.line_number)
    hunks = _read_hunks(cursor, saved_with_crlf)
    # `diff -N` dates an absent file 1970. So do reproducible builds, so the side must be empty too.
    if old_is_dated_1970 and not any(hunk.old_lines() or hunk.old_start for hunk in hunks):
        old = None
    if new_is_dated_1970 and not any(hunk.new_lines() or hunk.new_start for hunk in hunks):
        new = None
    ends_within_a_line = cursor.at_end and not cursor.has_final_newline
    may_be_cut = ends_within_a_line and cursor.lines[-1].startswith(b"+")
    entry = FileDiff(line_number, old, new, hunks, may_be_cut=may_be_cut)
    _check_names(entry)
    return entry


def _read_git_file(cursor: _Cursor) -> FileDiff:
    """Reads a file's `diff --git` line, the fields after it, and its hunks if it has any."""
    line_number = cursor.line_number
    first_line = cursor.take()
    while cursor.peek() == first_line:  # Git and GNU patch both read a line that was pasted twice.
        cursor.index += 1
    names = split_names(first_line.removeprefix(b"diff --git "))
    fields: dict[str, bytes] = {}
    while field := re.match(_GIT_FIELD, cursor.peek()):
        key, value = field.groups()
        fields[key.decode()] = value.rstrip()
        cursor.index += 1
    entry = _with_git_fields(_git_entry(line_number, names, fields), fields)
    if cursor.peek().startswith((b"GIT binary patch", b"Binary files ")):
        cursor.index += 1
        entry = entry._replace(unsupported="a binary file")

    if not cursor.at_file_names():
        header_is_cut = cursor.raw().startswith((b"--- ", b"rename ", b"copy "))
        if header_is_cut or not _is_complete_without_hunks(entry, fields):
            raise MalformedError(_CHANGE_IS_MISSING, line_number)
        return entry

    body = _read_plain_file(cursor)
    entry = entry._replace(hunks=body.hunks, may_be_cut=body.may_be_cut)
    # The names come from git's header, unless the `---` or `+++` line says that there is none.
    if not body.old:
        entry = entry._replace(old=body.old)
    if not body.new:
        entry = entry._replace(new=body.new)
    _check_names(entry)
    return entry


def _git_entry(line: int, names: tuple[str, str] | None, fields: dict[str, bytes]) -> FileDiff:
    """An entry with only its names, from the `diff --git` line's `names` and the fields below."""
    had_prefixes = names is None or strip_git_prefixes(*names) != names
    for move in (Move.RENAME, Move.COPY):
        source = fields.get(f"{move.value} from")
        destination = fields.get(f"{move.value} to")
        if source is not None and destination is not None:
            return FileDiff(
                line, unquote(source), unquote(destination), move=move, had_prefixes=had_prefixes
            )
    if names is None:
        raise MalformedError("is truncated or malformed: this line does not name two files", line)
    old, new = strip_git_prefixes(*names)
    entry = FileDiff(line, old, new, had_prefixes=had_prefixes)
    if "new file mode" in fields:
        return entry._replace(old=None)
    if "deleted file mode" in fields:
        return entry._replace(new=None)
    return entry


def _with_git_fields(entry: FileDiff, fields: dict[str, bytes]) -> FileDiff:
    """The entry with what git's header says of the file's kind, mode and hashes."""
    modes = [value for key, value in fields.items() if key.endswith("mode")]
    if not all(re.fullmatch(rb"[0-7]{6}", mode) for mode in modes):
        raise MalformedError("is truncated or malformed: this file has no valid mode", entry.line)
    hashes, _, unchanged_mode = fields.get("index", b"").partition(b" ")
    for mode in [*modes, unchanged_mode]:
        if mode in _SPECIAL_MODES:
            entry = entry._replace(unsupported=_SPECIAL_MODES[mode])
            break
    if new_mode := fields.get("new mode") or fields.get("new file mode"):
        entry = entry._replace(executable=bool(int(new_mode, 8) & 0o100))
    if blobs := re.match(rb"(?P<old>[0-9a-f]{7,})\.\.(?P<new>[0-9a-f]{7,})", hashes):
        entry = entry._replace(old_blob=blobs["old"].decode(), new_blob=blobs["new"].decode())
    return entry


def _is_complete_without_hunks(entry: FileDiff, fields: dict[str, bytes]) -> bool:
    """Whether git's header is the whole change, as for a rename, a mode or an empty file."""
    if entry.unsupported:
        return True
    if entry.new is None:  # `git diff -D` gives only the hash of a deleted file.
        return "index" not in fields or bool(entry.old_blob)
    if entry.old is None:
        return "index" not in fields or entry.new_blob.startswith(_EMPTY_FILE_BLOBS)
    if entry.old_blob != entry.new_blob or fields.get("similarity index", b"100%") != b"100%":
        return False
    return entry.move is not None or "new mode" in fields


def _check_names(entry: FileDiff) -> None:
    """Raises MalformedError if the entry lacks a name that its move or its hunks need."""
    if not entry.names or (entry.move and None in (entry.old, entry.new)):
        raise MalformedError("is malformed: a file's name is missing", entry.line)
    for hunk in entry.hunks:
        if (entry.old is None and hunk.old_lines()) or (entry.new is None and hunk.new_lines()):
            raise MalformedError("is malformed: it gives lines of an absent file", entry.line)


# Hunks


def _read_hunks(cursor: _Cursor, saved_with_crlf: bool) -> tuple[Hunk, ...]:
    """Reads the hunks of one file, and sorts them by their place in it."""
    hunks = []
    while cursor.raw().startswith(b"@@"):
        hunks.append(_read_hunk(cursor, saved_with_crlf))
        while not cursor.at_end and not cursor.raw().strip():
            cursor.index += 1
    if not hunks:
        raise MalformedError("is truncated: no hunk follows the file's names", cursor.index)

    # Rows beyond the count in the last hunk's header must not be dropped in silence.
    line = cursor.peek()
    is_separator = line.rstrip() in (b"--", b"---") or cursor.at_file_names()
    if line.startswith((b"+", b"-", b" ")) and not is_separator:
        last = hunks[-1]
        message = f"is truncated or malformed: the hunk at line {last.line} ends before this line"
        raise MalformedError(message, cursor.line_number)
    return tuple(sorted(hunks, key=lambda hunk: hunk.old_start))


def _read_hunk(cursor: _Cursor, saved_with_crlf: bool) -> Hunk:
    """Reads an `@@` line and as many rows as it announces."""
    line_number = cursor.line_number
    line = cursor.take()
    header = re.match(_HUNK_HEADER, line)
    if header is None:
        raise MalformedError("has a hunk header that is not `@@ -N,N +N,N @@`", line_number)
    old_line, old_count, new_line, new_count = map(int, header.groups(default=b"1"))

    rows = []
    old_left, new_left = old_count, new_count
    while (old_left or new_left) and not cursor.at_end:
        row_number = cursor.line_number
        row = _read_row(cursor, saved_with_crlf)
        sign = row[:1]
        if sign != b"+":
            old_left -= 1
        if sign != b"-":
            new_left -= 1
        if sign not in (b" ", b"+", b"-") or old_left < 0 or new_left < 0:
            message = "is truncated or malformed: this line does not fit its hunk's header"
            raise MalformedError(message, row_number)
        rows.append(row)
    if old_left or new_left:
        rows += _lost_blank_rows(rows, old_left, new_left, line_number)

    old_start = _start_index(old_line, old_count)
    new_start = _start_index(new_line, new_count)
    heading = line[header.end() :].strip()
    hunk = Hunk(line_number, old_start, new_start, tuple(rows), old_left > 0, heading)
    _check_hunk(hunk)
    return hunk


def _read_row(cursor: _Cursor, saved_with_crlf: bool) -> bytes:
    """Reads one row of a hunk, and gives it the line end that it has in the file."""
    row = cursor.raw()
    cursor.index += 1
    if saved_with_crlf:
        row = row.removesuffix(b"\r")
    if row in (b"", b"\r"):  # An editor has stripped the space from a blank line of context.
        row = b" " + row
    if cursor.raw().startswith(b"\\"):  # "\ No newline at end of file"
        cursor.index += 1
        return row
    return row + b"\n"


def _start_index(line: int, count: int) -> int:
    """Where one side of a hunk starts, counted from 0, given its numbers in the `@@` line."""
    if count == 0:  # A side without lines names the line before it.
        return line
    return max(line - 1, 0)


def _lost_blank_rows(rows: list[bytes], old_left: int, new_left: int, line: int) -> list[bytes]:
    """The blank context that completes a hunk which the diff ends within.

    Editors drop blank lines at the end of a file. Raises MalformedError if more than that is lost.
    """
    leading = leading_context(rows)
    has_change = leading < len(rows)
    room = max(leading, USUAL_CONTEXT) - trailing_context(rows)
    if not has_change or old_left != new_left or old_left > room:
        raise MalformedError("is truncated: it ends within this hunk", line)
    blank = b" \r\n" if rows[-1].endswith(b"\r\n") else b" \n"
    return [blank] * old_left


def _check_hunk(hunk: Hunk) -> None:
    """Raises MalformedError for a hunk with no change, or with a line end missing in its middle."""
    if leading_context(hunk.rows) == len(hunk.rows):
        raise MalformedError("has a hunk that changes nothing", hunk.line)
    for lines in (hunk.old_lines(), hunk.new_lines()):
        if b"" in lines or not all(line.endswith(b"\n") for line in lines[:-1]):
            raise MalformedError("has a misplaced `\\ No newline at end of file`", hunk.line)

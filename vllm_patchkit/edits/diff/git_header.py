"""Reads what git says of a file between `diff --git` and its hunks."""

from __future__ import annotations

import re

from vllm_patchkit.edits.diff.cursor import Cursor
from vllm_patchkit.edits.diff.names import name_pair, unquoted, without_git_prefixes
from vllm_patchkit.edits.diff.parts import FileDiff, MalformedError

_FIELD = (
    rb"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.+)"
)
_NOT_FILES = {b"120000": "a symbolic link", b"160000": "a submodule"}
_EMPTY_BLOBS = ("e69de29", "473a0f4")  # SHA-1 and SHA-256


def read_git_header(cursor: Cursor) -> tuple[FileDiff, bool]:
    """The file without its hunks, and whether the header is a whole change without any."""
    line = cursor.number
    names = name_pair(cursor.take().removeprefix(b"diff --git "))
    fields: dict[str, bytes] = {}
    while field := re.match(_FIELD, cursor.peek()):
        fields[field[1].decode()] = field[2].rstrip()
        cursor.at += 1
    entry = _with_modes(_named(line, names, fields), fields)
    if blobs := re.match(rb"([0-9a-f]{7,})\.\.([0-9a-f]{7,})", fields.get("index", b"")):
        entry = entry._replace(old_blob=blobs[1].decode(), new_blob=blobs[2].decode())
    if cursor.peek().startswith((b"GIT binary patch", b"Binary files ")):
        cursor.at += 1
        entry = entry._replace(unsupported="a binary file")
    return entry, _needs_no_hunks(entry, fields)


def _named(line: int, names: tuple[str, str] | None, fields: dict[str, bytes]) -> FileDiff:
    for move in "rename", "copy":
        if f"{move} from" in fields and f"{move} to" in fields:
            old, new = unquoted(fields[f"{move} from"]), unquoted(fields[f"{move} to"])
            return FileDiff(line, old, new, move=move)
    if names is None:
        raise MalformedError("is truncated or malformed: this line does not name two files", line)
    old, new = without_git_prefixes(*names)
    if "new file mode" in fields:
        return FileDiff(line, None, new)
    return FileDiff(line, old, None if "deleted file mode" in fields else new)


def _with_modes(entry: FileDiff, fields: dict[str, bytes]) -> FileDiff:
    modes = [value for key, value in fields.items() if key.endswith("mode")]
    if not all(re.fullmatch(rb"[0-7]{6}", mode) for mode in modes):
        raise MalformedError("is truncated or malformed: this file has no valid mode", entry.line)
    modes.append(fields.get("index", b"").partition(b" ")[2])
    kind = next((_NOT_FILES[mode] for mode in modes if mode in _NOT_FILES), "")
    new_mode = fields.get("new mode") or fields.get("new file mode")
    executable = bool(int(new_mode, 8) & 0o100) if new_mode else None
    return entry._replace(unsupported=kind, executable=executable)


def _needs_no_hunks(entry: FileDiff, fields: dict[str, bytes]) -> bool:
    if entry.unsupported:
        return True
    if entry.new is None:  # `git diff -D` gives a deleted file's hash alone
        return "index" not in fields or bool(entry.old_blob)
    if entry.old is None:
        return "index" not in fields or entry.new_blob.startswith(_EMPTY_BLOBS)
    is_same_text = entry.old_blob == entry.new_blob
    is_same_text &= fields.get("similarity index", b"100%") == b"100%"
    return is_same_text and bool(entry.move or "new mode" in fields)

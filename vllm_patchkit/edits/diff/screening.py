"""Recognises what people save by mistake in place of a diff."""

from __future__ import annotations

import re

from vllm_patchkit.edits.diff.parts import MalformedError

LARGEST_DIFF = 64 << 20
BOM = b"\xef\xbb\xbf"

_OTHER_FORMATS = (
    (
        rb"diff --(cc|combined) |@@@+ -\d",
        "is a combined diff of a merge",
        "compare with one parent: `git diff MERGE^ MERGE`",
    ),
    (rb"\*{15}(\s|$)", "is a context diff", "make a unified one with `diff -u` or `git diff`"),
    (
        rb"\x1b\[[0-9;]*m",
        "holds terminal colour codes",
        "make it again with `git diff --no-color`",
    ),
)


def screened(text: bytes) -> bytes:
    """The text without its BOM."""
    if len(text) > LARGEST_DIFF:
        message = f"is larger than the limit of {LARGEST_DIFF >> 20} MiB for a diff"
        raise MalformedError(message, None, "leave out the files that are not needed, or split it")
    if text.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in text[:2]:
        remedy = "save it as UTF-8; in PowerShell, use `git diff --output=FILE` in place of `>`"
        raise MalformedError("is UTF-16 text", 1, remedy)
    text = text.removeprefix(BOM)
    if not text.strip():
        raise MalformedError("is empty", 1, "check the command that wrote it, and make it again")
    if text.lstrip()[:16].lower().startswith((b"<!doctype", b"<html", b"<head", b"<?xml")):
        remedy = "download the raw diff: add .diff to the pull request's address"
        raise MalformedError("is an HTML page, not a diff", 1, remedy)
    return text


def refuse_other_formats(line: bytes, number: int, following: bytes) -> None:
    """For a line outside any hunk or commit message."""
    if line.startswith(b"*") and not following.startswith(b"*** "):
        return
    for pattern, message, remedy in _OTHER_FORMATS:
        if re.match(pattern, line):
            raise MalformedError(message, number, remedy)

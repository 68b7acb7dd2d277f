"""Applies one file's hunks to its bytes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from vllm_patchkit.edits.diff.complaints import MORE_CONTEXT
from vllm_patchkit.edits.diff.parts import ANY_BLOB, FileDiff, Hunk
from vllm_patchkit.edits.diff.placement import Placer, at_stated_lines
from vllm_patchkit.edits.diff.probe import Fit
from vllm_patchkit.edits.diff.screening import BOM
from vllm_patchkit.edits.diff.text import Text
from vllm_patchkit.runtime.errors import ConflictError, Problem


def patched(entry: FileDiff, data: bytes) -> bytes:
    """`data` with the hunks that it lacks. Raises ConflictError, without the file's name."""
    result = _patched_once(entry, data)
    if result == data:
        return data
    if entry.open_ended and is_blob(data, entry.old_blob):
        require_whole(entry, result)
    if _would_change(entry, result):
        message = "the diff has too little context to know its own result, and would apply twice"
        raise ConflictError(Problem(message, MORE_CONTEXT))
    return result


def is_patched(entry: FileDiff, data: bytes) -> bool:
    try:
        return _patched_once(entry, data) == data
    except ConflictError:
        return False


def require_whole(entry: FileDiff, result: bytes) -> None:
    if entry.new_blob and not is_blob(result, entry.new_blob):
        message = "the diff is truncated: it ends within a line, and its result has another hash"
        raise ConflictError(Problem(message, "save the whole diff again"))


def whole_side(entry: FileDiff, without: bytes) -> bytes:
    return b"".join(line for hunk in entry.hunks for line in hunk.side(without))


def is_same_text(first: bytes, second: bytes) -> bool:
    return _plain(first) == _plain(second)


def is_blob(data: bytes, blob: str) -> bool:
    """Whether git's `index` line names these bytes, as they are or as checked in with LF."""
    if blob in ("", ANY_BLOB):
        return blob == ANY_BLOB
    return any(
        hashlib.new(name, b"blob %d\0%b" % (len(form), form), usedforsecurity=False)
        .hexdigest()
        .startswith(blob)
        for form in {data, _plain(data)}
        for name in ("sha256" if len(blob) > 40 else "sha1",)
    )


def _plain(data: bytes) -> bytes:
    return data.removeprefix(BOM).replace(b"\r\n", b"\n")


def _would_change(entry: FileDiff, data: bytes) -> bool:
    try:
        return _patched_once(entry, data) != data
    except ConflictError:
        return False


def _patched_once(entry: FileDiff, data: bytes) -> bytes:
    if not entry.hunks:
        return data
    text = Text(data, entry.hunks)
    if is_blob(data, entry.new_blob) and at_stated_lines(text, entry.hunks, done=True):
        return data
    is_original = is_blob(data, entry.old_blob)
    fits = at_stated_lines(text, entry.hunks, done=False) if is_original else None
    is_other_file = bool(entry.old_blob) and not is_original
    fits = fits or Placer(text, entry.hunks, is_other_file).place_all()
    return text.bom + b"".join(_spliced(text, entry.hunks, fits))


def _spliced(text: Text, hunks: tuple[Hunk, ...], fits: list[Fit]) -> Iterator[bytes]:
    copied = 0
    for hunk, fit in zip(hunks, fits, strict=True):
        if not fit.done:
            yield from text.lines[copied : fit.start]
            yield from _new_lines(text, hunk, fit.start)
            copied = fit.end
    yield from text.lines[copied:]


def _new_lines(text: Text, hunk: Hunk, start: int) -> Iterator[bytes]:
    at = start
    for row in hunk.rows:
        if row.startswith(b"+"):
            yield text.in_own_style(row[1:], max(at - 1, start))
            continue
        if row.startswith(b" "):
            yield text.lines[at]
        at += 1

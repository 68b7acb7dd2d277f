"""Writes changes as a diff that `git apply` accepts, byte for byte in the files' own encodings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from difflib import diff_bytes, unified_diff
from hashlib import sha1
from io import BytesIO

from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree

_NO_NEWLINE = b"\n\\ No newline at end of file\n"


def git_diff(before: Tree, changes: Mapping[str, File | None]) -> bytes:
    parts = (file_diff(path, before.read(path), changes[path]) for path in sorted(changes))
    return b"".join(parts)


def file_diff(path: str, old: File | None, new: File | None) -> bytes:
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = b"diff --git %b %b\n" % (a, b) + _mode_lines(old, new)
    a, b = a if old else b"/dev/null", b if new else b"/dev/null"
    old_data, new_data = old.data if old else b"", new.data if new else b""
    if old_data != new_data and (b"\0" in old_data or b"\0" in new_data):
        index = b"index %b..%b\n" % (_blob_id(old), _blob_id(new))
        return head + index + b"Binary files %b and %b differ\n" % (a, b)
    return head + b"".join(_hunks(a, b, old_data, new_data))


def _mode_lines(old: File | None, new: File | None) -> bytes:
    if old and new:
        changed = _mode(old) != _mode(new)
        return b"old mode %b\nnew mode %b\n" % (_mode(old), _mode(new)) if changed else b""
    return b"%b file mode %b\n" % (b"new" if new else b"deleted", _mode(old or new))


def _mode(file: File | None) -> bytes:
    return b"100755" if file and file.mode & 0o100 else b"100644"


def _hunks(a: bytes, b: bytes, old: bytes, new: bytes) -> Iterator[bytes]:
    # A tab ends a name with a space in it; BytesIO splits at LF alone, as git does.
    a, b = (name + b"\t" * (b" " in name) for name in (a, b))
    for line in diff_bytes(unified_diff, BytesIO(old).readlines(), BytesIO(new).readlines(), a, b):
        yield line if line.endswith(b"\n") else line + _NO_NEWLINE


def _blob_id(file: File | None) -> bytes:
    if file is None:
        return b"0" * 40
    blob = sha1(b"blob %d\0" % len(file.data), usedforsecurity=False)
    blob.update(file.data)
    return blob.hexdigest().encode()


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = raw.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return raw if escaped == raw else b'"%b"' % escaped

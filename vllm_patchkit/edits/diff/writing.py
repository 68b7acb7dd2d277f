"""Writes changes as a diff that `git apply` accepts, byte for byte in the files' own encodings."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from io import BytesIO

from vllm_patchkit.edits.diff.comparing import HunkRange, changed_ranges
from vllm_patchkit.edits.diff.values import HEADING_START, USUAL_CONTEXT, WIDEST_HEADING, blob_hash
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree


def git_diff(before: Tree, changes: Mapping[str, File | None]) -> bytes:
    """The diff that makes these changes to the tree, in the order of their paths."""
    return b"".join(file_diff(path, before.read(path), changes[path]) for path in sorted(changes))


def file_diff(path: str, old: File | None, new: File | None) -> bytes:
    """The diff of one file. None stands for the side on which it is absent."""
    header = b"diff --git %b %b\n" % (_quote(f"a/{path}"), _quote(f"b/{path}"))
    header += _mode_lines(old, new)
    old_name, old_data = _name_and_data(f"a/{path}", old)
    new_name, new_data = _name_and_data(f"b/{path}", new)
    if old_data != new_data and (b"\0" in old_data or b"\0" in new_data):
        index = b"index %b..%b\n" % (_blob_id(old), _blob_id(new))
        return header + index + b"Binary files %b and %b differ\n" % (old_name, new_name)
    return header + _unified(old_name, new_name, old_data, new_data)


def _name_and_data(name: str, file: File | None) -> tuple[bytes, bytes]:
    """One side of a diff. An absent file is an empty one named /dev/null."""
    if file is None:
        return b"/dev/null", b""
    return _quote(name), file.data


def _mode_lines(old: File | None, new: File | None) -> bytes:
    """The lines of git's header for a file that is new, is deleted or changes its mode."""
    if new is None:
        return b"deleted file mode %b\n" % _git_mode(old)
    if old is None:
        return b"new file mode %b\n" % _git_mode(new)
    if _git_mode(old) != _git_mode(new):
        return b"old mode %b\nnew mode %b\n" % (_git_mode(old), _git_mode(new))
    return b""


def _git_mode(file: File | None) -> bytes:
    if file and file.mode & 0o100:
        return b"100755"
    return b"100644"


def _unified(old_name: bytes, new_name: bytes, old: bytes, new: bytes) -> bytes:
    """The `---` and `+++` lines and the hunks, or nothing if the texts are the same."""
    if old == new:
        return b""
    # A tab marks the end of a name that has a space in it.
    if b" " in old_name:
        old_name += b"\t"
    if b" " in new_name:
        new_name += b"\t"
    # BytesIO splits at LF alone, as git does.
    old_lines = BytesIO(old).readlines()
    new_lines = BytesIO(new).readlines()
    output = [b"--- %b\n+++ %b\n" % (old_name, new_name)]
    heading = b""
    searched = 0  # The lines before this one have been searched for a heading.
    for old_range, new_range, rows in _hunks(old_lines, new_lines, USUAL_CONTEXT):
        heading = _last_heading(old_lines[searched : old_range.start]) or heading
        searched = old_range.start
        output += [_header(old_range, new_range, heading), *rows]
    return b"".join(output)


def excerpt_diff(
    old: list[bytes],
    new: list[bytes],
    starts: tuple[int, int],
    heading: bytes = b"",
    context: int = USUAL_CONTEXT,
) -> bytes:
    """The hunks between excerpts of two files, which start at these lines, counted from 0."""
    old_start, new_start = starts
    output = []
    for old_range, new_range, rows in _hunks(old, new, context):
        old_in_file = range(old_start + old_range.start, old_start + old_range.stop)
        new_in_file = range(new_start + new_range.start, new_start + new_range.stop)
        output += [_header(old_in_file, new_in_file, heading), *rows]
    return b"".join(output)


def _hunks(
    old: list[bytes], new: list[bytes], context: int
) -> Iterator[tuple[range, range, list[bytes]]]:
    """Each hunk's old lines, its new lines, and its rows."""
    for changes in _group_into_hunks(changed_ranges(old, new), context):
        first, last = changes[0], changes[-1]
        leading = min(context, first.start)
        trailing = min(context, len(old) - last.stop)
        old_range = range(first.start - leading, last.stop + trailing)
        new_range = range(first.new_start - leading, last.new_stop + trailing)
        rows = []
        line = old_range.start
        for change in changes:
            rows += _rows(b" ", old[line : change.start])
            rows += _rows(b"-", old[change.start : change.stop])
            rows += _rows(b"+", new[change.new_start : change.new_stop])
            line = change.stop
        rows += _rows(b" ", old[line : old_range.stop])
        yield old_range, new_range, rows


def _header(old: range, new: range, heading: bytes) -> bytes:
    header = b"@@ -%b +%b @@ %b" % (_numbers(old), _numbers(new), heading)
    return header.rstrip() + b"\n"


def _group_into_hunks(changes: list[HunkRange], context: int) -> list[list[HunkRange]]:
    """The changes of each hunk. Two changes share a hunk if their contexts touch."""
    hunks: list[list[HunkRange]] = []
    for change in changes:
        if not hunks or change.start - hunks[-1][-1].stop > 2 * context:
            hunks.append([])
        hunks[-1].append(change)
    return hunks


def _last_heading(lines: list[bytes]) -> bytes:
    """The last of these lines that git would put into an `@@` line, cut as git cuts it."""
    for line in reversed(lines):
        if HEADING_START.match(line):
            heading = line[:WIDEST_HEADING]
            try:
                heading.decode()
            except UnicodeDecodeError as error:
                return heading[: error.start]
            return heading
    return b""


def _numbers(lines: range) -> bytes:
    """One side of an `@@` line. A side without lines names the line before it."""
    if not lines:
        return b"%d,0" % lines.start
    if len(lines) == 1:
        return b"%d" % (lines.start + 1)
    return b"%d,%d" % (lines.start + 1, len(lines))


def _rows(sign: bytes, lines: list[bytes]) -> list[bytes]:
    """Lines as the rows of a hunk, with git's note after one that has no line end."""
    rows = [sign + line for line in lines]
    if rows and not rows[-1].endswith(b"\n"):
        rows.append(b"\n\\ No newline at end of file\n")
    return rows


def _blob_id(file: File | None) -> bytes:
    """A file's hash in git's `index` line, which is all zeros for an absent one."""
    if file is None:
        return b"0" * 40
    return blob_hash(file.data).encode()


def _quote(name: str) -> bytes:
    """A name as git writes it: in quotes if it has a backslash or a quote."""
    raw = os.fsencode(name)
    escaped = raw.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    if escaped == raw:
        return raw
    return b'"%b"' % escaped

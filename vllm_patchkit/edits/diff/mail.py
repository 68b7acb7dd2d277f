"""Steps over the text of a `git format-patch` mail, which may itself look like a diff."""

from __future__ import annotations

import re

from vllm_patchkit.edits.diff.cursor import Cursor


def starts_mail(line: bytes) -> bool:
    return line.startswith(b"From ") and bool(re.match(rb"From [0-9a-f]{40,64} ", line))


def skip_message(cursor: Cursor) -> None:
    """Moves to the diff after the mail's diffstat, or else to the first diff in the mail."""
    first_diff, after_rule, after_stat = None, False, False
    cursor.at += 1
    while not cursor.at_end and not starts_mail(cursor.raw()):
        line = cursor.peek()
        if line.startswith(b"diff -") or cursor.at_file_names():
            if after_stat:
                return
            first_diff = first_diff or cursor.at
        after_rule |= line == b"---"
        is_summary = after_rule and bool(re.match(rb" \d+ files? changed", line))
        after_stat = is_summary or (after_stat and line[:1] in b" ")
        cursor.at += 1
    cursor.at = first_diff or cursor.at

"""A parsed diff, as values: the change to each file, its hunks, and git's hashes of the file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

BOM = b"\xef\xbb\xbf"
# The lines of context that git and diff write by default, on each side of a change.
USUAL_CONTEXT = 3
# The lines that git and `diff -p` take by default for a hunk's heading, and where git cuts them.
HEADING_START = re.compile(rb"[A-Za-z_$]")
WIDEST_HEADING = 80
# In place of a hash: any content will do.
ANY_BLOB = "*"
# In `FileDiff.unsupported`: the diff names the file, as in an `Only in` line, but lacks its text.
ONLY_NAMED = "only named"

_REMAKE = "make the diff again with `git diff`, and save it unchanged"
_OPPOSITE_SIGN = {b"+": b"-", b"-": b"+", b" ": b" "}


class MalformedError(Exception):
    """The text is not a usable diff. `line` is a line number in the diff itself."""

    def __init__(self, message: str, line: int | None = None, remedy: str = _REMAKE) -> None:
        super().__init__(message)
        self.message = message
        self.line = line
        self.remedy = remedy
        self.has_own_remedy = remedy != _REMAKE


class Hunk(NamedTuple):
    """One `@@` section of a diff."""

    line: int  # the number of its `@@` line in the diff
    old_start: int  # its first line in the old file, counted from 0
    new_start: int  # its first line in the new file, counted from 0
    rows: tuple[bytes, ...]  # its lines, each with its sign (`+`, `-` or a space) and line end
    padded: bool = False  # the diff ended early, and the rest was taken to be blank context
    heading: bytes = b""  # the text after its second `@@`, such as `def forward(`

    def old_lines(self) -> list[bytes]:
        """The lines before the change: the context and what is deleted, without signs."""
        return [row[1:] for row in self.rows if row[:1] != b"+"]

    def new_lines(self) -> list[bytes]:
        """The lines after the change: the context and what is added, without signs."""
        return [row[1:] for row in self.rows if row[:1] != b"-"]

    def changes_nothing(self) -> bool:
        """Whether it adds the very lines that it deletes."""
        return self.old_lines() == self.new_lines()

    def reversed(self) -> Hunk:
        """The hunk that undoes this one."""
        rows = tuple(_OPPOSITE_SIGN[row[:1]] + row[1:] for row in self.rows)
        return self._replace(old_start=self.new_start, new_start=self.old_start, rows=rows)


class Move(Enum):
    """How a file gets from its old name to its new one."""

    RENAME = "rename"
    COPY = "copy"
    FROM_OUTSIDE = "from outside"  # renamed or copied from a file that is not installed
    TO_OUTSIDE = "to outside"  # renamed to a file that is not installed


class FileDiff(NamedTuple):
    """The change to one file in one commit. The code calls it an entry of the diff."""

    line: int  # the number of its first line in the diff
    old: str | None  # the name before the change, or None for a new file
    new: str | None  # the name after the change, or None for a deleted file
    hunks: tuple[Hunk, ...] = ()
    move: Move | None = None
    old_blob: str = ""  # the hashes in git's `index` line, if there is one
    new_blob: str = ""
    executable: bool | None = None  # None leaves the mode as it is
    unsupported: str = ""  # what the file is if it is not text, such as "a binary file"
    commit: int = 0  # which commit of a series it belongs to
    may_be_cut: bool = False  # the diff ends in an added line that has no line end
    needs_proof: bool = True  # a hunk's result counts only if it cannot be there by chance
    had_prefixes: bool = False  # git's `a/` and `b/` have been taken off its names

    @property
    def names(self) -> tuple[str, ...]:
        """The old name and the new one, without None and without a repeat."""
        return tuple(dict.fromkeys(name for name in (self.old, self.new) if name is not None))

    @property
    def name(self) -> str:
        """The new name, or the old one if the file is deleted."""
        return self.names[-1]

    def old_text(self) -> bytes:
        """The old lines of all hunks: the whole file, if the diff deletes it."""
        return b"".join(line for hunk in self.hunks for line in hunk.old_lines())

    def new_text(self) -> bytes:
        """The new lines of all hunks: the whole file, if the diff creates it."""
        return b"".join(line for hunk in self.hunks for line in hunk.new_lines())

    def starts_from_nothing(self) -> bool:
        """Whether its only hunk is `@@ -0,0`, which is how some people write a new file."""
        if len(self.hunks) != 1:
            return False
        [hunk] = self.hunks
        return hunk.old_start == 0 and not hunk.old_lines()

    def reversed(self) -> FileDiff:
        """The change that undoes this one, apart from the mode. A copy is undone by deleting it."""
        if self.move is Move.COPY:
            return FileDiff(self.line, old=self.new, new=None, old_blob=ANY_BLOB)
        return FileDiff(
            self.line,
            old=self.new,
            new=self.old,
            hunks=tuple(hunk.reversed() for hunk in self.hunks),
            move=self.move,
            old_blob=self.new_blob,
            new_blob=self.old_blob,
            needs_proof=self.needs_proof,
        )


def leading_context(rows: Sequence[bytes]) -> int:
    """The number of context rows before a hunk's first change."""
    for count, row in enumerate(rows):
        if not row.startswith(b" "):
            return count
    return len(rows)


def trailing_context(rows: Sequence[bytes]) -> int:
    """The number of context rows after a hunk's last change."""
    return leading_context(rows[::-1])


def normalized(data: bytes) -> bytes:
    """The text without a BOM, and with LF for each CRLF."""
    return data.removeprefix(BOM).replace(b"\r\n", b"\n")


def blob_hash(data: bytes, algorithm: str = "sha1") -> str:
    """The hash that git gives a file with these bytes, in hex."""
    hasher = hashlib.new(algorithm, b"blob %d\0" % len(data), usedforsecurity=False)
    hasher.update(data)
    return hasher.hexdigest()


def matches_blob(data: bytes, blob: str) -> bool:
    """Whether a hash from git's `index` line is that of these bytes, as they are or with LF."""
    if not blob:
        return False
    if blob == ANY_BLOB:
        return True
    algorithm = "sha256" if len(blob) > 40 else "sha1"
    return any(blob_hash(form, algorithm).startswith(blob) for form in {data, normalized(data)})

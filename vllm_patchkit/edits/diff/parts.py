"""A parsed diff, as values."""

from __future__ import annotations

from typing import NamedTuple

REMAKE = "make the diff again with `git diff`, and save it unchanged"


class MalformedError(Exception):
    """The text is no usable diff. `line` counts the diff's own lines."""

    def __init__(self, message: str, line: int | None = None, remedy: str = REMAKE) -> None:
        super().__init__(message)
        self.message, self.line, self.remedy = message, line, remedy


class Hunk(NamedTuple):
    """`rows` begin with their sign. Starts count from 0, and `line` is the header's in the diff.

    `padded` says that the diff ended early, and blank context was assumed for the rest.
    """

    line: int
    old_start: int
    new_start: int
    rows: tuple[bytes, ...]
    padded: bool = False

    def side(self, without: bytes) -> list[bytes]:
        return [row[1:] for row in self.rows if row[:1] != without]

    def reversed(self) -> Hunk:
        signs = {b"+": b"-", b"-": b"+", b" ": b" "}
        rows = tuple(signs[row[:1]] + row[1:] for row in self.rows)
        return self._replace(old_start=self.new_start, new_start=self.old_start, rows=rows)


class FileDiff(NamedTuple):
    """The change to one file. A name is None on the side where the file is absent.

    `move` is "rename", "copy" or "". `unsupported` names a change that is not one of text.
    `open_ended` says that the diff stops within an added line, which may have been cut.
    """

    line: int
    old: str | None
    new: str | None
    hunks: tuple[Hunk, ...] = ()
    move: str = ""
    old_blob: str = ""
    new_blob: str = ""
    executable: bool | None = None
    unsupported: str = ""
    commit: int = 0
    open_ended: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in (self.old, self.new) if name is not None))

    @property
    def name(self) -> str:
        return self.names[-1]

    def reversed(self) -> FileDiff:
        if self.move == "copy":
            return FileDiff(self.line, self.new, None, old_blob=ANY_BLOB)
        hunks = tuple(hunk.reversed() for hunk in self.hunks)
        return FileDiff(
            self.line, self.new, self.old, hunks, self.move, self.new_blob, self.old_blob
        )


ANY_BLOB = "*"


def context_at_start(rows: tuple[bytes, ...]) -> int:
    return next((n for n, row in enumerate(rows) if row[:1] != b" "), len(rows))

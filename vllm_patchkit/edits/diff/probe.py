"""Where one hunk's two sides stand in a file."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from vllm_patchkit.edits.diff.parts import Hunk, context_at_start
from vllm_patchkit.edits.diff.text import NO_NEWLINE, Text

MOST_LISTED = 8
_FULL_CONTEXT = 3


class Fit(NamedTuple):
    """The lines start..end hold the hunk's result if `done`, and else its old side."""

    start: int
    end: int
    done: bool


class Probe:
    def __init__(self, hunk: Hunk, text: Text) -> None:
        self.hunk, self.text = hunk, text
        self.old, self.new = text.keys_of(hunk.side(b"+")), text.keys_of(hunk.side(b"-"))
        self.leading, self.trailing = context_at_start(hunk.rows), context_at_start(hunk.rows[::-1])
        has_context = bool(self.leading or self.trailing)
        is_short = self.leading < max(self.trailing, _FULL_CONTEXT)
        self.at_start = has_context and is_short and hunk.old_start == 0
        ends_file = any(key.endswith(NO_NEWLINE) for key in self.old[-1:] + self.new[-1:])
        self.at_end = ends_file or (has_context and not self.trailing)

    def side(self, done: bool) -> list[bytes]:
        return self.new if done else self.old

    def fit_at(self, line: int, done: bool) -> Fit | None:
        """An anchored hunk has one place, whatever `line` says."""
        block, keys = self.side(done), self.text.keys
        start = 0 if self.at_start else len(keys) - len(block) if self.at_end else line
        end = start + len(block)
        if not self.text.has(block, start) or (self.at_end and end != len(keys)):
            return None
        follows_last_line = not block and start > 0 and keys[start - 1].endswith(NO_NEWLINE)
        return None if follows_last_line else Fit(start, end, done)

    def fits_at(self, line: int) -> list[Fit]:
        return [fit for done in (False, True) if (fit := self.fit_at(line, done))]

    def fits_within(self, start: int, end: int) -> list[Fit]:
        """The first few, less those that are only a part of the hunk's other side."""
        if self.at_start or self.at_end:
            return []
        fits = (
            Fit(at, at + len(self.side(done)), done)
            for done in (False, True)
            for at in islice(self.text.find(self.side(done), start, end), MOST_LISTED)
        )
        found = sorted(fits)
        if len(found) >= MOST_LISTED:
            return found
        return [fit for fit in found if not self.cover_of(fit, start)]

    def cover_of(self, fit: Fit, floor: int) -> Fit | None:
        """A fit of the longer side that holds this one."""
        other = self.side(not fit.done)
        if len(other) <= fit.end - fit.start:
            return None
        same_start = self.fit_at(fit.start, not fit.done)
        if same_start or self.at_start or self.at_end or fit.start == fit.end:
            return same_start
        places = self.text.find(other, max(fit.end - len(other), floor), fit.start + len(other))
        return next((Fit(at, at + len(other), not fit.done) for at in places), None)

    def last_start(self, end: int) -> int | None:
        """The start of the last fit before `end`. The window grows, to keep near hunks cheap."""
        if self.at_start or self.at_end:
            return max((fit.start for fit in self.fits_at(0)), default=None)
        reach = 64 + 2 * len(self.hunk.rows)
        while True:
            found = (self.text.find_last(side, end - reach, end) for side in (self.old, self.new))
            last = max((at for at in found if at is not None), default=None)
            if last is not None or reach >= end:
                return last
            reach *= 4

    def has_drifted_at(self, line: int) -> bool:
        """Its context is where it belongs, so a fit elsewhere is a look-alike."""
        context = self.old[: self.leading]
        is_telling = self.leading >= _FULL_CONTEXT and len(set(context)) > 1
        return is_telling and self.text.has(context, line)

    def is_doubtful(self, fit: Fit) -> bool:
        """Whether unpatched code could look like this result."""
        old, new, keys = self.old, self.new, self.text.keys
        surplus = len(old) - len(new)
        if not new:
            return bool(keys)
        if surplus <= 0:
            undone = old + keys[fit.end : fit.end - surplus]
            return surplus < 0 and not self.at_end and undone == new
        if old[: len(new)] == new and not self.at_end:
            return _half_remains(old[len(new) :], keys[fit.end : fit.end + surplus])
        if old[surplus:] == new and not self.at_start:
            return _half_remains(old[:surplus], keys[max(fit.start - surplus, 0) : fit.start])
        return False


def _half_remains(deleted: list[bytes], beside: list[bytes]) -> bool:
    present = set(beside)
    return 2 * sum(line in present for line in deleted) >= len(deleted)

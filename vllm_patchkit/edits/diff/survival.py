"""Tells whether later patches have kept the lines that a diff changed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise

from vllm_patchkit.edits.diff.comparing import changed_ranges
from vllm_patchkit.edits.diff.values import USUAL_CONTEXT
from vllm_patchkit.runtime.files import File


def lines_survive(before: File | None, after: File | None, final: File | None) -> bool:
    """Whether a diff's added lines are in the final file, and its removed ones still gone.

    Its context may have changed: that is another patch's edit of a neighbouring line.
    """
    later_changes = _differences(_lines(after), _lines(final))
    starts = [lines.start for lines, _ in later_changes]
    stops = [lines.stop for lines, _ in later_changes]
    for ours, removed in _differences(_lines(after), _lines(before)):
        touching = later_changes[bisect_left(stops, ours.start) : bisect_right(starts, ours.stop)]
        for theirs, added in touching:
            if set(ours) & set(theirs) or set(removed) & set(added):
                return False
    return True


def untouched_steps(versions: Sequence[File | None]) -> set[int]:
    """The steps, from 0, between these versions of a file whose lines no later step comes near.

    Their lines survive, and this takes one comparison for each step, of two files that are alike.
    """
    # Each changed range of lines that is untouched so far, with its step, in the latest version.
    ranges: list[tuple[int, int, int]] = []
    touched = set()
    for step, (old, new) in enumerate(pairwise(map(_lines, versions))):
        hunks = changed_ranges(old, new)
        stops = [hunk.stop for hunk in hunks]
        shifts = [0, *(hunk.new_stop - hunk.stop for hunk in hunks)]
        kept = [(step, hunk.new_start, hunk.new_stop) for hunk in hunks]
        for earlier, start, stop in ranges:
            above = bisect_left(stops, start - USUAL_CONTEXT)
            if above < len(hunks) and hunks[above].start <= stop + USUAL_CONTEXT:
                touched.add(earlier)
            else:
                kept.append((earlier, start + shifts[above], stop + shifts[above]))
        ranges = kept
    return set(range(len(versions) - 1)) - touched


def _lines(file: File | None) -> list[bytes]:
    """A file's lines, without their indents and without the blank ones."""
    if file is None:
        return []
    return [line.strip() for line in file.data.split(b"\n") if line.strip()]


def _differences(lines: list[bytes], other: list[bytes]) -> list[tuple[range, list[bytes]]]:
    """Each run of `lines` that `other` lacks, with what stands in its place there."""
    return [
        (range(start, stop), other[other_start:other_stop])
        for start, stop, other_start, other_stop in changed_ranges(lines, other)
    ]

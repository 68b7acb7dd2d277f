"""Says why a hunk has no place, and shows the nearest code."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter

from vllm_patchkit.edits.diff.probe import MOST_LISTED, Fit, Probe
from vllm_patchkit.edits.diff.text import NO_NEWLINE, Text
from vllm_patchkit.runtime.errors import Problem

REBASE = "make the diff again from this version of the file, or leave the patch out with --without"
MORE_CONTEXT = "make the diff again from this version of the file, with `git diff -U10`"
_WIDEST = 160


def mismatch(probe: Probe, expected: int, floor: int) -> Problem:
    start = _nearest_start(probe, expected)
    keys, old = probe.text.keys, probe.old
    differing = (n for n, key in enumerate(old) if not probe.text.has([key], start + n))
    if (row := next(differing, None)) is None:
        return _problem(probe, _why_not_there(probe, start, floor), start, REBASE)
    at = start + row
    found = _quoted(keys[at]) if 0 <= at < len(keys) else "no line"
    reason = f"does not fit: it expects {_quoted(old[row])} where the file has {found}"
    if probe.hunk.padded and row >= len(old) - probe.trailing:
        return _problem(probe, f"is truncated, or {reason}", at, "save the whole diff again")
    return _problem(probe, reason, at, REBASE)


def ambiguous(probe: Probe, fits: list[Fit]) -> Problem:
    places = [f"{fit.start + 1}{' (already changed)' * fit.done}" for fit in fits[:MOST_LISTED]]
    more = ", ..." * (len(fits) >= MOST_LISTED)
    reason = f"fits in several places, at lines {', '.join(places)}{more}"
    return _problem(probe, reason, fits[0].start, MORE_CONTEXT)


def doubtful(probe: Probe, line: int) -> Problem:
    reason = "has too little context to tell its result from unpatched code"
    return _problem(probe, reason, line, MORE_CONTEXT)


def no_context(probe: Probe, line: int) -> Problem:
    reason = "has no context, and was made from another version of this file"
    return _problem(probe, reason, line, MORE_CONTEXT)


def _why_not_there(probe: Probe, start: int, floor: int) -> str:
    if not probe.old:
        return "adds lines past the end of the file"
    if probe.at_start and start:
        return "belongs at the start of the file, but other lines now come first"
    if probe.at_end and start + len(probe.old) != len(probe.text.keys):
        return "belongs at the end of the file, but other lines now follow"
    return "fits only before an earlier hunk" if start < floor else "does not fit at its place"


def _nearest_start(probe: Probe, expected: int) -> int:
    """The place where most of the hunk's lines agree. Each line votes for a few near ones."""
    if probe.has_drifted_at(expected):
        return expected
    votes: Counter[int] = Counter()
    for row, key in enumerate(probe.old):
        places = probe.text.places.get(key, []) if key.strip() else []
        middle = bisect_left(places, expected + row)
        votes.update(at - row for at in places[max(middle - 8, 0) : middle + 8])
    return max(votes, key=lambda start: (votes[start], -abs(start - expected)), default=expected)


def _problem(probe: Probe, reason: str, at: int, remedy: str) -> Problem:
    at = max(min(at, len(probe.text.keys) - 1), 0)
    message = f"the hunk at line {probe.hunk.line} of the diff {reason}"
    return Problem(message, remedy, line=at + 1, excerpt=_excerpt(probe.text, at) or None)


def _excerpt(text: Text, at: int) -> str:
    first = max(at - 3, 0)
    lines = enumerate(text.lines[first : at + 4], first + 1)
    return "\n".join(f"{number:4} | {_shown(line)}".rstrip() for number, line in lines)


def _shown(line: bytes) -> str:
    text = line.rstrip(b"\r\n")[:_WIDEST].decode(errors="replace")
    return "".join(char if char.isprintable() or char == "\t" else "?" for char in text)


def _quoted(key: bytes) -> str:
    note = " with no final newline" * key.endswith(NO_NEWLINE) + " and CRLF" * key.endswith(b"\r\n")
    return f"`{_shown(key.removesuffix(NO_NEWLINE))}`{note}"

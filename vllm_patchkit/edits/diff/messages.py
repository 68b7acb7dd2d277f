"""Says why a hunk has no place in a file, with an excerpt of the code and a remedy."""

from __future__ import annotations

from vllm_patchkit.edits.diff.headings import Outline
from vllm_patchkit.edits.diff.matching import MOST_MATCHES, NO_NEWLINE, HunkMatch, HunkMatcher
from vllm_patchkit.runtime.errors import ConflictError, Problem

REBASE = "make the diff again from this version of the file, or leave the patch out with --without"
MORE_CONTEXT = "make the diff again from this version of the file, with `git diff -U10`"
SAVE_AGAIN = "save the whole diff again"
_WIDEST_LINE_SHOWN = 160


def no_match(
    matcher: HunkMatcher, expected: int, earliest: int, elsewhere: str = ""
) -> ConflictError:
    """The error for a hunk without a match. It shows where the closest code first differs.

    `elsewhere` ends the message, and comes from `fit_outside_region`.
    """
    start = matcher.closest_start(expected)
    keys = matcher.file.keys
    for row, key in enumerate(matcher.old):
        line = start + row
        if matcher.file.has_at([key], line):
            continue
        found = "no line"
        if 0 <= line < len(keys):
            found = _quote(keys[line])
        reason = f"does not fit: it expects {_quote(key)} where the file has {found}{elsewhere}"
        if matcher.hunk.padded and row >= len(matcher.old) - matcher.trailing:
            return conflict(matcher, f"is truncated, or {reason}", line, SAVE_AGAIN)
        return conflict(matcher, reason, line, REBASE)
    return conflict(matcher, _why_misplaced(matcher, start, earliest) + elsewhere, start, REBASE)


def fit_outside_region(matcher: HunkMatcher, outline: Outline, expected: int) -> str:
    """Words that name another definition under which the hunk or its result fits, or ""."""
    if matcher.region is None:
        return ""
    anywhere = HunkMatcher(matcher.hunk, matcher.file)
    matches = anywhere.matches_at(expected) or anywhere.matches_within(0, len(matcher.file.keys))
    for match in matches:
        if matcher.may_start_at(match.start):
            continue
        fit = "a look-alike of its result" if match.applied else "the fit"
        name = outline.name_at(match.start)
        place = f"under `{name}`" if name else "above the first definition"
        own = matcher.region.name
        return f"; it belongs under `{own}`, and {fit} at line {match.start + 1} is {place}"
    return ""


def unproven_result(matcher: HunkMatcher, match: HunkMatch, old_code: int | None) -> ConflictError:
    """The error for a result that may be chance. `old_code` is a line that is like the old side."""
    reason = f"has too little context to prove that line {match.start + 1} starts its result"
    remedy = f"{MORE_CONTEXT}; if the fix is there, say how to see it with `fixed_when`"
    if old_code is None:
        return conflict(
            matcher, f"{reason}: such lines can be there by chance", match.start, remedy
        )
    return conflict(matcher, f"{reason}: this may be its old code, changed", old_code, remedy)


def look_alike(matcher: HunkMatcher, match: HunkMatch, rival: int) -> ConflictError:
    """The error for a hunk that fits, while code much like it is at `rival`."""
    reason = f"fits at line {match.start + 1}, but this may be its own code, changed"
    return conflict(matcher, reason, rival, MORE_CONTEXT)


def _why_misplaced(matcher: HunkMatcher, start: int, earliest: int) -> str:
    """Why a hunk cannot go to line `start`, though all its old lines are there."""
    if not matcher.old and matcher.region is None:
        return "adds lines past the end of the file"
    if matcher.at_start and start != 0:
        return "belongs at the start of the file, but other lines now come first"
    if matcher.at_end and start + len(matcher.old) != len(matcher.file.keys):
        return "belongs at the end of the file, but other lines now follow"
    if start < earliest:
        return "fits only before an earlier hunk"
    return "does not fit at its place"


def several_matches(matcher: HunkMatcher, matches: list[HunkMatch]) -> ConflictError:
    """The error for a hunk with more than one match. It lists their lines."""
    places = []
    for match in matches[:MOST_MATCHES]:
        place = str(match.start + 1)
        if match.applied:
            place += " (already changed)"
        places.append(place)
    if len(matches) >= MOST_MATCHES:
        places.append("...")
    reason = f"fits in several places, at lines {', '.join(places)}"
    return conflict(matcher, reason, matches[0].start, MORE_CONTEXT)


def conflict(matcher: HunkMatcher, reason: str, line: int, remedy: str) -> ConflictError:
    """An error about a hunk, with an excerpt of the file around `line`, counted from 0."""
    lines = matcher.file.lines
    line = max(min(line, len(lines) - 1), 0)
    first = max(line - 3, 0)
    excerpt = "\n".join(
        f"{number:4} | {_printable(text)}".rstrip()
        for number, text in enumerate(lines[first : line + 4], start=first + 1)
    )
    message = f"the hunk at line {matcher.hunk.line} of the diff {reason}"
    return ConflictError(Problem(message, remedy, line=line + 1, excerpt=excerpt or None))


def _quote(key: bytes) -> str:
    """A compared line in backticks, with a word on its line end if that is unusual."""
    quoted = f"`{_printable(key.removesuffix(NO_NEWLINE))}`"
    if key.endswith(NO_NEWLINE):
        return f"{quoted} with no final newline"
    if key.endswith(b"\r\n"):
        return f"{quoted} and CRLF"
    return quoted


def _printable(line: bytes) -> str:
    """A line for a terminal: shortened, and with `?` for each control character.

    Any other character that cannot be seen, such as a no-break space, is shown by its number.
    """
    text = line.rstrip(b"\r\n")[:_WIDEST_LINE_SHOWN].decode(errors="replace")
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable() or character == "\t":
        return character
    return "?" if character.isascii() else f"<U+{ord(character):04X}>"

"""Cuts a change into places, by its lines."""

from __future__ import annotations

from collections import Counter
from difflib import SequenceMatcher

MAX_FILE_BYTES = 1_000_000
MAX_LINES_IN_A_FILE = 48
MAX_LINES_IN_A_PLACE = 16
_MAX_LINES_COMPARED = 20_000


def stages(before: bytes, after: bytes) -> list[bytes] | None:
    """The file with none, one, ... and all of its places changed; None unless they are small."""
    if max(len(before), len(after)) > MAX_FILE_BYTES:
        return None
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    if max(len(old), len(new)) > _MAX_LINES_COMPARED or _unpaired(old, new) > MAX_LINES_IN_A_FILE:
        return None
    places = [
        code[1:] for code in SequenceMatcher(None, old, new).get_opcodes() if code[0] != "equal"
    ]
    sizes = [old_end - old_at + new_end - new_at for old_at, old_end, new_at, new_end in places]
    if sum(sizes) > MAX_LINES_IN_A_FILE or max(sizes, default=0) > MAX_LINES_IN_A_PLACE:
        return None
    return [before, *(b"".join(new[:new_end] + old[old_end:]) for _, old_end, _, new_end in places)]


def _unpaired(old: list[bytes], new: list[bytes]) -> int:
    """A lower bound of the changed lines that needs no diff."""
    balance = Counter(old)
    balance.subtract(new)
    return sum(map(abs, balance.values()))

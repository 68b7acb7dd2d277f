"""A file's lines, searched in linear time and whatever their line ends."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from itertools import accumulate

from vllm_patchkit.edits.diff.parts import Hunk
from vllm_patchkit.edits.diff.screening import BOM

NO_NEWLINE = b"\0\xff(no newline)\n"


class Text:
    """`lines` are the file's own. `keys` are what is compared: each ends in its only LF."""

    def __init__(self, data: bytes, hunks: tuple[Hunk, ...]) -> None:
        rows = [row for hunk in hunks for row in hunk.rows]
        # A diff with both kinds of line end says which goes where.
        self.is_exact = len({row.endswith(b"\r\n") for row in rows if row.endswith(b"\n")}) > 1
        keeps_bom = data.startswith(BOM) and not any(row.startswith(BOM, 1) for row in rows)
        self.bom = BOM if keeps_bom else b""
        self.lines = BytesIO(data[len(self.bom) :]).readlines()
        self.keys = self.keys_of(self.lines)

    def keys_of(self, lines: list[bytes]) -> list[bytes]:
        keys = lines[:] if self.is_exact else [line.replace(b"\r\n", b"\n") for line in lines]
        if keys and not keys[-1].endswith(b"\n"):
            keys[-1] += NO_NEWLINE
        return keys

    def has(self, block: list[bytes], at: int) -> bool:
        return 0 <= at <= len(self.keys) and self.keys[at : at + len(block)] == block

    def find(self, block: list[bytes], start: int, end: int) -> Iterator[int]:
        """Each line at which `block` begins and lies within start..end."""
        if not block or not all(key in self.places for key in block):
            return
        needle, offsets = b"\n" + b"".join(block), self._offsets
        at, stop = offsets[self._clamped(start)], offsets[self._clamped(end)] + 1
        while (at := self._joined.find(needle, at, stop)) >= 0:
            yield bisect_left(offsets, at)
            at += 1

    def find_last(self, block: list[bytes], start: int, end: int) -> int | None:
        """By `find` on reversed bytes, since `rfind` can take quadratic time."""
        if not block or not all(key in self.places for key in block):
            return None
        needle = (b"\n" + b"".join(block))[::-1]
        first, stop = self._offsets[self._clamped(start)], self._offsets[self._clamped(end)] + 1
        size = len(self._joined)
        at = self._backwards.find(needle, size - stop, size - first)
        return None if at < 0 else bisect_left(self._offsets, size - at - len(needle))

    def in_own_style(self, added: bytes, near: int) -> bytes:
        """An added line, with the line end of the file's line `near`."""
        ended = (line for line in self.lines[max(near - 1, 0) : near + 1][::-1] if line[-1] == 10)
        model = next(ended, None)
        if self.is_exact or model is None or not added.endswith(b"\n"):
            return added
        return added[:-1].removesuffix(b"\r") + (b"\r\n" if model.endswith(b"\r\n") else b"\n")

    @cached_property
    def places(self) -> dict[bytes, list[int]]:
        places: dict[bytes, list[int]] = {}
        for number, key in enumerate(self.keys):
            places.setdefault(key, []).append(number)
        return places

    def _clamped(self, line: int) -> int:
        return min(max(line, 0), len(self.keys))

    @cached_property
    def _joined(self) -> bytes:
        return b"\n" + b"".join(self.keys)

    @cached_property
    def _backwards(self) -> bytes:
        return self._joined[::-1]

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.keys))]

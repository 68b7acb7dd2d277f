"""A seekable file of which only some ranges are at hand."""

from __future__ import annotations

import io
import os
from collections.abc import Callable

from vllm_patchkit.targets.wheel.remote_file import Span


class SparseFile(io.RawIOBase):
    """`missing` gives a range that holds the bytes from a start to an end."""

    def __init__(self, tail: Span, missing: Callable[[int, int], Span]) -> None:
        self.size = tail.end
        self._spans = [tail]
        self._missing = missing
        self._position = 0

    def add(self, span: Span) -> None:
        self._spans.append(span)

    def holding(self, start: int, end: int) -> Span | None:
        return next((s for s in reversed(self._spans) if s.start <= start and end <= s.end), None)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1, /) -> bytes:
        start = self._position
        end = self.size if size < 0 else min(self.size, start + size)
        if end <= start:
            return b""
        span = self.holding(start, end) or self._missing(start, end)
        self._position = end
        return span.data[start - span.start : end - span.start]

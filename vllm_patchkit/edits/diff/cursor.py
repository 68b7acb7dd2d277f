"""Reads a diff line by line."""

from __future__ import annotations


class Cursor:
    """Lines lack their LF. `at` counts from 0, and `number` from 1."""

    def __init__(self, text: bytes) -> None:
        self.lines = text.removesuffix(b"\n").split(b"\n")
        self.is_terminated = text.endswith(b"\n")
        self.at = 0

    @property
    def number(self) -> int:
        return self.at + 1

    @property
    def at_end(self) -> bool:
        return self.at >= len(self.lines)

    def raw(self, ahead: int = 0) -> bytes:
        return self.lines[self.at + ahead] if self.at + ahead < len(self.lines) else b""

    def peek(self, ahead: int = 0) -> bytes:
        return self.raw(ahead).rstrip(b"\r")

    def take(self) -> bytes:
        line = self.peek()
        self.at += 1
        return line

    def skip_blank_lines(self) -> None:
        while not self.at_end and not self.raw().strip():
            self.at += 1

    def at_file_names(self) -> bool:
        return self.raw().startswith(b"--- ") and self.raw(1).startswith(b"+++ ")

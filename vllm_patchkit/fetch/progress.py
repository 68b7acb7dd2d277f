"""How a download says how far it has come."""

from __future__ import annotations

from collections.abc import Callable

# The file's name, the bytes so far, and the total if it is known.
Progress = Callable[[str, int, int | None], None]


def silent(name: str, done: int, total: int | None) -> None:
    """Shows nothing."""

"""Reads a file that the user named, within a limit."""

from __future__ import annotations

from pathlib import Path


def read_bytes(path: Path, limit: int) -> bytes:
    """A ValueError's message completes "the file ..."."""
    try:
        if not path.is_file():
            raise ValueError("is not a regular file" if path.exists() else "does not exist")
        if path.stat().st_size > limit:
            raise ValueError(f"is larger than the limit of {limit >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from error

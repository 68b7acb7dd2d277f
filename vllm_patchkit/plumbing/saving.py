"""Saves a file that the user asked for: whole, or not at all."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from vllm_patchkit.errors import Problem, SystemFailureError


def save(path: Path, data: bytes, mode: int = 0o666) -> None:
    """`mode` is narrowed by the umask. A running job keeps reading the file that it opened."""
    partial = path.parent / f".patchkit-{os.urandom(6).hex()}.partial"
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "it is there already, and is not a regular file")
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(data)
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        remedy = "name a file in a folder that can be written"
        problem = Problem(f"cannot write: {error.strerror}", remedy, file=str(path))
        raise SystemFailureError(problem) from error

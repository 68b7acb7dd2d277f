"""Reads and saves whole files outside the target: catalogs, recipes, bundles and caches."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from vllm_patchkit.model.options import StrPath
from vllm_patchkit.runtime.errors import Problem, SystemFailureError


def read_bytes(path: StrPath, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes.

    Raises ValueError, with a message that completes "the file ...".
    """
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("is not a regular file")
        if status.st_size > limit:
            raise ValueError(f"is larger than the limit of {limit >> 20} MiB")
        with open(path, "rb") as stream:
            return stream.read()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ValueError("does not exist") from error
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from error


@contextmanager
def atomic_write(path: StrPath, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A stream that is renamed to `path` when the block ends, so that no reader sees a part of it.

    Missing folders are made, and `mode` is narrowed by the umask. Raises OSError.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(0, "it is there already, and is not a regular file")
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".patchkit-{os.urandom(6).hex()}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            yield stream
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def save(path: StrPath, data: bytes, mode: int = 0o666) -> None:
    """Saves a file that the user asked for: whole, or not at all."""
    try:
        with atomic_write(path, mode) as stream:
            stream.write(data)
    except OSError as error:
        remedy = "name a file in a folder that can be written"
        problem = Problem(f"cannot write: {error.strerror}", remedy, file=os.fspath(path))
        raise SystemFailureError(problem) from error

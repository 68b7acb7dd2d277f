"""A site-packages on disk."""

from __future__ import annotations

import os
import stat

from vllm_patchkit.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.files import File

LARGEST_FILE = 1 << 30


class Directory:
    """Remembers what it has read, so that a reader without the lock can tell if a writer came."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._seen: dict[str, tuple[int, int, int] | None] = {}

    def read(self, path: str) -> File | None:
        location = os.path.join(self.root, path)
        self._seen.setdefault(location, _signature(location))
        try:
            return _read_regular_file(location, path)
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(location):
                raise not_a_file(path, "a link to nothing") from None
            return None
        except OSError as error:
            raise _unreadable(path, error) from error

    def names(self, folder: str) -> list[str]:
        try:
            with os.scandir(os.path.join(self.root, folder)) as entries:
                return sorted(entry.name + "/" * entry.is_dir() for entry in entries)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise _unreadable(folder or self.root, error) from error

    def unchanged(self) -> bool:
        """Whether each file read so far is still the same one, looked at in the order read."""
        return all(_signature(location) == seen for location, seen in self._seen.items())


def _signature(location: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(location)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _read_regular_file(location: str, path: str) -> File:
    status = os.stat(location)
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a FIFO, socket or device"
        raise not_a_file(path, kind)
    if status.st_size > LARGEST_FILE:
        raise too_large(path)
    with open(location, "rb") as stream:
        return File(stream.read(), stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid))


def too_large(path: str) -> ConflictError:
    message = f"is larger than the limit of {LARGEST_FILE >> 30} GiB for one file"
    return ConflictError(Problem(message, "change this file when the image is built", file=path))


def not_a_file(path: str, kind: str) -> ConflictError:
    message = f"is {kind}, not a regular file"
    remedy = "correct the patch's path, or remove this entry and reinstall its package"
    return ConflictError(Problem(message, remedy, file=path))


def _unreadable(path: str, error: OSError) -> SystemFailureError:
    remedy = "check the path and its permissions, or run as a user who can read it"
    return SystemFailureError(Problem(f"cannot be read: {error.strerror}", remedy, file=path))

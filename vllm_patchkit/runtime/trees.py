"""Read-only views of a site-packages: the protocol, a folder on disk, and planned changes."""

from __future__ import annotations

import os
import stat

from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import File

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping
    from typing import Protocol
else:
    Protocol = object

LARGEST_FILE = 1 << 30


class Tree(Protocol):
    """The files of a target. Paths are relative to site-packages and use `/`."""

    def read(self, path: str) -> File | None:
        """The file, or None if it is absent. Anything else in its place is a ConflictError."""

    def names(self, folder: str) -> list[str]:
        """The folder's sorted entries, with `/` after each folder. The top is `""`."""


class Directory:
    """A tree on disk.

    It remembers what it has read, so that a reader without the mutex can tell if a writer came.
    """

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
                return sorted(f"{each.name}/" if each.is_dir() else each.name for each in entries)
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise _unreadable(folder or self.root, error) from error

    def unchanged(self) -> bool:
        """Whether each file read so far is still the same one, looked at in the order read."""
        return all(_signature(location) == seen for location, seen in self._seen.items())


class Layered:
    """The tree `below`, except for the paths in `changes`, where None is a deleted file."""

    def __init__(self, below: Tree, changes: Mapping[str, File | None]) -> None:
        self.below = below
        self.changes = changes

    def read(self, path: str) -> File | None:
        if path in self.changes:
            return self.changes[path]
        return self.below.read(path)

    def names(self, folder: str) -> list[str]:
        return amend_names(self.below.names(folder), folder, self.changes)


def amend_names(names: list[str], folder: str, changes: Mapping[str, object | None]) -> list[str]:
    """A folder's listing, with the paths in `changes` added, or deleted where they map to None."""
    prefix = f"{folder}/" if folder else ""
    amended = set(names)
    for path, content in changes.items():
        if not path.startswith(prefix):
            continue
        name, slash, _ = path.removeprefix(prefix).partition("/")
        if content is not None:
            amended.add(name + slash)
        elif not slash:
            amended.discard(name)
    return sorted(amended)


def root_among(roots: Mapping[str, str], path: str) -> str | None:
    """The root of the file or folder among `roots` that is `path`, or holds it."""
    for prefix, root in roots.items():
        if path == prefix or path.startswith(f"{prefix}/"):
            return root
    return None


def is_listed(path: str, tree: Tree) -> bool:
    """Whether the file is in its folder's listing, which is known without reading it."""
    folder, _, name = path.rpartition("/")
    return name in tree.names(folder)


def walk(tree: Tree, folder: str) -> Iterator[str]:
    """The path of every file below `folder`, with bytecode caches left out."""
    for name in tree.names(folder):
        path = f"{folder}/{name}" if folder else name
        if not name.endswith("/"):
            yield path
        elif name != "__pycache__/":
            yield from walk(tree, path.removesuffix("/"))


def folders_above(path: str) -> Iterator[tuple[str, str, str]]:
    """Each folder on the way to `path`, the nearest first: its path, its parent and its name."""
    while path := path.rpartition("/")[0]:
        parent, _, name = path.rpartition("/")
        yield path, parent, name


def too_large(path: str) -> ConflictError:
    """The error for a file over LARGEST_FILE."""
    message = f"is larger than the limit of {LARGEST_FILE >> 30} GiB for one file"
    return ConflictError(Problem(message, "change this file when the image is built", file=path))


def not_a_file(path: str, kind: str) -> ConflictError:
    """The error for a path at which something else stands, such as "a folder"."""
    message = f"is {kind}, not a regular file"
    remedy = "correct the patch's path, or remove this entry and reinstall its package"
    return ConflictError(Problem(message, remedy, file=path))


def _signature(location: str) -> tuple[int, int, int] | None:
    """What changes when a file is written or replaced; None if there is no such file."""
    try:
        status = os.stat(location)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _read_regular_file(location: str, path: str) -> File:
    status = os.stat(location)
    if stat.S_ISDIR(status.st_mode):
        raise not_a_file(path, "a folder")
    if not stat.S_ISREG(status.st_mode):
        raise not_a_file(path, "a FIFO, socket or device")
    if status.st_size > LARGEST_FILE:
        raise too_large(path)
    with open(location, "rb") as stream:
        return File(stream.read(), stat.S_IMODE(status.st_mode), (status.st_uid, status.st_gid))


def _unreadable(path: str, error: OSError) -> SystemFailureError:
    remedy = "check the path and its permissions, or run as a user who can read it"
    return SystemFailureError(Problem(f"cannot be read: {error.strerror}", remedy, file=path))

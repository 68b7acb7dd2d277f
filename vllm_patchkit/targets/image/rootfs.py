"""An image's root file system: what each kind of image offers, and how links in it are followed.

Paths have no leading `/`, so the root is "". Links never lead out of the image.
"""

from __future__ import annotations

from enum import IntEnum
from posixpath import join
from typing import NamedTuple, Protocol

_MOST_LINKS = 40  # as in Linux
_LARGEST_TEXT = 1 << 20


class FileType(IntEnum):
    """The type of an entry. Cached layer indexes hold these numbers."""

    FOLDER = 0
    FILE = 1
    SYMLINK = 2
    HARD_LINK = 3
    SPECIAL = 4


class ImageEntry(NamedTuple):
    """A file, folder or link in an image."""

    kind: FileType
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    size: int = 0
    # A link's target.
    link: str = ""
    # In a layer, the place in the tar of the member that holds the bytes.
    number: int = -1


FOLDER = ImageEntry(FileType.FOLDER)


class RootFs(Protocol):
    """An image's files, as the layers read so far show them. No method follows a symbolic link."""

    def entry(self, path: str) -> ImageEntry | None:
        """What is at `path`, or None."""

    def children(self, folder: str) -> set[str]:
        """The names in a folder."""

    def data(self, path: str) -> bytes:
        """The bytes of a regular file."""

    def folders_with(self, name: str) -> set[str]:
        """The folders that may have an entry of this name."""

    def is_decided(self, path: str) -> bool:
        """Whether no unread layer can put something at `path`."""

    def read_next_layer(self) -> bool:
        """Reads one more layer. False if there is none."""


class Resolved(NamedTuple):
    """Where a path leads once its links are followed.

    With no entry, `path` is the first step that is missing, and `is_broken_link` says whether
    that step came from a link's target.
    """

    path: str
    entry: ImageEntry | None
    is_broken_link: bool = False

    def is_a(self, kind: FileType) -> bool:
        """Whether something of this kind is there."""
        return self.entry is not None and self.entry.kind == kind


def resolve_so_far(root: RootFs, path: str) -> Resolved:
    """Follows the symbolic links in `path`, within the layers that have been read."""
    pending = _steps(path, from_link=False)
    here = Resolved("", FOLDER)
    links = 0
    while pending:
        name, from_link = pending.pop()
        if not here.is_a(FileType.FOLDER):
            return Resolved(here.path, None, is_broken_link=from_link)
        if name == "..":
            step, _, _ = here.path.rpartition("/")
        else:
            step = join(here.path, name)
        entry = root.entry(step)
        if entry is None or links > _MOST_LINKS:
            return Resolved(step, None, is_broken_link=from_link)
        if entry.kind == FileType.SYMLINK:
            links += 1
            pending += _steps(entry.link, from_link=True)
            if entry.link.startswith("/"):
                here = Resolved("", FOLDER)
        else:
            here = Resolved(step, entry)
    return here


def resolve(root: RootFs, path: str) -> Resolved:
    """Follows the symbolic links in `path`, and reads more layers while a target is missing."""
    found = resolve_so_far(root, path)
    while found.is_broken_link and not root.is_decided(found.path):
        if not root.read_next_layer():
            break
        found = resolve_so_far(root, path)
    return found


def read_small_text(root: RootFs, path: str) -> str:
    """The text of a small file in the layers that have been read, or "" if there is none."""
    found = resolve_so_far(root, path)
    if found.entry and found.is_a(FileType.FILE) and found.entry.size <= _LARGEST_TEXT:
        return root.data(found.path).decode(errors="replace")
    return ""


def _steps(path: str, from_link: bool) -> list[tuple[str, bool]]:
    """The names in a path as a stack, the first on top, each paired with `from_link`."""
    return [(name, from_link) for name in reversed(path.split("/")) if name not in ("", ".")]

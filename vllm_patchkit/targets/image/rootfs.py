"""An image's root file system. Paths have no leading `/`, and links never lead out of it."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple, Protocol

_MOST_LINKS = 40  # as in Linux


class Kind(IntEnum):
    FOLDER = 0
    FILE = 1
    SYMLINK = 2
    HARD_LINK = 3
    SPECIAL = 4


class Entry(NamedTuple):
    """`number` says where its root file system keeps the bytes."""

    kind: int
    mode: int = 0o755
    uid: int = 0
    gid: int = 0
    size: int = 0
    link: str = ""
    number: int = -1


FOLDER = Entry(Kind.FOLDER)


class RootFs(Protocol):
    """Answers from the layers that have been read so far. No method follows a symbolic link."""

    def entry(self, path: str) -> Entry | None: ...

    def children(self, folder: str) -> set[str]: ...

    def data(self, path: str) -> bytes:
        """The bytes of a regular file."""

    def folders_with(self, name: str) -> set[str]:
        """The folders that may have an entry of this name."""

    def is_decided(self, path: str) -> bool:
        """Whether no layer that is still unread can put something at `path`."""

    def descend(self) -> bool:
        """Reads one more layer. False if there is none."""


class Place(NamedTuple):
    """Where a path leads. With no entry, `path` is the first step that is missing."""

    path: str
    entry: Entry | None
    is_broken_link: bool = False

    def is_a(self, kind: Kind) -> bool:
        return self.entry is not None and self.entry.kind == kind


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def peek(root: RootFs, path: str) -> Place:
    """Follows links through the layers that have been read."""
    steps, here, links = _steps(path, from_link=False), Place("", FOLDER), 0
    while steps:
        name, from_link = steps.pop()
        if not here.is_a(Kind.FOLDER):
            return Place(here.path, None, from_link)
        step = here.path.rpartition("/")[0] if name == ".." else join(here.path, name)
        entry = root.entry(step)
        if entry is None or links > _MOST_LINKS:
            return Place(step, None, from_link)
        if entry.kind == Kind.SYMLINK:
            links += 1
            steps += _steps(entry.link, from_link=True)
            here = Place("", FOLDER) if entry.link.startswith("/") else here
        else:
            here = Place(step, entry)
    return here


def follow(root: RootFs, path: str) -> Place:
    """As `peek`, and reads lower layers while the target of a link is missing."""
    place = peek(root, path)
    while place.is_broken_link and not root.is_decided(place.path) and root.descend():
        place = peek(root, path)
    return place


def text_at(root: RootFs, path: str) -> str:
    """A small text file, or nothing."""
    place = peek(root, path)
    if place.entry and place.is_a(Kind.FILE) and place.entry.size <= 1 << 20:
        return root.data(place.path).decode(errors="replace")
    return ""


def _steps(path: str, from_link: bool) -> list[tuple[str, bool]]:
    return [(name, from_link) for name in reversed(path.split("/")) if name not in ("", ".")]

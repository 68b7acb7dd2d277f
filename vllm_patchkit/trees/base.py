"""What the planner needs of a target."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from vllm_patchkit.files import File


class Tree(Protocol):
    """Paths are relative to site-packages and use `/`."""

    def read(self, path: str) -> File | None:
        """The file, or None if it is absent. Anything else in its place is a ConflictError."""

    def names(self, folder: str) -> list[str]:
        """The folder's sorted entries, with `/` after each folder. The top is `""`."""


def walk(tree: Tree, folder: str) -> Iterator[str]:
    """Every file below `folder`, bytecode caches left out."""
    for name in tree.names(folder):
        path = f"{folder}/{name}" if folder else name
        if not name.endswith("/"):
            yield path
        elif name != "__pycache__/":
            yield from walk(tree, path[:-1])

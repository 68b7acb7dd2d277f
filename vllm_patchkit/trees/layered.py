"""Planned changes, seen on top of another tree."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from vllm_patchkit.files import File
    from vllm_patchkit.trees.base import Tree


class Layered:
    """`below`, except for the paths in `changes`, where None is a deleted file."""

    def __init__(self, below: Tree, changes: Mapping[str, File | None]) -> None:
        self.below = below
        self.changes = changes

    def read(self, path: str) -> File | None:
        return self.changes[path] if path in self.changes else self.below.read(path)

    def names(self, folder: str) -> list[str]:
        exists = ((path, file is not None) for path, file in self.changes.items())
        return amend_names(self.below.names(folder), folder, exists)


def amend_names(names: list[str], folder: str, exists: Iterable[tuple[str, bool]]) -> list[str]:
    """A folder's listing, after the given paths have been added or deleted."""
    prefix = f"{folder}/" if folder else ""
    amended = set(names)
    for path, present in exists:
        if path.startswith(prefix):
            name, slash, _ = path[len(prefix) :].partition("/")
            if present:
                amended.add(name + slash)
            elif not slash:
                amended.discard(name)
    return sorted(amended)

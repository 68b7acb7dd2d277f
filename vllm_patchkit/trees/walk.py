"""Goes down a tree's folders, or up a path's."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from vllm_patchkit.trees.base import Tree


def walk(tree: Tree, folder: str) -> Iterator[str]:
    """Every file below `folder`, bytecode caches left out."""
    for name in tree.names(folder):
        path = f"{folder}/{name}" if folder else name
        if not name.endswith("/"):
            yield path
        elif name != "__pycache__/":
            yield from walk(tree, path[:-1])


def folders_above(path: str) -> Iterator[tuple[str, str, str]]:
    """Each folder on the way to `path`, the nearest first: its path, its parent and its name."""
    while path := path.rpartition("/")[0]:
        parent, _, name = path.rpartition("/")
        yield path, parent, name

"""Lists a tree's files."""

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

"""A tree that remembers what it was asked for."""

from __future__ import annotations

from vllm_patchkit.runtime.files import File, digest_of
from vllm_patchkit.runtime.trees import Tree


class Witnessed:
    """Notes the hash of each file that is read."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.hashes: dict[str, str | None] = {}

    def read(self, path: str) -> File | None:
        file = self.tree.read(path)
        # An installer rewrites RECORD, so its hash says nothing of the build.
        if path not in self.hashes and ".dist-info/" not in path:
            self.hashes[path] = digest_of(file)
        return file

    def names(self, folder: str) -> list[str]:
        return self.tree.names(folder)

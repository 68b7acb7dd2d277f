"""The files of one revision, as a tree."""

from __future__ import annotations

import os
import re
import stat
from functools import lru_cache
from typing import NamedTuple

from vllm_patchkit.runtime.files import File, package_of
from vllm_patchkit.runtime.trees import not_a_file
from vllm_patchkit.targets.git.clone import Clone

PACKAGE = "vllm"
_MOST_LINKS = 8  # in a row; they may form a circle


class _FolderItem(NamedTuple):
    """One name in a folder, as git stores it."""

    mode: int
    object_id: str


class GitRevision:
    """The folder `vllm/` at one commit. The rest of the repository is not installed."""

    def __init__(self, clone: Clone, commit: str) -> None:
        self.clone = clone
        self.commit = commit
        first_line, _, _ = clone.read_object(commit, "a commit").partition(b"\n")
        self._top = _FolderItem(stat.S_IFDIR, first_line.removeprefix(b"tree ").decode())

    def read(self, path: str) -> File | None:
        """The file as it was committed: no filter runs, and no line end is converted.

        A link gives the file that it leads to, of which a wheel would hold a copy.
        """
        item = self._item(path) if package_of(path) == PACKAGE else None
        if item is None:
            return None
        if stat.S_ISDIR(item.mode):
            raise not_a_file(path, "a folder")
        item = self._behind_links(path, item)
        if item is None or not stat.S_ISREG(item.mode):
            raise not_a_file(path, "a submodule, or a link to no file")
        data = self.clone.read_object(item.object_id, path)
        return File(data, 0o755 if item.mode & stat.S_IXUSR else 0o644)

    def names(self, folder: str) -> list[str]:
        """The sorted names in the folder. Those of folders end in a slash."""
        if not folder:
            return [f"{PACKAGE}/"] if self.names(PACKAGE) else []
        if package_of(folder) != PACKAGE:
            return []
        items = self._items_in(self._item(folder), folder).items()
        return sorted(f"{name}/" if stat.S_ISDIR(item.mode) else name for name, item in items)

    def is_made_by_build(self, path: str) -> bool:
        """Whether the revision lacks this file, but a build of it may have one.

        vLLM's .gitignore lists what a build compiles, generates or copies from other projects.
        """
        ignore_file = self._item(".gitignore")
        if ignore_file is None or package_of(path) != PACKAGE or self._item(path):
            return False
        patterns = self.clone.read_object(ignore_file.object_id, ".gitignore")
        return self.clone.is_ignored(patterns, path)

    def _behind_links(self, path: str, item: _FolderItem | None) -> _FolderItem | None:
        """What the item at `path` is or links to; None if that is not in the revision."""
        for _ in range(_MOST_LINKS):
            if item is None or not stat.S_ISLNK(item.mode):
                return item
            destination = os.fsdecode(self.clone.read_object(item.object_id, path))
            path = os.path.normpath(os.path.join(os.path.dirname(path), destination))
            item = None if os.path.isabs(path) else self._item(path)
        return None

    def _item(self, path: str) -> _FolderItem | None:
        folder, _, name = path.rpartition("/")
        parent = self._item(folder) if folder else self._top
        return self._items_in(parent, folder).get(name)

    def _items_in(self, item: _FolderItem | None, folder: str) -> dict[str, _FolderItem]:
        if item is None or not stat.S_ISDIR(item.mode):
            return {}
        data = self.clone.read_object(item.object_id, f"{folder}/")
        return _parse_folder(data, len(item.object_id) // 2)


@lru_cache(maxsize=2048)  # most folders are the same from one commit to the next
def _parse_folder(data: bytes, hash_size: int) -> dict[str, _FolderItem]:
    """The items of a tree object. Each is an octal mode, a name and a hash in binary."""
    rows = re.findall(rb"(\d+) ([^\0]+)\0(.{%d})" % hash_size, data, re.DOTALL)
    return {os.fsdecode(name): _FolderItem(int(mode, 8), raw.hex()) for mode, name, raw in rows}

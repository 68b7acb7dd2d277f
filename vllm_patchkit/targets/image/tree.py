"""A site-packages in an image, as a tree that reads no more layers than a question needs.

An installer writes a package and its RECORD together. So the layers down to that RECORD decide
the package, and lower ones matter only for what it lists and has not been seen, and for links.
"""

from __future__ import annotations

from collections.abc import Collection

from vllm_patchkit.runtime.files import STATE_FOLDER, File
from vllm_patchkit.runtime.record import Record, dist_infos
from vllm_patchkit.runtime.trees import LARGEST_FILE, not_a_file, too_large
from vllm_patchkit.targets.image.rootfs import Kind, Place, RootFs, follow, join, peek
from vllm_patchkit.targets.wheel.archive import PathIndex

_NOT_FILES: dict[int, str] = {
    Kind.FOLDER: "a folder",
    Kind.HARD_LINK: "a link to nothing",
    Kind.SPECIAL: "a FIFO, socket or device",
}


class ImageTree:
    def __init__(self, root: RootFs, site: str) -> None:
        self._root = root
        self._seen = _Seen(root, site)
        self._installed: dict[str, PathIndex] = {}
        self.expect(["vllm"], ["vllm"])

    def expect(self, packages: Collection[str], projects: Collection[str]) -> None:
        """Reads layers until `names("")` shows these folders and distributions, or none is left."""
        for project in projects:
            while not dist_infos(self._seen, project) and self._root.descend():
                pass
        for package in packages:
            self._listing(package)

    def read(self, path: str) -> File | None:
        folder, _, name = path.rpartition("/")
        if not folder or path.endswith(".dist-info/RECORD"):
            self._seek(path)
        elif self._is_open(path):
            listed = self._listing(path.partition("/")[0]).names(folder)
            if name in listed or f"{name}/" in listed:
                self._seek(path)
        return self._seen.read(path)

    def names(self, folder: str) -> list[str]:
        if folder:
            for name in self._listing(folder.partition("/")[0]).names(folder):
                if name != "__pycache__/":
                    self._seek(f"{folder}/{name}")
        return self._seen.names(folder)

    def _seek(self, path: str) -> None:
        while self._is_open(path) and self._root.descend():
            pass

    def _is_open(self, path: str) -> bool:
        place = self._seen.place(path)
        return place.entry is None and not self._root.is_decided(place.path)

    def _listing(self, package: str) -> PathIndex:
        """What the installer wrote in a top-level folder. Reads layers down to its RECORD."""
        if package not in self._installed:
            self._installed[package] = PathIndex(self._recorded(package))
        return self._installed[package]

    def _recorded(self, package: str) -> list[str]:
        if package == STATE_FOLDER:
            return []
        if package.endswith(".dist-info"):
            self._seek(f"{package}/RECORD")
            return [f"{package}/{name}" for name in self._own_files(package)]
        while not (paths := Record(self._seen).listed(package)) and self._root.descend():
            pass
        return paths

    def _own_files(self, dist_info: str) -> list[str]:
        record = self._seen.read(f"{dist_info}/RECORD")
        rows = record.data.decode(errors="replace").splitlines() if record else []
        paths = (row.partition(",")[0].partition("/") for row in rows)
        return [name for folder, _, name in paths if folder == dist_info]


class _Seen:
    """The site-packages as the layers read so far show it. Only a link reads more."""

    def __init__(self, root: RootFs, site: str) -> None:
        self._root = root
        self._site = site

    def place(self, path: str) -> Place:
        return follow(self._root, join(self._site, path))

    def read(self, path: str) -> File | None:
        place = self.place(path)
        entry = place.entry
        if entry is None:
            if place.is_broken_link and self.place(path.rpartition("/")[0]).entry:
                raise not_a_file(path, "a link to nothing")
            return None
        if entry.kind != Kind.FILE:
            raise not_a_file(path, _NOT_FILES[entry.kind])
        if entry.size > LARGEST_FILE:
            raise too_large(path)
        return File(self._root.data(place.path), entry.mode, (entry.uid, entry.gid))

    def names(self, folder: str) -> list[str]:
        place = self.place(folder)
        if not place.is_a(Kind.FOLDER):
            return []
        names = self._root.children(place.path)
        return sorted(name + "/" * self._is_folder(folder, name) for name in names)

    def _is_folder(self, folder: str, name: str) -> bool:
        # A stray link at the top is not worth the base layers.
        look = follow if folder or name.endswith(".dist-info") else peek
        return look(self._root, f"{self._site}/{folder}/{name}").is_a(Kind.FOLDER)

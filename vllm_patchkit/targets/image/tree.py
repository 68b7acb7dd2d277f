"""An image's site-packages as a tree, read from as few layers as it can be."""

from __future__ import annotations

from collections.abc import Collection
from posixpath import dirname, join

from vllm_patchkit.runtime.files import STATE_FOLDER, File
from vllm_patchkit.runtime.record import Record, dist_infos, record_rows
from vllm_patchkit.runtime.trees import LARGEST_FILE, not_a_file, too_large
from vllm_patchkit.targets.image.rootfs import FileType, Resolved, RootFs, resolve, resolve_so_far
from vllm_patchkit.targets.wheel.archive import PathIndex

_NOT_FILES = {
    FileType.FOLDER: "a folder",
    FileType.HARD_LINK: "a link to nothing",
    FileType.SPECIAL: "a FIFO, socket or device",
}


class ImageTree:
    """A site-packages in an image, as a `Tree` that reads no more layers than a question needs.

    An installer writes a package and its RECORD together. So the layers down to that RECORD decide
    the package, and lower ones matter only for what it lists and has not been seen, and for links.
    """

    def __init__(self, root: RootFs, site: str, server: str = "vllm") -> None:
        self._root = root
        self._so_far = _TreeSoFar(root, site)
        self._recorded_by_package: dict[str, PathIndex] = {}
        self.expect([server], [server])

    def expect(self, packages: Collection[str], projects: Collection[str]) -> None:
        """Reads layers until `names("")` shows these folders and distributions, or none is left."""
        for project in projects:
            while not dist_infos(self._so_far, project):
                if not self._root.read_next_layer():
                    break
        for package in packages:
            self._recorded(package)

    def read(self, path: str) -> File | None:
        """The file, or None if it is absent."""
        folder, _, name = path.rpartition("/")
        if not folder or path.endswith(".dist-info/RECORD"):
            self._read_down_to(path)  # these are sought without a RECORD to list them
        elif self._may_be_in_unread_layer(path):
            recorded = self._recorded_names(folder)
            if name in recorded or f"{name}/" in recorded:
                self._read_down_to(path)
        return self._so_far.read(path)

    def names(self, folder: str) -> list[str]:
        """The folder's sorted entries, with `/` after each folder. `""` reads no more layers."""
        if folder:
            for name in self._recorded_names(folder):
                if name != "__pycache__/":
                    self._read_down_to(f"{folder}/{name}")
        return self._so_far.names(folder)

    def _read_down_to(self, path: str) -> None:
        """Reads layers until `path` is found, or is known to be absent."""
        while self._may_be_in_unread_layer(path):
            if not self._root.read_next_layer():
                break

    def _may_be_in_unread_layer(self, path: str) -> bool:
        """Whether `path` has not been seen, and an unread layer could still have it."""
        found = self._so_far.resolve(path)
        return found.entry is None and not self._root.is_decided(found.path)

    def _recorded_names(self, folder: str) -> list[str]:
        """The entries that RECORD lists in a folder, with `/` after each folder."""
        package, _, _ = folder.partition("/")
        return self._recorded(package).names(folder)

    def _recorded(self, package: str) -> PathIndex:
        """The paths that were installed in a top-level folder. It reads down to its RECORD."""
        if package not in self._recorded_by_package:
            self._recorded_by_package[package] = PathIndex(self._find_recorded_paths(package))
        return self._recorded_by_package[package]

    def _find_recorded_paths(self, package: str) -> list[str]:
        if package == STATE_FOLDER:
            return []  # no installer wrote it, and the search would read every layer
        if package.endswith(".dist-info"):
            return [path for path, _, _ in record_rows(self, package)]
        while True:
            paths = Record(self._so_far).listed(package)
            if paths or not self._root.read_next_layer():
                return paths


class _TreeSoFar:
    """A site-packages as the layers read so far show it. Only a link makes it read more."""

    def __init__(self, root: RootFs, site: str) -> None:
        self._root = root
        self._site = site

    def resolve(self, path: str) -> Resolved:
        """Where a path of the site-packages leads in the image."""
        return resolve(self._root, join(self._site, path))

    def read(self, path: str) -> File | None:
        """The file, or None if it is absent. Anything else in its place is a ConflictError."""
        found = self.resolve(path)
        entry = found.entry
        if entry is None:
            # Below a broken link to a folder, a file is simply absent.
            if found.is_broken_link and self.resolve(dirname(path)).entry:
                raise not_a_file(path, "a link to nothing")
            return None
        if entry.kind != FileType.FILE:
            raise not_a_file(path, _NOT_FILES[entry.kind])
        if entry.size > LARGEST_FILE:
            raise too_large(path)
        return File(self._root.data(found.path), entry.mode, (entry.uid, entry.gid))

    def names(self, folder: str) -> list[str]:
        """The folder's sorted entries, with `/` after each folder."""
        found = self.resolve(folder)
        if not found.is_a(FileType.FOLDER):
            return []
        names = []
        for name in self._root.children(found.path):
            if self._is_folder(folder, name):
                names.append(f"{name}/")
            else:
                names.append(name)
        return sorted(names)

    def _is_folder(self, folder: str, name: str) -> bool:
        path = f"{self._site}/{folder}/{name}"
        if folder or name.endswith(".dist-info"):
            return resolve(self._root, path).is_a(FileType.FOLDER)
        # A stray link at the top of site-packages is not worth reading the base layers.
        return resolve_so_far(self._root, path).is_a(FileType.FOLDER)

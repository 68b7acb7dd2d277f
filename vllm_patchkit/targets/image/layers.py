"""The layers of an image in a registry, merged from the top down into one root file system.

A layer deletes `name` from those below it with an entry `.wh.name`, a whiteout. It hides all that
they have in a folder with an entry `.wh..wh..opq` there, which makes the folder opaque.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from posixpath import join
from tempfile import TemporaryDirectory
from typing import NamedTuple

from vllm_patchkit.download.cache import cached, find_database, layer_folder, store_database
from vllm_patchkit.targets.image.layer_index import LayerIndex, write_index
from vllm_patchkit.targets.image.registry_client import Blob, Registry
from vllm_patchkit.targets.image.rootfs import FOLDER, FileType, ImageEntry
from vllm_patchkit.targets.image.unpacking import path_from_root, tar_members

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"
_CHUNK_SIZE = 1 << 18


def keep_index(digest: str, index: Path) -> Path:
    """Moves a layer's index into the cache if it can be kept, and returns where it now is."""
    kept = store_database(layer_folder(digest), index)
    if kept is None:
        return index
    index.unlink()
    return kept


class Layer:
    """One layer in a registry, fetched when it is first asked about.

    Its open index and its temporary files last until `cleanup` is closed.
    """

    def __init__(self, registry: Registry, blob: Blob, cleanup: ExitStack) -> None:
        self._registry = registry
        self._blob = blob
        self._cleanup = cleanup

    @cached_property
    def index(self) -> LayerIndex:
        """The layer's entries and small files, from the cache or else from a download."""
        path = find_database(layer_folder(self._blob.digest))
        if path is None:
            path = keep_index(self._blob.digest, self._download_index())
        return self._cleanup.enter_context(closing(LayerIndex(path)))

    def data(self, entry: ImageEntry) -> bytes:
        """The bytes of a regular file. One that the index lacks is taken from the layer itself."""
        data = self.index.data(entry)
        if data is not None:
            return data
        key = f"layer {self._blob.digest} {entry.number}"
        return cached(key, lambda: self._extract(entry))

    @cached_property
    def _temporary_folder(self) -> Path:
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="patchkit-layer-")))

    def _download_index(self) -> Path:
        """Streams the layer into a new index, and returns the path of that."""
        path = self._temporary_folder / "index"
        digest = self._blob.digest
        with self._registry.blob(self._blob) as chunks, tar_members(chunks, digest) as members:
            write_index(path, members)
        return path

    @cached_property
    def _downloaded_archive(self) -> Path:
        """The whole layer on disk, so that any number of large files costs one more download."""
        path = self._temporary_folder / "blob"
        with self._registry.blob(self._blob) as chunks, path.open("wb") as stream:
            stream.writelines(chunks)
        return path

    def _extract(self, entry: ImageEntry) -> bytes:
        """Reads one file out of the whole layer."""
        with self._downloaded_archive.open("rb") as stream:
            chunks = iter(lambda: stream.read(_CHUNK_SIZE), b"")
            with tar_members(chunks, self._blob.digest) as members:
                member = next(each for each in members if each.entry.number == entry.number)
                return member.read()


class _MergedPath(NamedTuple):
    """What the layers that have been read show at one path."""

    # None if nothing is there.
    entry: ImageEntry | None
    # The layers that supply it, the top one first. Only a folder has more than one.
    layers: list[Layer]
    # Whether the unread layers can add nothing at this path or below it.
    is_final: bool


class LayerStack:
    """Layers, the top one first, as a `RootFs`. It starts with none of them read."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = list(layers)
        self._read_count = 0
        self._nodes: dict[str, _MergedPath] = {}

    def read_next_layer(self) -> bool:
        """Reads one more layer. False if there is none."""
        if self._read_count == len(self._layers):
            return False
        self._read_count += 1
        self._nodes.clear()
        return True

    def entry(self, path: str) -> ImageEntry | None:
        """What is at `path`, or None."""
        return self._node(path).entry

    def is_decided(self, path: str) -> bool:
        """Whether no unread layer can put something at `path`."""
        node = self._node(path)
        return node.entry is not None or node.is_final

    def children(self, folder: str) -> set[str]:
        """The names in a folder, less those that a higher layer has deleted."""
        names: set[str] = set()
        for layer in self._node(folder).layers:
            names.update(layer.index.children(folder))
        return {name for name in names if self.entry(join(folder, name))}

    def folders_with(self, name: str) -> set[str]:
        """The folders in which some layer has an entry of this name, even a deleted one."""
        folders: set[str] = set()
        for layer in self._node("").layers:
            folders.update(layer.index.folders_with(name))
        return folders

    def data(self, path: str) -> bytes:
        """The bytes of a regular file."""
        node = self._node(path)
        assert node.entry is not None
        return node.layers[0].data(node.entry)

    def _node(self, path: str) -> _MergedPath:
        """The node at `path`. Each is worked out from its parent's, and remembered."""
        if path in self._nodes:
            return self._nodes[path]
        if "" not in self._nodes:
            self._nodes[""] = self._root_node()
        # A loop and no recursion, since a path may be deeper than Python's stack.
        step = ""
        for name in path.split("/"):
            parent = self._nodes[step]
            step = join(step, name)
            if step not in self._nodes:
                self._nodes[step] = self._child_node(parent, step)
        return self._nodes[step]

    def _root_node(self) -> _MergedPath:
        layers = []
        for layer in self._layers[: self._read_count]:
            layers.append(layer)
            if layer.index.entry(_OPAQUE):
                return _MergedPath(FOLDER, layers, is_final=True)
        return _MergedPath(FOLDER, layers, is_final=self._read_count == len(self._layers))

    def _child_node(self, parent: _MergedPath, path: str) -> _MergedPath:
        """Merges what the layers of the parent folder have at `path`."""
        folder, _, name = path.rpartition("/")
        if name.startswith(_WHITEOUT) or (parent.entry and parent.entry.kind != FileType.FOLDER):
            return _MergedPath(None, [], is_final=True)

        whiteout = join(folder, _WHITEOUT + name)
        opaque_marker = join(path, _OPAQUE)
        layers_with_folder: list[Layer] = []
        is_final = parent.is_final
        for layer in parent.layers:
            entry = layer.index.entry(path)
            if entry and entry.kind != FileType.FOLDER:
                if not layers_with_folder:
                    return self._leaf_node(entry, layer)
                # A higher layer has put a folder in this file's place.
                is_final = True
                break
            if entry:
                layers_with_folder.append(layer)
            if layer.index.entry(whiteout) or layer.index.entry(opaque_marker):
                is_final = True
                break
        if not layers_with_folder:
            return _MergedPath(None, [], is_final)
        return _MergedPath(FOLDER, layers_with_folder, is_final)

    def _leaf_node(self, entry: ImageEntry, layer: Layer) -> _MergedPath:
        """The node for anything but a folder. A hard link gives its target's, if it has one."""
        if entry.kind == FileType.HARD_LINK:
            # An index resolves the links within its layer, so this target lies lower. It counts as
            # the lower layers left it, whatever the higher ones have done to it since.
            target = path_from_root(entry.link) or ""
            below = LayerStack(self._layers[self._layers.index(layer) + 1 :])
            while not below.is_decided(target):
                if not below.read_next_layer():
                    break
            node = below._node(target)
            if node.entry and node.entry.kind != FileType.FOLDER:
                return node
        return _MergedPath(entry, [layer], is_final=True)

"""Layers as one root file system, with whiteouts and opaque folders, read from the top down."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vllm_patchkit.targets.image.layer import Layer
from vllm_patchkit.targets.image.rootfs import FOLDER, Entry, Kind, join
from vllm_patchkit.targets.image.unpacking import inside

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


class _Node(NamedTuple):
    """`layers` supply the entry and what is below it. `hides` the layers under the last of them."""

    entry: Entry | None
    layers: list[Layer]
    hides: bool


class Stack:
    def __init__(self, layers: Sequence[Layer], depth: int = 0) -> None:
        self._layers = layers
        self._depth = depth
        self._nodes: dict[str, _Node] = {}

    def descend(self) -> bool:
        if self._depth == len(self._layers):
            return False
        self._depth += 1
        self._nodes.clear()
        return True

    def entry(self, path: str) -> Entry | None:
        return self._node(path).entry

    def is_decided(self, path: str) -> bool:
        node = self._node(path)
        return node.entry is not None or node.hides

    def children(self, folder: str) -> set[str]:
        names = {name for each in self._node(folder).layers for name in each.index.children(folder)}
        return {name for name in names if self.entry(join(folder, name))}

    def folders_with(self, name: str) -> set[str]:
        return {path for layer in self._node("").layers for path in layer.index.folders_with(name)}

    def data(self, path: str) -> bytes:
        node = self._node(path)
        assert node.entry is not None
        return node.layers[0].data(node.entry)

    def _node(self, path: str) -> _Node:
        if path not in self._nodes:
            # Parents first, in a loop: a path may be deeper than Python's stack.
            parts = path.split("/") if path else []
            for step in ("/".join(parts[:count]) for count in range(len(parts) + 1)):
                if step not in self._nodes:
                    self._nodes[step] = self._merge(step) if step else self._root()
        return self._nodes[path]

    def _root(self) -> _Node:
        for count, layer in enumerate(self._layers[: self._depth], 1):
            if layer.index.entry(_OPAQUE):
                return _Node(FOLDER, list(self._layers[:count]), True)
        return _Node(FOLDER, list(self._layers[: self._depth]), self._depth == len(self._layers))

    def _merge(self, path: str) -> _Node:
        folder, _, name = path.rpartition("/")
        parent = self._nodes[folder]
        if name.startswith(_WHITEOUT) or (parent.entry and parent.entry.kind != Kind.FOLDER):
            return _Node(None, [], True)
        layers: list[Layer] = []
        for layer in parent.layers:
            entry = layer.index.entry(path)
            if entry and entry.kind != Kind.FOLDER:
                return _Node(FOLDER, layers, True) if layers else self._leaf(entry, layer)
            layers += [layer] if entry else []
            markers = (join(folder, _WHITEOUT + name), join(path, _OPAQUE))
            if any(map(layer.index.entry, markers)):
                return _Node(FOLDER if layers else None, layers, True)
        return _Node(FOLDER if layers else None, layers, parent.hides)

    def _leaf(self, entry: Entry, layer: Layer) -> _Node:
        if entry.kind != Kind.HARD_LINK:
            return _Node(entry, [layer], True)
        # The target is not in the link's layer. It is as the layers below left it, whatever
        # those above have done to it since.
        target = inside(entry.link) or ""
        below = Stack(self._layers[self._layers.index(layer) + 1 :])
        while not below.is_decided(target) and below.descend():
            pass
        node = below._node(target)
        return node if node.entry and node.entry != FOLDER else _Node(entry, [layer], True)

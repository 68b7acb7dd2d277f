"""One layer in a registry, fetched when it is first asked about."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from vllm_patchkit.download.cache import cached
from vllm_patchkit.targets.image.digests import Blob
from vllm_patchkit.targets.image.layer_cache import cached_index, keep_index
from vllm_patchkit.targets.image.layer_index import LayerIndex, write_index
from vllm_patchkit.targets.image.registry import Registry
from vllm_patchkit.targets.image.rootfs import Entry
from vllm_patchkit.targets.image.unpacking import members


class Layer:
    def __init__(self, registry: Registry, blob: Blob, cleanup: ExitStack) -> None:
        self._registry = registry
        self._blob = blob
        self._cleanup = cleanup

    @cached_property
    def index(self) -> LayerIndex:
        digest = self._blob.digest
        path = cached_index(digest) or keep_index(digest, self._fetch_index())
        return self._cleanup.enter_context(closing(LayerIndex(path)))

    def data(self, entry: Entry) -> bytes:
        kept = self.index.kept(entry)
        if kept is not None:
            return kept
        return cached(f"layer {self._blob.digest} {entry.number}", lambda: self._extract(entry))

    @cached_property
    def _scratch(self) -> Path:
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="patchkit-layer-")))

    def _fetch_index(self) -> Path:
        path = self._scratch / "index"

        def consume(chunks: Iterator[bytes]) -> None:
            with members(chunks, self._blob.digest) as found:
                write_index(path, found)

        self._registry.stream(self._blob, consume)
        return path

    @cached_property
    def _download(self) -> Path:
        """The blob on disk, so that any number of large files costs one more download."""
        path = self._scratch / "blob"

        def consume(chunks: Iterator[bytes]) -> None:
            with path.open("wb") as stream:
                stream.writelines(chunks)

        self._registry.stream(self._blob, consume)
        return path

    def _extract(self, entry: Entry) -> bytes:
        with self._download.open("rb") as stream:
            chunks = iter(lambda: stream.read(1 << 18), b"")
            with members(chunks, self._blob.digest) as found:
                return next(each for each in found if each.entry.number == entry.number).read()

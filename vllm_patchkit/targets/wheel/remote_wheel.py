"""A wheel on a server as a tree: only what is read is fetched, and only what is sound is kept."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, cast

from vllm_patchkit.download.client import Client, failure
from vllm_patchkit.model.options import Progress
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import File, digest
from vllm_patchkit.runtime.trees import LARGEST_FILE, Tree, too_large
from vllm_patchkit.targets.wheel.archive import DamagedWheelError, Wheel
from vllm_patchkit.targets.wheel.layout import Extent, batches, extents
from vllm_patchkit.targets.wheel.links import Link
from vllm_patchkit.targets.wheel.range_cache import RangeCache
from vllm_patchkit.targets.wheel.remote_file import ChangedError, RemoteFile, Span
from vllm_patchkit.targets.wheel.sparse_file import SparseFile

TAIL = 768 << 10  # holds the zip directory and RECORD of vLLM 0.24
LARGEST_DIRECTORY = 64 << 20
_LARGEST_CHECKED_UNREAD = 16 << 20
# A catalog reads some dozens of files, one by one. Past that, someone is searching the tree.
_SINGLE_REQUESTS = 64
_SINGLE_REQUESTS_IN_BATCH = 3


@contextmanager
def open_wheel(link: Link, client: Client, progress: Progress) -> Iterator[Tree]:
    if path := link.address.path:
        with _open_local(path) as stream:
            yield Wheel(stream, str(path))
    else:
        with closing(RemoteFile(link, client, progress)) as remote:
            yield RemoteWheel(link, remote)


def _open_local(path: Path) -> IO[bytes]:
    try:
        return path.open("rb")
    except OSError as error:
        remedy = "correct the index that lists it"
        problem = Problem(f"cannot read: {error.strerror}", remedy, file=str(path))
        raise SystemFailureError(problem) from error


class RemoteWheel:
    def __init__(self, link: Link, remote: RemoteFile) -> None:
        self._address, self._remote = link.address, remote
        self._requests = 0
        self._cache, cached, self._tail = _cache_and_tail(link, remote)
        self._file = SparseFile(self._tail, self._unforeseen)
        self._extents: dict[str, Extent] = {}
        with self._forgetting_on_damage():
            self._wheel = Wheel(cast(IO[bytes], self._file), str(link.address))
            self._extents = extents(self._wheel.offsets(), self._wheel.directory_offset)
            self._batches = batches(e for p, e in self._extents.items() if _is_source(p))
            if self._tail is not cached:
                self._keep(self._tail)
            if remote.download:
                self._keep_sources()

    def names(self, folder: str) -> list[str]:
        return self._wheel.names(folder)

    def read(self, path: str) -> File | None:
        with self._forgetting_on_damage():
            if (extent := self._extents.get(path)) and not self._file.holding(*extent):
                if max(extent.end - extent.start, self._wheel.size(path)) > LARGEST_FILE:
                    raise too_large(path)
                self._load(extent)
            return self._wheel.read(path)

    def _load(self, extent: Extent) -> None:
        if span := self._cache.holding(*extent):
            self._file.add(span)
        elif 0 <= extent.start < extent.end <= self._file.size:
            self._fetch(self._worth_fetching(extent))

    def _worth_fetching(self, extent: Extent) -> Extent:
        self._requests += 1
        if batch := self._batches.get(extent):
            batch.requests += 1
            if self._requests > _SINGLE_REQUESTS and batch.requests > _SINGLE_REQUESTS_IN_BATCH:
                return Extent(batch.start, batch.end)
        return extent

    def _fetch(self, extent: Extent) -> None:
        span = self._remote.read(*extent)
        self._file.add(span)
        self._keep(span)

    def _keep(self, span: Span) -> None:
        """Reading a file checks its CRC."""
        first, last = span.start, span.end
        for path, (start, end) in self._extents.items():
            inside = first <= start < end <= last
            if inside and self._wheel.size(path) <= _LARGEST_CHECKED_UNREAD:
                self._wheel.read(path)
        self._cache.keep(span, self._file.size)

    def _keep_sources(self) -> None:
        """So that a patch to another file does not cost the whole download again."""
        for start, end in sorted({(each.start, each.end) for each in self._batches.values()}):
            if start >= 0 and end - start <= _LARGEST_CHECKED_UNREAD:
                self._fetch(Extent(start, end))

    def _unforeseen(self, start: int, end: int) -> Span:
        """The front of a long zip directory. Once that is read, only a bad header leads here."""
        if self._extents:
            raise ValueError("a file reaches into the next one")
        if self._file.size - start > LARGEST_DIRECTORY:
            reason = f"its zip directory is over the limit of {LARGEST_DIRECTORY >> 20} MiB"
            raise failure(self._address.url, reason, "check that it is a wheel of vLLM")
        self._tail = Span(start, self._remote.read(start, self._tail.start).data + self._tail.data)
        self._file.add(self._tail)
        return self._tail

    @contextmanager
    def _forgetting_on_damage(self) -> Iterator[None]:
        """The zip directory has no CRC, so it may be what is wrong: all of the wheel goes."""
        try:
            yield
        except (DamagedWheelError, ChangedError):
            self._cache.forget()
            raise


def _cache_and_tail(link: Link, remote: RemoteFile) -> tuple[RangeCache, Span | None, Span]:
    """The wheel's cache, the tail that it held, and the tail to use."""
    if link.hash or link.permanent:
        cache = RangeCache(":".join(link.hash) if link.hash else str(link.address))
        if cached := cache.tail():
            remote.size = cached.end
        return cache, cached, cached or remote.tail(TAIL)
    # Such a file may be replaced at any time. Its tail has the CRCs, and so tells them apart.
    tail = remote.tail(TAIL)
    return RangeCache(f"{link.address} {tail.end} {digest(tail.data)}"), None, tail


def _is_source(path: str) -> bool:
    return path.endswith((".py", ".pyi"))

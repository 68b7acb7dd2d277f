"""A wheel on a server as a tree: only what is read is fetched, and that is cached.

Each file is checked against its CRC whenever it is read, from the cache too.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple, cast

from vllm_patchkit.download import cache
from vllm_patchkit.download.client import Client
from vllm_patchkit.download.failures import failure
from vllm_patchkit.model.options import Progress
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import File, hash_bytes
from vllm_patchkit.runtime.record import record_rows
from vllm_patchkit.runtime.trees import LARGEST_FILE, too_large
from vllm_patchkit.targets.wheel.archive import DamagedWheelError, Wheel
from vllm_patchkit.targets.wheel.pages import WheelLink
from vllm_patchkit.targets.wheel.remote_file import ByteSpan, ChangedError, RemoteFile, SparseFile

TAIL = 768 << 10  # holds the zip directory and RECORD of vLLM 0.24
LARGEST_DIRECTORY = 64 << 20
_LARGEST_CACHED_RANGE = 64 << 20
_LARGEST_BATCH = 8 << 20
_WIDEST_GAP_IN_BATCH = 128 << 10
# All of vLLM's Python is about ten batches, so further single files would cost more round trips.
_SINGLE_REQUESTS = 12


@contextmanager
def open_wheel(link: WheelLink, client: Client, progress: Progress) -> Iterator[Wheel]:
    """Opens the wheel that a link leads to, on a server or on this machine."""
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


class _ByteRange(NamedTuple):
    """A range of the wheel's bytes, such as one file's header and compressed data."""

    start: int
    end: int


class RemoteWheel(Wheel):
    """The files of a wheel on a server. Opening it reads its tail, which lists them."""

    def __init__(self, link: WheelLink, remote: RemoteFile) -> None:
        self._address = link.address
        self._remote = remote
        self._single_requests_left = _SINGLE_REQUESTS
        cached_tail = None
        if key := _permanent_key(link):
            self._cache = _RangeCache(key)
            cached_tail = self._cache.tail()
            self._tail = cached_tail or remote.tail(TAIL)
            remote.size = self._tail.end
        else:
            # The file may be replaced at any time. Its tail has all CRCs, so it identifies it.
            self._tail = remote.tail(TAIL)
            self._cache = _RangeCache(
                f"{link.address} {self._tail.end} {hash_bytes(self._tail.data)}"
            )
        self._file = SparseFile(self._tail, self._extend_tail)
        self._extents: dict[str, _ByteRange] = {}
        with self._forgetting_on_damage():
            super().__init__(cast(IO[bytes], self._file), str(link.address))
            self._extents = self._find_extents()
            self._batches = _batches_of(self._extents)
            if self._tail is not cached_tail:
                self._check_names()
                self._cache.store(self._tail, self._file.size)
            if remote.download:
                self._cache_python_files()

    def expect_reads(self, paths: Collection[str]) -> None:
        """Notes that these files may be read. If they are many, none is fetched by itself."""
        if len(self._extents.keys() & paths) > _SINGLE_REQUESTS:
            self._single_requests_left = 0

    def read(self, path: str) -> File | None:
        """The file at `path`, or None if there is none."""
        if file := self._unpacked.get(path):
            return file
        with self._forgetting_on_damage():
            extent = self._extents.get(path)
            if extent and not self._file.span_holding(extent.start, extent.end):
                if max(extent.end - extent.start, self._members[path].file_size) > LARGEST_FILE:
                    raise too_large(path)
                self._load(extent)
            return super().read(path)

    def _find_extents(self) -> dict[str, _ByteRange]:
        """Where each file lies. It reaches to the next one, and the last to the zip directory."""
        starts = {path: member.header_offset for path, member in self._members.items()}
        ends = dict(pairwise([*sorted(set(starts.values())), self._archive.start_dir]))
        return {path: _ByteRange(start, ends[start]) for path, start in starts.items()}

    def _check_names(self) -> None:
        """Raises DamagedWheelError for a damaged name in the zip directory, which has no CRC.

        It would make its file seem absent. So if RECORD lists a file that the directory lacks, the
        files that RECORD lacks are read, which compares each name with that in the file's header.
        """
        folders = [name for name in self.names("") if name.endswith(".dist-info/")]
        recorded = {path for folder in folders for path, _, _ in record_rows(self, folder)}
        if recorded - self._members.keys():
            for path in sorted(self._members.keys() - recorded):
                self.read(path)

    def _load(self, extent: _ByteRange) -> None:
        """Brings a file's bytes into memory, from the cache or else from the server."""
        if span := self._cache.span_holding(extent):
            self._file.add(span)
        elif 0 <= extent.start < extent.end <= self._file.size:
            self._fetch(self._range_to_request(extent))

    def _range_to_request(self, extent: _ByteRange) -> _ByteRange:
        """The file alone, or its whole batch once many files have been asked for."""
        if self._single_requests_left == 0:
            return self._batches.get(extent, extent)
        self._single_requests_left -= 1
        return extent

    def _fetch(self, extent: _ByteRange) -> None:
        span = self._remote.read(extent.start, extent.end)
        self._file.add(span)
        self._cache.store(span, self._file.size)

    def _cache_python_files(self) -> None:
        """Caches every batch of a whole download, so that later runs need not repeat it."""
        for extent in sorted(set(self._batches.values())):
            if extent.start >= 0 and extent.end - extent.start <= _LARGEST_BATCH:
                self._fetch(extent)

    def _extend_tail(self, start: int, _end: int) -> ByteSpan:
        """Fetches the front of a zip directory that is longer than the tail."""
        if self._extents:
            # The directory has been read, so only a bad header asks for bytes that we lack.
            raise ValueError("a file reaches into the next one")
        if self._file.size - start > LARGEST_DIRECTORY:
            reason = f"its zip directory is over the limit of {LARGEST_DIRECTORY >> 20} MiB"
            raise failure(self._address.url, reason, "check that it is a wheel of vLLM")
        front = self._remote.read(start, self._tail.start)
        self._tail = ByteSpan(start, front.data + self._tail.data)
        self._file.add(self._tail)
        return self._tail

    @contextmanager
    def _forgetting_on_damage(self) -> Iterator[None]:
        """Drops all cached ranges on damage: the zip directory has no CRC, and may be at fault."""
        try:
            yield
        except (DamagedWheelError, ChangedError):
            self._cache.forget()
            raise


def _permanent_key(link: WheelLink) -> str | None:
    """A cache key that always stands for the same bytes, if the link gives one."""
    if link.hash:
        return f"{link.hash.algorithm}:{link.hash.hex}"
    if link.permanent:
        return str(link.address)
    return None


def _batches_of(extents: dict[str, _ByteRange]) -> dict[_ByteRange, _ByteRange]:
    """The batch of each Python file: it and its neighbours, which one request can fetch."""
    python_files = [extent for path, extent in extents.items() if path.endswith((".py", ".pyi"))]
    runs: list[list[_ByteRange]] = []
    for file in sorted(python_files):
        if runs and _has_room(runs[-1], file):
            runs[-1].append(file)
        else:
            runs.append([file])
    return {file: _ByteRange(run[0].start, run[-1].end) for run in runs for file in run}


def _has_room(run: list[_ByteRange], file: _ByteRange) -> bool:
    """Whether the next file may join a batch. A wide gap, as a binary leaves, ends it."""
    gap = file.start - run[-1].end
    return gap <= _WIDEST_GAP_IN_BATCH and file.end - run[0].start <= _LARGEST_BATCH


class _CachedRange(NamedTuple):
    """A range of a wheel that is in the cache."""

    start: int
    end: int
    wheel_size: int

    @property
    def filename(self) -> str:
        return f"{self.start}-{self.end}-of-{self.wheel_size}"


class _RangeCache:
    """The ranges of one wheel that the cache held when it was opened. Any may go meanwhile."""

    def __init__(self, key: str) -> None:
        self._folder = cache.wheel_folder(key)
        self._ranges = []
        for name in cache.names_in(self._folder):
            if numbers := re.fullmatch(r"(\d+)-(\d+)-of-(\d+)", name):
                start, end, wheel_size = map(int, numbers.groups())
                self._ranges.append(_CachedRange(start, end, wheel_size))
        self._ranges.sort()

    def tail(self) -> ByteSpan | None:
        """The longest range that reaches the wheel's end."""
        for cached in self._ranges:
            if cached.end == cached.wheel_size and (span := self._read_range(cached)):
                return span
        return None

    def span_holding(self, extent: _ByteRange) -> ByteSpan | None:
        """A range that holds all of the extent."""
        for cached in self._ranges:
            holds_it = cached.start <= extent.start and extent.end <= cached.end
            if holds_it and (span := self._read_range(cached)):
                return span
        return None

    def store(self, span: ByteSpan, wheel_size: int) -> None:
        """Stores the span for later runs, unless it is too large."""
        if len(span.data) <= _LARGEST_CACHED_RANGE:
            filename = _CachedRange(span.start, span.end, wheel_size).filename
            cache.store(self._folder / filename, span.data)

    def forget(self) -> None:
        """Deletes every range of this wheel."""
        self._ranges = []
        cache.forget(self._folder)

    def _read_range(self, cached: _CachedRange) -> ByteSpan | None:
        data = cache.load(self._folder / cached.filename)
        if data is None or len(data) != cached.end - cached.start:
            return None
        return ByteSpan(cached.start, data)

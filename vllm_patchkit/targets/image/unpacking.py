"""Reads a layer's tar as a stream, in bounded memory. Nothing is written to a member's path."""

from __future__ import annotations

import gzip
import io
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, cast

import zstandard

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.rootfs import Entry, Kind

MOST_BYTES = 128 << 30
MOST_ENTRIES = 5_000_000
LONGEST_PATH = 4096
LARGEST_HEADER = 1 << 20  # tarfile holds a member's extended headers in memory
_STEP = 1 << 19
_DAMAGE = (
    *(tarfile.TarError, zstandard.ZstdError, zlib.error, gzip.BadGzipFile),
    *(EOFError, ValueError, OverflowError, RecursionError),
)


class Member(NamedTuple):
    """`read` works once, and only until the next member is taken."""

    path: str
    entry: Entry
    read: Callable[[], bytes]


@contextmanager
def members(chunks: Iterator[bytes], digest: str) -> Iterator[Iterator[Member]]:
    """On the way out, `chunks` is read to its end: a wrong digest is the better explanation."""
    try:
        yield _members(_Forward(_decompressed(chunks), digest), digest)
    except _DAMAGE as error:
        _drain(chunks)
        raise _bad_layer(digest, f"is not a tar, gzip or zstd archive ({error})") from None
    _drain(chunks)


def inside(name: str) -> str | None:
    """The member's path from the root, or None if it names the root or leaves it."""
    path = posixpath.normpath(name.lstrip("/"))
    leaves = path.partition("/")[0] in (".", "..")
    return None if leaves or len(path) > LONGEST_PATH else path


def _members(stream: _Forward, digest: str) -> Iterator[Member]:
    with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r:", encoding="utf-8") as archive:
        for number, info in enumerate(iter(lambda: _next(archive), None)):
            cast("Any", archive).members.clear()  # tarfile would keep every header
            if number >= MOST_ENTRIES:
                raise _bad_layer(digest, f"has more than the limit of {MOST_ENTRIES} entries")
            if path := inside(info.name):
                stream.room = info.size + LARGEST_HEADER
                yield Member(path, _entry(info, number), _reader(archive, info))
            stream.room = LARGEST_HEADER


def _next(archive: tarfile.TarFile) -> tarfile.TarInfo | None:
    try:
        return archive.next()
    except tarfile.ReadError:
        # `umoci insert` ends a layer without the last member's padding.
        if 0 < archive.offset - cast("IO[bytes]", archive.fileobj).tell() < tarfile.BLOCKSIZE:
            return None
        raise


def _entry(info: tarfile.TarInfo, number: int) -> Entry:
    kinds = {
        Kind.FILE: info.isreg(),
        Kind.FOLDER: info.isdir(),
        Kind.SYMLINK: info.issym(),
        Kind.HARD_LINK: info.islnk(),
    }
    kind = next((kind for kind, holds in kinds.items() if holds), Kind.SPECIAL)
    link = info.linkname[:LONGEST_PATH]
    return Entry(int(kind), info.mode & 0o7777, info.uid, info.gid, info.size, link, number)


def _reader(archive: tarfile.TarFile, info: tarfile.TarInfo) -> Callable[[], bytes]:
    def read() -> bytes:
        stream = cast("IO[bytes]", archive.extractfile(info))
        return b"".join(iter(lambda: stream.read(_STEP), b""))

    return read


def _decompressed(chunks: Iterator[bytes]) -> IO[bytes]:
    """By the first bytes: registries hold layers whose media type is wrong."""
    raw = io.BufferedReader(_Chunks(chunks))
    magic = raw.peek(4)[:4]
    if magic.startswith(b"\x1f\x8b"):
        return cast("IO[bytes]", gzip.GzipFile(fileobj=raw))
    if magic in (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"):
        return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    return raw


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = 0
        while size < len(buffer):
            self._rest = self._rest or memoryview(next(self._chunks, b""))
            part = self._rest[: len(buffer) - size]
            if not part:
                break
            buffer[size : size + len(part)] = part
            self._rest, size = self._rest[len(part) :], size + len(part)
        return size


class _Forward:
    """A stream that tarfile can seek in, forwards only, and that enforces the limits.

    `room` is what tarfile may still read. Counted, since newer ones read a header in pieces.
    """

    def __init__(self, stream: IO[bytes], digest: str) -> None:
        self._stream, self._digest, self._position = stream, digest, 0
        self.room = LARGEST_HEADER

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.room:
            limit = f"{LARGEST_HEADER >> 20} MiB"
            raise _bad_layer(self._digest, f"has a header over the limit of {limit}")
        self.room -= size
        return self._take(size)

    def _take(self, size: int) -> bytes:
        self._allow(self._position + size)
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        self._allow(position)
        if position < self._position:
            raise ValueError("a member has a negative size")
        while self._position < position and self._take(min(_STEP, position - self._position)):
            pass

    def _allow(self, position: int) -> None:
        if position > MOST_BYTES:
            raise _bad_layer(self._digest, f"unpacks to over the limit of {MOST_BYTES >> 30} GiB")


def _drain(chunks: Iterator[bytes]) -> None:
    for _ in chunks:
        pass


def _bad_layer(digest: str, fault: str) -> SystemFailureError:
    remedy = "build the image again, or give its site-packages as a folder"
    return SystemFailureError(Problem(f"the layer {digest} {fault}", remedy))

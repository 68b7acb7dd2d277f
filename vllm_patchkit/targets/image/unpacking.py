"""Reads a layer's tar as a stream, in bounded memory. Nothing is written to a member's path."""

from __future__ import annotations

import gzip
import io
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple, cast

import zstandard

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.image.rootfs import FileType, ImageEntry

MOST_BYTES = 128 << 30
MOST_ENTRIES = 5_000_000
LONGEST_PATH = 4096
LARGEST_HEADER = 1 << 20  # tarfile holds a member's extended headers in memory

_READ_SIZE = 1 << 19
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGICS = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # a frame, and a skippable frame
# What tarfile and the decompressors raise for damaged input.
_DAMAGE_ERRORS = (
    tarfile.TarError,
    zstandard.ZstdError,
    zlib.error,
    gzip.BadGzipFile,
    EOFError,
    ValueError,
    OverflowError,
    RecursionError,
)


class TarMember(NamedTuple):
    """One member of a tar. `read` gives its bytes, once, and only until the next one is taken."""

    path: str
    entry: ImageEntry
    read: Callable[[], bytes]


@contextmanager
def tar_members(chunks: Iterator[bytes], digest: str) -> Iterator[Iterator[TarMember]]:
    """The members of a layer that arrives in chunks. `digest` names the layer in errors.

    On the way out, `chunks` is read to its end, where a download checks its digest. That is done
    for a damaged archive too, since a wrong digest is the better explanation.
    """
    try:
        yield _read_members(_ForwardStream(_decompressed(chunks), digest), digest)
    except _DAMAGE_ERRORS as error:
        _drain(chunks)
        raise _bad_layer(digest, f"is not a tar, gzip or zstd archive ({error})") from None
    _drain(chunks)


def path_from_root(name: str) -> str | None:
    """A name in a tar as a normal path; None if it is the root, leaves it, or is too long."""
    path = posixpath.normpath(name.lstrip("/"))
    first_step, _, _ = path.partition("/")
    if first_step in (".", "..") or len(path) > LONGEST_PATH:
        return None
    return path


def _read_members(stream: _ForwardStream, digest: str) -> Iterator[TarMember]:
    """Each member whose path lies in the root. They are numbered by their place in the tar."""
    with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r:", encoding="utf-8") as archive:
        number = 0
        while info := _next_header(archive, stream):
            cast("Any", archive).members.clear()  # tarfile would keep every header
            if number >= MOST_ENTRIES:
                raise _bad_layer(digest, f"has more than the limit of {MOST_ENTRIES} entries")
            if path := path_from_root(info.name):
                stream.allowance = info.size + LARGEST_HEADER
                yield TarMember(path, _entry(info, number), partial(_read_file, archive, info))
            stream.allowance = LARGEST_HEADER
            number += 1


def _next_header(archive: tarfile.TarFile, stream: _ForwardStream) -> tarfile.TarInfo | None:
    """The next member's header, or None at the end of the tar."""
    try:
        return archive.next()
    except tarfile.ReadError:
        # `umoci insert` ends a layer without the last member's padding.
        missing_bytes = archive.offset - stream.tell()
        if 0 < missing_bytes < tarfile.BLOCKSIZE:
            return None
        raise


def _entry(info: tarfile.TarInfo, number: int) -> ImageEntry:
    if info.isreg():
        kind = FileType.FILE
    elif info.isdir():
        kind = FileType.FOLDER
    elif info.issym():
        kind = FileType.SYMLINK
    elif info.islnk():
        kind = FileType.HARD_LINK
    else:
        kind = FileType.SPECIAL
    link = info.linkname[:LONGEST_PATH]
    return ImageEntry(kind, info.mode & 0o7777, info.uid, info.gid, info.size, link, number)


def _read_file(archive: tarfile.TarFile, info: tarfile.TarInfo) -> bytes:
    stream = cast("IO[bytes]", archive.extractfile(info))
    pieces = []
    while piece := stream.read(_READ_SIZE):
        pieces.append(piece)
    return b"".join(pieces)


def _decompressed(chunks: Iterator[bytes]) -> IO[bytes]:
    """The plain tar. The compression is read from its first bytes: a media type may be wrong."""
    raw = io.BufferedReader(_ChunkReader(chunks))
    magic = raw.peek(4)[:4]
    if magic.startswith(_GZIP_MAGIC):
        return cast("IO[bytes]", gzip.GzipFile(fileobj=raw))
    if magic in _ZSTD_MAGICS:
        return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    return raw


class _ChunkReader(io.RawIOBase):
    """An iterator of chunks as a readable file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the whole buffer unless the chunks end, so that one `peek` sees the magic bytes."""
        filled = 0
        while filled < len(buffer):
            if not self._unread:
                self._unread = memoryview(next(self._chunks, b""))
            part = self._unread[: len(buffer) - filled]
            if not part:
                break
            buffer[filled : filled + len(part)] = part
            filled += len(part)
            self._unread = self._unread[len(part) :]
        return filled


class _ForwardStream:
    """A stream that tarfile can seek in, forwards only, and that enforces the limits on size.

    `allowance` is how many bytes tarfile may still read. It is counted down over the calls,
    because newer Pythons read a header in pieces.
    """

    def __init__(self, stream: IO[bytes], digest: str) -> None:
        self._stream = stream
        self._digest = digest
        self._position = 0
        self.allowance = LARGEST_HEADER

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            limit = f"{LARGEST_HEADER >> 20} MiB"
            raise _bad_layer(self._digest, f"has a header over the limit of {limit}")
        self.allowance -= size
        return self._advance(size)

    def seek(self, position: int) -> None:
        """Reads and drops the bytes up to `position`, or up to the end."""
        self._check_size(position)
        if position < self._position:
            raise ValueError("a member has a negative size")
        while self._position < position:
            if not self._advance(min(_READ_SIZE, position - self._position)):
                break

    def _advance(self, size: int) -> bytes:
        self._check_size(self._position + size)
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def _check_size(self, position: int) -> None:
        if position > MOST_BYTES:
            raise _bad_layer(self._digest, f"unpacks to over the limit of {MOST_BYTES >> 30} GiB")


def _drain(chunks: Iterator[bytes]) -> None:
    for _ in chunks:
        pass


def _bad_layer(digest: str, fault: str) -> SystemFailureError:
    remedy = "build the image again, or give its site-packages as a folder"
    return SystemFailureError(Problem(f"the layer {digest} {fault}", remedy))

"""Ranges of a file on a server: how they are fetched, and how they are read as one file."""

from __future__ import annotations

import hashlib
import io
import os
import re
import tempfile
from collections.abc import Callable
from typing import IO, NamedTuple

from vllm_patchkit.download.client import Client, Stream
from vllm_patchkit.download.failures import TransientError, failure
from vllm_patchkit.download.resuming import RANGE_REFUSED
from vllm_patchkit.model.options import Progress
from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.targets.wheel.pages import WheelLink

LARGEST_DOWNLOAD = 4 << 30
_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d+)-(?P<last>\d+)/(?P<size>\d{1,18})")


class ByteSpan(NamedTuple):
    """Some bytes of a file, and their position in it."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        """The position after the last byte."""
        return self.start + len(self.data)


class ChangedError(SystemFailureError):
    """The file on the server has changed since earlier parts of it were read."""


class RemoteFile:
    """A file on a server, read by ranges. If the server sends it whole, that copy is read.

    `size` is None until it is known. `download` is the temporary copy of the whole file, if any.
    """

    def __init__(self, link: WheelLink, client: Client, progress: Progress) -> None:
        self.size: int | None = None
        self.download: IO[bytes] | None = None
        self._link = link
        self._client = client
        self._progress = progress
        self._validator: str | None = None  # the ETag, or else Last-Modified

    def close(self) -> None:
        """Deletes the temporary copy."""
        if self.download:
            self.download.close()

    def tail(self, length: int) -> ByteSpan:
        """The last `length` bytes. This must be the first read, unless `size` has been set."""
        listed_size = self._link.size
        if self.size is None and listed_size:
            # The index may be wrong about the size, which pip never notices.
            span = self._request_range(max(0, listed_size - length), listed_size)
            if span and self.size == listed_size:
                return span
        # Each request may tell the size, even if it brings no span.
        if self.size is None and (span := self._request_range(-length, None)):
            return span
        if self.size is None:
            # Some servers take only ranges with a start. The reply to one holds the size.
            self.read(0, 1)
        assert self.size is not None
        return self.read(max(0, self.size - length), self.size)

    def read(self, start: int, end: int) -> ByteSpan:
        """The bytes from `start` up to `end`."""
        if self.download is None and (span := self._request_range(start, end)):
            return span
        if self.download is None:  # the server refused the range, and sent nothing in its place
            self._client.stream(self._link.address.url, self._save_download, self._headers())
        assert self.download is not None
        self.download.seek(start)
        return ByteSpan(start, self.download.read(end - start))

    def _headers(self) -> dict[str, str]:
        return {"Accept-Encoding": "identity", **self._link.address.headers}

    def _request_range(self, start: int, end: int | None) -> ByteSpan | None:
        """Asks for a range. With no `end`, `start` is negative and counts from the file's end.

        Gives None if the server refuses, or sends the whole file, which then becomes `download`.
        """

        def consume(stream: Stream) -> ByteSpan | None:
            if stream.status == 206:
                return self._receive_range(stream, start, end)
            takes_other_ranges = end is None and stream.headers.get("accept-ranges") == "bytes"
            if stream.status == 200 and not takes_other_ranges:
                self._save_download(stream)
            return None

        wanted = f"bytes={start}"
        if end is not None:
            wanted += f"-{end - 1}"
        headers = {"Range": wanted, **self._headers()}
        url = self._link.address.url
        return self._client.stream(url, consume, headers, accept=(200, 206, *RANGE_REFUSED))

    def _receive_range(self, stream: Stream, start: int, end: int | None) -> ByteSpan:
        """The body of a partial reply, which must be exactly the range that was asked for."""
        sent = _CONTENT_RANGE.fullmatch(stream.headers.get("content-range", ""))
        if sent is None:
            raise failure(stream.url, "the server sent a part without a valid Content-Range")
        size = int(sent["size"])
        self._check_same_file(size, stream)
        if end is None:
            start = max(0, size + start)
        if end is None or end > size:
            end = size
        if sent["first"] != str(start) or sent["last"] != str(end - 1):
            raise failure(stream.url, "the server sent another range than the one asked for")
        data = bytearray()
        for chunk in stream.chunks:
            data += chunk
            if len(data) > end - start:
                raise failure(stream.url, "the server sent more than the range asked for")
        if len(data) < end - start:
            raise TransientError("the download was cut short")
        return ByteSpan(start, bytes(data))

    def _check_same_file(self, size: int, stream: Stream) -> None:
        """Notes the file's size and validator, and raises ChangedError if either has changed."""
        validator = stream.headers.get("etag") or stream.headers.get("last-modified")
        size_changed = self.size is not None and size != self.size
        validator_changed = validator and self._validator and validator != self._validator
        if size_changed or validator_changed:
            reason = "the file changed on the server while it was being read"
            raise ChangedError(*failure(stream.url, reason, "run again").problems)
        self.size = size
        self._validator = validator or self._validator

    def _save_download(self, stream: Stream) -> None:
        """Saves the whole file as `download`, if it passes its checks."""
        try:
            file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until close)
            try:
                self._copy(stream, file)
                size = file.tell()
                self._check_hash(file)
                self._check_same_file(size, stream)
            except BaseException:
                file.close()
                raise
        except OSError as error:
            remedy = "point TMPDIR at a folder with room for the wheel"
            raise failure(stream.url, f"it cannot be stored: {error.strerror}", remedy) from error
        self.download = file

    def _copy(self, stream: Stream, file: IO[bytes]) -> None:
        """Writes the body to the file, up to the limit on a download's size."""
        total = stream.length
        for chunk in stream.chunks:
            if max(total or 0, file.tell() + len(chunk)) > LARGEST_DOWNLOAD:
                raise failure(stream.url, f"it is over the limit of {LARGEST_DOWNLOAD >> 30} GiB")
            file.write(chunk)
            self._progress(self._link.name.text, file.tell(), total)
        file.flush()

    def _check_hash(self, file: io.BufferedRandom) -> None:
        if self._link.hash is None:
            return
        algorithm, expected = self._link.hash
        file.seek(0)
        hasher = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
        if hasher.hexdigest() != expected:
            reason = f"its {algorithm} is {hasher.hexdigest()}, but the index says {expected}"
            remedy = "run again; if it fails again, tell the index's maintainer"
            raise failure(self._link.address.url, reason, remedy)


class SparseFile(io.RawIOBase):
    """A seekable file of which only some spans are in memory, at first only its tail.

    For any other bytes it calls `fetch(start, end)`, which gives a span that holds them.
    """

    def __init__(self, tail: ByteSpan, fetch: Callable[[int, int], ByteSpan]) -> None:
        self.size = tail.end
        self._spans = [tail]
        self._fetch = fetch
        self._position = 0

    def add(self, span: ByteSpan) -> None:
        """Makes the span's bytes readable."""
        self._spans.append(span)

    def span_holding(self, start: int, end: int) -> ByteSpan | None:
        """The newest span that holds all the bytes from `start` up to `end`."""
        for span in reversed(self._spans):
            if span.start <= start and end <= span.end:
                return span
        return None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self.size
        if offset < 0:
            raise OSError("a position before the start of the file")
        self._position = offset
        return offset

    def read(self, size: int = -1, /) -> bytes:
        start = self._position
        end = self.size
        if size >= 0:
            end = min(end, start + size)
        if end <= start:
            return b""
        span = self.span_holding(start, end) or self._fetch(start, end)
        self._position = end
        return span.data[start - span.start : end - span.start]

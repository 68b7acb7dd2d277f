"""Asks a server for parts of a file. Where it sends the whole file, the parts come from that."""

from __future__ import annotations

import hashlib
import re
import tempfile
from typing import IO, NamedTuple

from vllm_patchkit.download.client import Client, Stream, TransientError, failure
from vllm_patchkit.model.options import Progress
from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.targets.wheel.links import Link

LARGEST_DOWNLOAD = 4 << 30
_RANGE_REFUSED = (400, 405, 416, 501)


class Span(NamedTuple):
    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class ChangedError(SystemFailureError):
    """The server's file is no longer the one of which parts were read."""


class RemoteFile:
    def __init__(self, link: Link, client: Client, progress: Progress) -> None:
        self.size = link.size
        self.download: IO[bytes] | None = None
        self._link, self._client, self._progress = link, client, progress
        self._stamp: str | None = None

    def close(self) -> None:
        if self.download:
            self.download.close()

    def tail(self, length: int) -> Span:
        if self.size is None and (span := self._ask(-length, None)):
            return span
        if self.size is None:
            # Some servers take only ranges with a start, and such a range tells the size.
            self.read(0, 1)
        assert self.size is not None
        return self.read(max(0, self.size - length), self.size)

    def read(self, start: int, end: int) -> Span:
        if self.download is None and (span := self._ask(start, end)):
            return span
        if self.download is None:
            self._client.stream(self._link.address.url, self._save, self._headers())
        assert self.download is not None
        self.download.seek(start)
        return Span(start, self.download.read(end - start))

    def _headers(self) -> dict[str, str]:
        return {"Accept-Encoding": "identity", **self._link.address.headers}

    def _ask(self, start: int, end: int | None) -> Span | None:
        """A negative `start` counts from the end. None where no range came back."""

        def consume(stream: Stream) -> Span | None:
            if stream.status == 206:
                return self._span(stream, start, end)
            takes_other_ranges = end is None and stream.headers.get("accept-ranges") == "bytes"
            if stream.status == 200 and not takes_other_ranges:
                self._save(stream)
            return None

        wanted = f"bytes={start}" if end is None else f"bytes={start}-{end - 1}"
        headers = {"Range": wanted, **self._headers()}
        url = self._link.address.url
        return self._client.stream(url, consume, headers, (200, 206, *_RANGE_REFUSED))

    def _span(self, stream: Stream, start: int, end: int | None) -> Span:
        sent = re.fullmatch(
            r"bytes (\d+)-(\d+)/(\d{1,18})", stream.headers.get("content-range", "")
        )
        if sent is None:
            raise failure(stream.url, "the server sent a part without a valid Content-Range")
        size = int(sent[3])
        self._expect_same_file(size, stream)
        start, end = (max(0, size + start), size) if end is None else (start, end)
        if (sent[1], sent[2]) != (str(start), str(end - 1)):
            raise failure(stream.url, "the server sent another range than the one asked for")
        data = bytearray()
        for chunk in stream.chunks:
            data += chunk
            if len(data) > end - start:
                raise failure(stream.url, "the server sent more than the range asked for")
        if len(data) < end - start:
            raise TransientError("the download was cut short")
        return Span(start, bytes(data))

    def _expect_same_file(self, size: int, stream: Stream) -> None:
        stamp = stream.headers.get("etag") or stream.headers.get("last-modified")
        if self.size not in (None, size) or (stamp and self._stamp not in (None, stamp)):
            reason = "the file changed on the server while it was being read"
            raise ChangedError(*failure(stream.url, reason, "run again").problems)
        self.size, self._stamp = size, stamp or self._stamp

    def _save(self, stream: Stream) -> None:
        try:
            file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until close)
            try:
                self._copy(stream, file)
                self._expect_hash(file)
                self._expect_same_file(file.seek(0, 2), stream)
                self.download = file
            finally:
                if self.download is None:
                    file.close()
        except OSError as error:
            remedy = "point TMPDIR at a folder with room for the wheel"
            raise failure(stream.url, f"it cannot be stored: {error.strerror}", remedy) from error

    def _copy(self, stream: Stream, file: IO[bytes]) -> None:
        announced = stream.headers.get("content-length", "")
        total = int(announced) if announced.isdecimal() else None
        for chunk in stream.chunks:
            if max(total or 0, file.tell() + len(chunk)) > LARGEST_DOWNLOAD:
                raise failure(stream.url, f"it is over the limit of {LARGEST_DOWNLOAD >> 30} GiB")
            file.write(chunk)
            self._progress(self._link.name.text, file.tell(), total)

    def _expect_hash(self, file: IO[bytes]) -> None:
        if self._link.hash is None:
            return
        algorithm, expected = self._link.hash
        hasher = hashlib.new(algorithm, usedforsecurity=False)
        file.seek(0)
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
        if hasher.hexdigest() != expected:
            reason = f"its {algorithm} is {hasher.hexdigest()}, but the index says {expected}"
            remedy = "run again; if it stays so, tell whoever keeps the index"
            raise failure(self._link.address.url, reason, remedy)

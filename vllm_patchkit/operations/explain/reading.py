"""Finds the logs that the user named, and reads each as chunks of plain bytes.

Plain means unpacked, in UTF-8, and without colour codes and NULs.
"""

from __future__ import annotations

import codecs
import gzip
import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader
from itertools import chain

from vllm_patchkit.runtime.errors import Problem

STDIN = "-"
CHUNK = 256 << 10  # stays in the processor's cache between the passes over it
_STDIN_DESCRIPTOR = 0
_LONGEST_ESCAPE = 64
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,60}[@-~]|\(B)")
# How compressed files start.
_GZIP = b"\x1f"  # only its first byte, since a pipe may give no more at once
_OTHER_COMPRESSORS = {"xz": rb"\xfd7zX", "zstd": rb"\x28\xb5\x2f\xfd", "bzip2": rb"BZh[1-9]"}
# How one of patchkit's bundles starts. It holds the symptoms of its patches, but is no log.
_BUNDLE = re.compile(rb"#!/usr/bin/env bash\s+\{ .{1,20}error: the bundle \$0 is damaged")


def display_name(path: str) -> str:
    """What a log is called in the output."""
    if path == STDIN:
        return "<stdin>"
    return path


class LogReader:
    """Finds and reads logs. It notes each failure in `missing` or `unreadable`, and goes on."""

    def __init__(self) -> None:
        self.missing: list[Problem] = []
        self.unreadable: list[Problem] = []
        self._seen: set[tuple[int, int]] = set()  # devices and inodes

    def files(self, names: Iterable[str]) -> Iterator[str]:
        """The files that these arguments stand for, each once, however many links lead to it."""
        for name in dict.fromkeys(names):
            if name == STDIN:
                yield name
                continue
            status = self._first_visit(name)
            if status is None:
                continue
            if stat.S_ISDIR(status.st_mode):
                yield from self._files_below(name)
            else:
                yield name

    def chunks(self, path: str) -> Iterator[bytes]:
        """A log as plain bytes. Damage ends it early, so that what came before is searched."""
        return _without_escapes(self._chunks_until_failure(path))

    def _chunks_until_failure(self, path: str) -> Iterator[bytes]:
        try:
            with _open(path) as stream:
                yield from _as_utf8(_unpacked(stream))
        except (OSError, EOFError, zlib.error) as error:
            self._note_unreadable(display_name(path), getattr(error, "strerror", None) or error)

    def _files_below(self, folder: str) -> Iterator[str]:
        """The regular files at any depth in a folder, in the order of their names.

        Nothing else counts: a FIFO or a device could block for ever, and a dead link holds no log.
        """
        pending = self._entries(folder)
        while pending:
            path = pending.pop()
            if os.path.isdir(path):
                if self._first_visit(path):
                    pending += self._entries(path)
            elif os.path.isfile(path):
                if self._first_visit(path):
                    yield path
            elif not os.path.lexists(path):
                # A folder can allow listing and deny access. The visit notes why it fails.
                self._first_visit(path)

    def _entries(self, folder: str) -> list[str]:
        """The paths in a folder, last first. A patch.toml lists symptoms, so it is left out."""
        try:
            names = sorted(os.listdir(folder), reverse=True)
        except OSError as error:
            self._note_unreadable(folder, error.strerror)
            return []
        return [os.path.join(folder, name) for name in names if name != "patch.toml"]

    def _first_visit(self, path: str) -> os.stat_result | None:
        """The status of a file or folder, or None if it was seen before or cannot be reached."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            remedy = "name a log, a folder of logs, or - for stdin"
            self.missing.append(Problem("does not exist", remedy, file=path))
            return None
        except OSError as error:
            self._note_unreadable(path, error.strerror)
            return None
        identity = (status.st_dev, status.st_ino)
        if identity in self._seen:
            return None
        self._seen.add(identity)
        return status

    def _note_unreadable(self, path: str, reason: object) -> None:
        remedy = "check its permissions and that it is whole, or leave it out"
        self.unreadable.append(Problem(f"cannot be read: {reason}", remedy, file=path))


def _open(path: str) -> BufferedReader:
    """A log, opened for reading. Closing the stream leaves stdin open."""
    if path == STDIN:
        return open(_STDIN_DESCRIPTOR, "rb", closefd=False)
    return open(path, "rb")


def _unpacked(stream: BufferedReader) -> Iterator[bytes]:
    """The stream in chunks, unpacked if it is gzip. Any other compression raises OSError."""
    head = stream.peek()
    for program, magic in _OTHER_COMPRESSORS.items():
        if re.match(magic, head):
            raise OSError(f"it is compressed with {program}; pipe `{program} -dc` into `explain -`")
    if head.startswith(_GZIP):
        unpacker = gzip.GzipFile(fileobj=stream, mode="rb")
        # Unlike read, read1 hands over what precedes a cut or a damaged block.
        while chunk := unpacker.read1(CHUNK):
            yield chunk
    else:
        while chunk := stream.read(CHUNK):
            yield chunk


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks in UTF-8, without a byte order mark. A bundle gives no chunks at all."""
    first = next(chunks, b"")
    if _BUNDLE.match(first):
        return
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        for text in codecs.iterdecode(chain([first], chunks), "utf-16", "replace"):
            yield text.encode()
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks


def _without_escapes(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks without NULs and colour codes."""
    held_back = b""
    for chunk in chunks:
        # Most chunks have neither, and looking for a byte is quicker than removing it.
        if b"\0" in chunk:
            chunk = chunk.translate(None, b"\0")
        data = held_back + chunk
        held_back = b""
        # An escape sequence near the end may go on in the next chunk.
        cut = data.rfind(b"\x1b", -_LONGEST_ESCAPE)
        if cut >= 0:
            held_back = data[cut:]
            data = data[:cut]
        if b"\x1b" in data:
            data = _ESCAPE.sub(b"", data)
        yield data
    yield _ESCAPE.sub(b"", held_back)

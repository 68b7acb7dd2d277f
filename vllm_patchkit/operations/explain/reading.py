"""A log as chunks of plain bytes: unpacked, in UTF-8, without colour codes and NULs."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import IO, cast

from vllm_patchkit.operations.explain.finding import STDIN

CHUNK = 256 << 10  # stays in the processor's cache between the passes over it
_LONGEST_ESCAPE = 64
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,60}[@-~]|\(B)")
_GZIP = b"\x1f\x8b"
_OTHER_PACKERS = {b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh9": "bzip2"}
_BUNDLE = re.compile(rb"#!/usr/bin/env bash\s+\{ trap 'echo \"error: the bundle \$0 is damaged")


def plain_chunks(path: str, on_fault: Callable[[str], None]) -> Iterator[bytes]:
    """A fault ends the log early, so that what came before it is still searched."""
    return _without_escapes(_until_fault(path, on_fault))


def _until_fault(path: str, on_fault: Callable[[str], None]) -> Iterator[bytes]:
    try:
        with open(0 if path == STDIN else path, "rb", closefd=path != STDIN) as stream:
            yield from _as_utf8(_unpacked(stream))
    except (OSError, EOFError, zlib.error) as error:
        on_fault(getattr(error, "strerror", None) or str(error))


class _Rewound:
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def read(self, size: int) -> bytes:
        data = self._head.read(size)
        return data + self._rest.read(size - len(data))


def _unpacked(stream: IO[bytes]) -> Iterator[bytes]:
    head = stream.read(4)
    if packer := _OTHER_PACKERS.get(head):
        raise OSError(f"it is packed with {packer}; pipe `{packer} -dc` into `explain -`")
    whole = _Rewound(head, stream)
    if not head.startswith(_GZIP):
        return iter(partial(whole.read, CHUNK), b"")
    # Unlike read, read1 hands over what precedes a cut or a damaged block.
    return iter(partial(gzip.GzipFile(fileobj=cast(IO[bytes], whole), mode="rb").read1, CHUNK), b"")


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        texts = codecs.iterdecode(chain([first], chunks), "utf-16", "replace")
        yield from (text.encode() for text in texts)
    elif not _BUNDLE.match(first):
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks


def _without_escapes(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        data = held + (chunk.translate(None, b"\0") if b"\0" in chunk else chunk)
        # The last escape sequence may end in the next chunk.
        cut = data.rfind(b"\x1b", -_LONGEST_ESCAPE)
        data, held = (data, b"") if cut < 0 else (data[:cut], data[cut:])
        yield _ESCAPE.sub(b"", data) if b"\x1b" in data else data
    yield _ESCAPE.sub(b"", held)

"""The ranges of one wheel on disk. Each is a whole file with a checksum, so no lock is needed."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress

from vllm_patchkit.download.cache import cache_folder
from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.files import digest
from vllm_patchkit.targets.wheel.remote_file import Span

_LARGEST_KEPT = 64 << 20
_NAME = re.compile(r"(\d+)-(\d+)-of-(\d+)")


class RangeCache:
    def __init__(self, key: str) -> None:
        self._folder = cache_folder() / "wheels" / digest(os.fsencode(key))
        self._entries: list[tuple[int, ...]] = []
        with suppress(OSError):
            names = filter(None, map(_NAME.fullmatch, os.listdir(self._folder)))
            self._entries = sorted(tuple(map(int, name.groups())) for name in names)

    def tail(self) -> Span | None:
        """The longest range that reaches the wheel's end."""
        tails = (self._load(*entry) for entry in self._entries if entry[1] == entry[2])
        return next(filter(None, tails), None)

    def holding(self, start: int, end: int) -> Span | None:
        spans = (self._load(*each) for each in self._entries if each[0] <= start and end <= each[1])
        return next(filter(None, spans), None)

    def keep(self, span: Span, size: int) -> None:
        name = f"{span.start}-{span.end}-of-{size}"
        if len(span.data) <= _LARGEST_KEPT:
            with suppress(SystemFailureError):
                save(self._folder / name, _checksum(name, span.data) + b"\n" + span.data)

    def forget(self) -> None:
        self._entries = []
        shutil.rmtree(self._folder, ignore_errors=True)

    def _load(self, start: int, end: int, size: int) -> Span | None:
        name = f"{start}-{end}-of-{size}"
        with suppress(OSError):
            checksum, _, data = (self._folder / name).read_bytes().partition(b"\n")
            if checksum == _checksum(name, data):
                return Span(start, data)
        return None


def _checksum(name: str, data: bytes) -> bytes:
    return f"{name} {digest(data)}".encode()

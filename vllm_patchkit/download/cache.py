"""Keeps downloads that cannot change. A cache that cannot be used only costs time."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.files import digest


def cache_folder() -> Path:
    if folder := os.environ.get("VLLM_PATCHKIT_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "vllm-patchkit")


def cached(key: str, produce: Callable[[], bytes]) -> bytes:
    """What `produce` gave for `key` before, or gives now. It raises for what must not be kept."""
    path = cache_folder() / "downloads" / digest(os.fsencode(key))
    with suppress(OSError):
        checksum, _, data = path.read_bytes().partition(b"\n")
        if checksum == digest(data).encode():
            return data
    data = produce()
    with suppress(SystemFailureError):
        save(path, digest(data).encode() + b"\n" + data)
    return data

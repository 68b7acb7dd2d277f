"""Keeps downloads that cannot change. A cache that cannot be used only costs time."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vllm_patchkit.files import digest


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
    _keep(path, digest(data).encode() + b"\n" + data)
    return data


def _keep(path: Path, entry: bytes) -> None:
    partial = path.with_suffix(f".{os.urandom(6).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(entry)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()

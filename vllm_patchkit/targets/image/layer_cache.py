"""Keeps layers' indexes by digest. Each file is named after its own checksum, to show damage."""

from __future__ import annotations

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from vllm_patchkit.download.cache import cache_folder


def cached_index(digest: str) -> Path | None:
    with suppress(OSError):
        for path in _folder(digest).glob("*.sqlite"):
            if path.stem == _checksum(path):
                return path
            path.unlink()
    return None


def keep_index(digest: str, index: Path) -> Path:
    """Where the index is afterwards: in the cache, or where it was if that cannot be written."""
    partial = _folder(digest) / f"{os.urandom(6).hex()}.partial"
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch(0o600)  # the image may be private
        shutil.copyfile(index, partial)
        kept = partial.replace(partial.with_name(f"{_checksum(index)}.sqlite"))
    except OSError:
        return index
    finally:
        with suppress(OSError):
            partial.unlink()
    index.unlink()
    return kept


def _folder(digest: str) -> Path:
    return cache_folder() / "layers-1" / digest.replace(":", "-")


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

"""Keeps the indexes of image layers in the cache, by the layer's digest."""

from __future__ import annotations

from pathlib import Path

from vllm_patchkit.download.cache import find_database, layer_folder, store_database


def cached_index(digest: str) -> Path | None:
    """The cached index of the layer, or None if there is no sound one."""
    return find_database(layer_folder(digest))


def keep_index(digest: str, index: Path) -> Path:
    """Moves the index into the cache and gives its path. If it cannot be kept, it stays put."""
    kept = store_database(layer_folder(digest), index)
    if kept is None:
        return index
    index.unlink()
    return kept

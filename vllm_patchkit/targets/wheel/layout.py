"""Where a wheel's files lie in it, and which of them are worth one request together."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

_LARGEST_BATCH = 1 << 20
_WIDEST_GAP = 128 << 10


class Extent(NamedTuple):
    """A file's header and compressed bytes."""

    start: int
    end: int


@dataclass
class Batch:
    start: int
    end: int
    requests: int = 0


def extents(offsets: dict[str, int], directory: int) -> dict[str, Extent]:
    """Each file reaches to the next one, and the last to the zip directory."""
    starts = sorted(set(offsets.values()))
    ends = dict(zip(starts, [*starts[1:], directory], strict=False))
    return {path: Extent(start, ends[start]) for path, start in offsets.items()}


def batches(files: Iterable[Extent]) -> dict[Extent, Batch]:
    """Neighbours share a batch. A wide gap, as a binary leaves, starts a new one."""
    found: dict[Extent, Batch] = {}
    batch = None
    for file in sorted(files):
        if not (batch and _fits(file, batch)):
            batch = Batch(file.start, file.end)
        batch.end = file.end
        found[file] = batch
    return found


def _fits(file: Extent, batch: Batch) -> bool:
    return file.start - batch.end <= _WIDEST_GAP and file.end - batch.start <= _LARGEST_BATCH

"""Says how far long work has got, through `logging`. The command line shows that on stderr."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")

progress_log = logging.getLogger("vllm_patchkit.progress")


def with_progress(doing: str, items: Collection[Item]) -> Iterator[Item]:
    """Yields the items, and logs a line before each, such as "drafting vllm/a.py (3 of 17)"."""
    for number, item in enumerate(items, 1):
        progress_log.info("%s %s (%d of %d)", doing, item, number, len(items))
        yield item

"""A cache of summaries by their source, so that no source is summarised twice."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar, cast

from vllm_patchkit.planner.linkcheck.summarise import (
    parse,
    read_import_time,
    read_imports,
    summarise,
)
from vllm_patchkit.planner.linkcheck.summary import ImportTime, Module
from vllm_patchkit.runtime.files import digest

_Summary = TypeVar("_Summary")


class _Key(NamedTuple):
    """All that a summary depends on."""

    kind: str
    path: str
    sha256: str
    packages: frozenset[str]


class _Entry(NamedTuple):
    summary: object
    source_size: int


class Summaries:
    """The summaries made so far. One of these may serve many checks, on different trees."""

    def __init__(self) -> None:
        self._entries: dict[_Key, _Entry] = {}  # the most recently used is last

    def module(
        self,
        path: str,
        source: bytes,
        packages: Collection[str],
        is_changed: bool,
    ) -> Module | None:
        """The file's summary, or None if it cannot be parsed."""

        def make() -> Module | None:
            parsed = parse(source)
            if parsed is None:
                return None
            return summarise(path, source, parsed, packages, is_changed)

        return self._get("changed" if is_changed else "unchanged", path, source, packages, make)

    def import_time(self, path: str, source: bytes, packages: Collection[str]) -> ImportTime:
        """What the file does at import time."""
        return self._get(
            "import time", path, source, packages, lambda: read_import_time(path, source, packages)
        )

    def imports(self, path: str, source: bytes, packages: Collection[str]) -> ImportTime:
        """A quicker `import_time`, in which only the imports can be relied on."""
        return self._get(
            "imports", path, source, packages, lambda: read_imports(path, source, packages)
        )

    def trim(self, most_bytes: int) -> None:
        """Drops the least recently used summaries, until their sources fit into `most_bytes`."""
        total = sum(entry.source_size for entry in self._entries.values())
        for key in list(self._entries):
            if total <= most_bytes:
                break
            total -= self._entries.pop(key).source_size

    def _get(
        self,
        kind: str,
        path: str,
        source: bytes,
        packages: Collection[str],
        make: Callable[[], _Summary],
    ) -> _Summary:
        key = _Key(kind, path, digest(source), frozenset(packages))
        entry = self._entries.pop(key, None) or _Entry(make(), len(source))
        self._entries[key] = entry
        return cast(_Summary, entry.summary)

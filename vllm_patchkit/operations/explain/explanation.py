"""Names the patches whose symptoms are in a job's logs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial

from vllm_patchkit.catalog import load_catalog
from vllm_patchkit.model.options import Options, StrPath
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import JSON_FORMAT
from vllm_patchkit.operations.explain.advice import Commands, commands_for
from vllm_patchkit.operations.explain.finding import STDIN, LogFinder
from vllm_patchkit.operations.explain.reading import plain_chunks
from vllm_patchkit.operations.explain.searching import Hit, Search, Tally
from vllm_patchkit.runtime.errors import (
    ConflictError,
    PatchkitError,
    Problem,
    SystemFailureError,
    UsageError,
)

_DEFAULTS = Options()


@dataclass(frozen=True)
class Cause:
    """A patch whose symptoms occur `count` times, in `file_count` logs. `hits` are the first."""

    id: str
    summary: str
    why: str | None
    upstream: tuple[str, ...]
    count: int
    file_count: int
    hits: tuple[Hit, ...]
    commands: Commands


@dataclass(frozen=True)
class Explanation:
    """`error` is set if a log could not be read, or if nothing was found."""

    patches: tuple[Cause, ...]
    searched: int
    notes: tuple[str, ...] = ()
    error: PatchkitError | None = None

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else 0

    def to_json(self) -> dict[str, object]:
        return {
            "format": JSON_FORMAT,
            "searched": self.searched,
            "patches": [asdict(cause) for cause in self.patches],
            "notes": list(self.notes),
            **({"error": self.error.to_json()} if self.error else {}),
        }


def explain(logs: StrPath | Iterable[StrPath], options: Options = _DEFAULTS) -> Explanation:
    """Searches files, folders and "-" (stdin). Only an invalid catalog raises."""
    catalog = load_catalog(options.catalogs, options.builtin_catalog)
    names = [logs] if isinstance(logs, str | os.PathLike) else logs
    search, finder, searched = Search(catalog.patches.values()), LogFinder(), 0
    for path in finder.files(os.fspath(name) for name in names):
        shown = "<stdin>" if path == STDIN else path
        search.read(shown, plain_chunks(path, partial(finder.cannot_read, shown)))
        searched += 1
    causes = tuple(
        _cause(catalog.patches[patch_id], tally, options)
        for patch_id, tally in search.tallies.items()
        if tally.count
    )
    error = _reading_error(finder) or (None if causes else _nothing_found(searched))
    return Explanation(causes, searched, tuple(catalog.notes), error)


def _cause(patch: Patch, tally: Tally, options: Options) -> Cause:
    return Cause(
        id=patch.id,
        summary=patch.summary,
        why=patch.why,
        upstream=patch.upstream,
        count=tally.count,
        file_count=len(tally.files),
        hits=tuple(tally.first),
        commands=commands_for(patch.id, options),
    )


def _reading_error(finder: LogFinder) -> PatchkitError | None:
    if finder.missing:
        return UsageError(*finder.missing, *finder.unreadable)
    return SystemFailureError(*finder.unreadable) if finder.unreadable else None


def _nothing_found(searched: int) -> PatchkitError:
    message = f"no known symptom in {searched} log{'s' * (searched != 1)}"
    remedy = "give the workers' logs too, or a --catalog whose patches list `symptoms`"
    return ConflictError(Problem(message, remedy))

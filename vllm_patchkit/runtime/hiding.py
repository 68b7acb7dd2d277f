"""Caches that would hide a patch. The table takes a new row for another."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import Problem, SystemFailureError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

# vLLM's cache entries that outlive a change of the code that they describe. Each row has the start
# of that code's paths, and the start of the entries' paths in vLLM's cache. {} stands for the name
# that follows in the code's path.
CACHED = (
    ("vllm/models/", "modelinfos/vllm-models-{}-"),
    ("vllm/model_executor/models/interfaces", "modelinfos/"),
)


def drop_stale_entries(root: str, patched: Collection[str], changed: Collection[str]) -> list[str]:
    """Removes the cache entries that are older than the code, and gives a note if there were any.

    `changed` are the files that this run has written. A `patched` file may have been written by a
    run that was killed, or in an image that shares its cache with others, so its time decides.
    """
    stale = set()
    for path in {*patched, *changed}:
        for entry in _entries_about(path):
            if path in changed or _time_of(entry) < _time_of(os.path.join(root, path)):
                stale.add(entry)
    for entry in stale:
        _remove(entry)
    if not stale:
        return []
    names = ", ".join(sorted(os.path.relpath(entry, _vllm_cache()) for entry in stale)[:5])
    more = f" and {len(stale) - 5} more" if len(stale) > 5 else ""
    return [f"removed from {_vllm_cache()}, as they describe the old code: {names}{more}"]


def _entries_about(path: str) -> Iterator[str]:
    """The cache's entries that rest on a file."""
    for start, entries in CACHED:
        if not path.startswith(start):
            continue
        name = path.removeprefix(start).partition("/")[0].removesuffix(".py")
        folder, prefix = os.path.split(os.path.join(_vllm_cache(), entries.format(name)))
        if os.path.isdir(folder):
            names = os.listdir(folder)
            wanted = [each for each in names if each.startswith(prefix) and each.endswith(".json")]
            yield from (os.path.join(folder, each) for each in wanted)


def _vllm_cache() -> str:
    """vLLM's cache folder, found as vLLM finds it."""
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("VLLM_CACHE_ROOT", os.path.join(caches, "vllm")))


def _time_of(location: str) -> int:
    try:
        return os.stat(location).st_mtime_ns
    except FileNotFoundError:
        return 0


def _remove(entry: str) -> None:
    try:
        os.unlink(entry)
    except FileNotFoundError:
        pass  # another task was quicker
    except OSError as error:
        message = (
            f"describes the old code, and cannot be removed: {error.strerror}. The files are "
            "written, but vLLM would go by this entry"
        )
        remedy = "delete it, or set VLLM_CACHE_ROOT to another folder"
        raise SystemFailureError(Problem(message, remedy, file=entry)) from error

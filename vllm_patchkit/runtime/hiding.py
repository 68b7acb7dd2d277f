"""Caches and prebuilt kernels that would hide a patch. Each table takes a new row for another."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.trees import walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

    from vllm_patchkit.runtime.trees import Tree

# Sources that are never compiled where a build of them is installed. Each row has the start of the
# sources' paths, and the folder that holds the builds.
PREBUILT = (("flashinfer/data/", "flashinfer_jit_cache/jit_cache"),)

# vLLM's cache entries that outlive a change of the code that they describe. Each row has the start
# of that code's paths, and the start of the entries' paths in vLLM's cache. {} stands for the name
# that follows in the code's path.
CACHED = (
    ("vllm/models/", "modelinfos/vllm-models-{}-"),
    ("vllm/model_executor/models/interfaces", "modelinfos/"),
)


def prebuilt_folders(paths: Collection[str]) -> list[str]:
    """The folders in which a build of one of these sources would lie."""
    return [folder for start, folder in PREBUILT if any(path.startswith(start) for path in paths)]


def prebuilt_warnings(paths: Collection[str], tree: Tree) -> Iterator[str]:
    """A warning for each folder of builds, in the patched tree, that may hide a patch's files.

    A patch that removes some of those builds is taken to know which ones matter.
    """
    for folder in prebuilt_folders(paths):
        removes_some = any(path.startswith(f"{folder}/") for path in paths)
        if not removes_some and any(path.endswith(".so") for path in walk(tree, folder)):
            yield (
                f"{folder} has kernels that are built already, and such a kernel runs in place of "
                f'its patched source. Add an [[edit]] with remove = ["{folder}/NAME"] for each '
                f'kernel that the patch changes, or remove = ["{folder}"] for all'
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

"""The caches that would serve another patch set's code. Another such cache is a new row.

Where a patch changes what one is built from, the guard gives the server a folder within the usual
one, named by a digest of those files.
"""

from __future__ import annotations

import os

from vllm_patchkit.runtime.files import hash_bytes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

_COMPILER = ("vllm/compilation/", "vllm/ir/", "vllm/env_override.py")

# variable    what the cache's owner reads, and `defaults` what it takes otherwise: the first
#             whose variables are set
# inside      what the owner adds to that value
# built_from  for each part of the folder, the starts of the paths that its key does not cover;
#             "" is the whole folder
# shared      folders that stay the usual ones. So does all else, unless the whole folder is a part
CACHES: tuple[dict[str, Any], ...] = (
    {
        "variable": "VLLM_CACHE_ROOT",
        "defaults": ["$XDG_CACHE_HOME/vllm", "~/.cache/vllm"],
        "built_from": {
            "torch_compile_cache": _COMPILER,
            # Its key is one file's hash, but a model inherits from others.
            "modelinfos": ("vllm/models/", "vllm/model_executor/models/"),
        },
        "shared": ["torch_compile_cache", "modelinfos", "deep_gemm"],
    },
    {
        "variable": "TORCHINDUCTOR_CACHE_DIR",
        "defaults": ["$VLLM_CACHE_ROOT/torch_compile_cache/inductor"],
        "built_from": {"": _COMPILER},
    },
    {
        "variable": "FLASHINFER_WORKSPACE_BASE",
        "defaults": ["~"],
        "inside": "/.cache/flashinfer",
        "built_from": {"": ("flashinfer/data/", "flashinfer/jit/")},
        "shared": ["cubins"],
    },
    {"variable": "AITER_ROOT_DIR", "defaults": ["~/.aiter"], "built_from": {"": ("aiter_meta/",)}},
    {"variable": "AITER_JIT_DIR", "defaults": [], "built_from": {"": ("aiter_meta/",)}},
)
# The package that builds from another's files, and so must set the guard off too.
BUILDERS = {"aiter_meta": "aiter"}

_SOURCES = tuple(
    start for cache in CACHES for starts in cache["built_from"].values() for start in starts
)
# ninja builds again whatever is older than its source, and each container patches afresh.
SOURCE_TIME = 946_684_800  # the start of 2000


def cache_settings(patched: Mapping[str, str | None]) -> list[dict[str, Any]]:
    """The table for the guard, given each patched file's hash. `own` has the parts' digests."""
    rows = []
    for cache in CACHES:
        own = {}
        for part, starts in cache["built_from"].items():
            if files := sorted(each for each in patched.items() if each[0].startswith(starts)):
                own[part] = hash_bytes(ascii(files).encode())[:16]
        rows.append({"inside": "", "shared": [], **cache, "own": own})
        del rows[-1]["built_from"]
    return rows


def cached_code(paths: Iterable[str]) -> list[str]:
    """Those of the paths from which a cache is built."""
    return [path for path in paths if path.startswith(_SOURCES)]


def kernel_sources(paths: Iterable[str]) -> list[str]:
    """Those of the paths whose time decides on a build. A Python file's decides on its bytecode."""
    return [path for path in cached_code(paths) if not path.endswith(".py")]


def date_sources(root: str, paths: Iterable[str], *, has_own_cache: bool) -> None:
    """Gives patched kernel sources one old time, so that a repeat of the job finds its builds.

    The usual folder has other code's builds, so for that one they must be new.
    """
    for path in kernel_sources(paths):
        location = os.path.join(root, path)
        if not os.path.isfile(location) or os.path.islink(location):
            continue
        is_dated = os.path.getmtime(location) == SOURCE_TIME
        if is_dated and not has_own_cache:
            os.utime(location)
        elif has_own_cache and not is_dated and _can_set_time(location):
            os.utime(location, (SOURCE_TIME, SOURCE_TIME))


def _can_set_time(location: str) -> bool:
    """Whether this user may, and no other name shares the file. If not, the job only builds."""
    status = os.stat(location)
    is_mine = os.geteuid() in (0, status.st_uid)
    return is_mine and status.st_nlink == 1 and os.access(location, os.W_OK)

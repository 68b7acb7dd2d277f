"""Identifies the code that makes plans. A cached plan holds only for the code that made it."""

from __future__ import annotations

import builtins
import os
import resource
import sys
from importlib import metadata
from pathlib import Path

import packaging

from vllm_patchkit.operations.planning import planner_hash
from vllm_patchkit.runtime.files import hash_bytes

PACKAGE = Path(__file__).parents[2]


def installed_toolkit() -> str:
    """A digest of patchkit's source as it is on disk now, and of the versions of what it runs on.

    `planner_hash` is of the planner as this process first saw it, which may be an older one.
    """
    parts = [planner_hash(), sys.version, packaging.__version__, _libcst_version()]
    for path in sorted(PACKAGE.rglob("*.py")):
        try:
            parts.append(f"{path.relative_to(PACKAGE)} {hash_bytes(path.read_bytes())}")
        except OSError:  # such as an editor's link to nothing, which Python cannot load either
            continue
    return hash_bytes(ascii(parts).encode())


def _libcst_version() -> str:
    """libcst's version, from its dist-info, so that a fully cached run never loads libcst."""
    try:
        return metadata.version("libcst")
    except metadata.PackageNotFoundError:
        return f"unknown {os.urandom(16).hex()}"  # then no plan is shared with another run


def python_settings() -> list[object]:
    """The settings of this Python that decide which code parses, and which names are defined."""
    return [
        sys.flags.optimize,
        sys.getrecursionlimit(),
        sys.get_int_max_str_digits(),
        resource.getrlimit(resource.RLIMIT_AS),
        sorted(set(dir(builtins)) - {"_"}),
    ]


# The code that this process runs, even if another version is installed over it later.
LOADED_TOOLKIT = installed_toolkit()

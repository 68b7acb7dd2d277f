"""Stubs for the copied packages and for installers, loaded into each Python that a script starts.

This file is copied into the workspace's site-packages, so it may use the standard library only.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_SITE = os.path.dirname(os.path.realpath(__file__))
_skipped_log = os.devnull


def install(packages: Sequence[str], skipped_log: str) -> None:
    """Makes the modules of `packages` import as empty ones, and sets the installers' log file."""
    global _skipped_log
    _skipped_log = skipped_log
    sys.meta_path.insert(0, _StubFinder(packages))


def run_installer(name: str) -> None:
    """Stands in for pip, uv or apt. It answers `show`, and only logs any other command."""
    if "show" in sys.argv[1:3]:
        print(f"Name: {sys.argv[-1]}\nLocation: {_SITE}")
        return
    # The log ends up in the report, and a URL may hold a password.
    words = [word for word in sys.argv[1:] if "://" not in word]
    with open(_skipped_log, "a") as log:
        print(name, *words, file=log)


class _StubFinder:
    """An import hook that finds the modules of some packages in the copy, and loads stubs."""

    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        """The spec of a module of those packages, or None for any other module."""
        package, _dot, _rest = name.partition(".")
        if package not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path or [_SITE])
        if spec and spec.origin:
            spec.loader = _StubLoader(name, spec.origin)
        return spec


class _StubLoader(SourceFileLoader):
    """Loads a module with its real path and none of its code, which would need torch and a GPU."""

    def exec_module(self, module: ModuleType) -> None:
        """Runs nothing, and sets `__version__` where vLLM has one."""
        if self.name in ("vllm", "vllm.version", "vllm._version"):
            vars(module)["__version__"] = _vllm_version()


def _vllm_version() -> str:
    """The version in the name of vLLM's dist-info folder."""
    for name in os.listdir(_SITE):
        if name.startswith("vllm-"):
            return name.removeprefix("vllm-").removesuffix(".dist-info")
    return "unknown"

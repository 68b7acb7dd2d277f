"""Loaded into each Python that a rehearsed script starts. It needs only the standard library."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_SITE = os.path.dirname(os.path.realpath(__file__))
_stage: list[str] = []


class _Hollow(SourceFileLoader):
    """Gives a module with its real path and none of its code, which would need torch and a GPU."""

    def exec_module(self, module: ModuleType) -> None:
        if self.name in ("vllm", "vllm.version", "vllm._version"):
            names = (name for name in os.listdir(_SITE) if name.startswith("vllm-"))
            vars(module)["__version__"] = next(names, "vllm-unknown")[5:].removesuffix(".dist-info")


class _Finder:
    def __init__(self, packages: Sequence[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        if name.partition(".")[0] not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path or [_SITE])
        if spec and spec.origin:
            spec.loader = _Hollow(name, spec.origin)
        return spec


def install(packages: Sequence[str], stage: str) -> None:
    sys.meta_path.insert(0, _Finder(packages))
    _stage.append(stage)


def installer(name: str) -> None:
    """Stands in for pip, uv and apt, so that a rehearsal installs nothing on the user's machine."""
    if "show" in sys.argv[1:3]:
        print(f"Name: {sys.argv[-1]}\nLocation: {_SITE}")
        return
    with open(os.path.join(_stage[0], "skipped"), "a") as log:
        print(name, *(word for word in sys.argv[1:] if "://" not in word), file=log)

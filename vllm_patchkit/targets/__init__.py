"""Opens a TARGET. A recipe only names one: see `recipe`. Each kind is imported when it is used."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from vllm_patchkit.model.options import Progress, silent
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.images import SQUASHFS_SUFFIXES, without_login
from vllm_patchkit.runtime.locate import locate
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.targets.base import Target, python_of
from vllm_patchkit.targets.wheel.archive import Wheel

_KINDS = "a folder, a .whl, a .sqsh, a recipe .yaml, pypi:VERSION, commit:<40 hex> or docker://REF"


def open_target(
    name: str, arch: str | None = None, progress: Progress = silent
) -> AbstractContextManager[Target]:
    """`arch` picks the wheel or the platform, where the name leaves a choice."""
    kind, _, rest = name.partition(":")
    if kind in ("pypi", "commit"):
        from vllm_patchkit.targets.wheel import open_commit, open_release

        return (open_release if kind == "pypi" else open_commit)(rest.strip(), arch, progress)
    if name.startswith("docker://"):
        from vllm_patchkit.targets.image import open_image

        return open_image(name, arch, progress)
    return _open_path(os.path.expanduser(name))


def _open_path(path: str) -> AbstractContextManager[Target]:
    if os.path.isdir(path):
        root = locate(path)
        return nullcontext(Target(Directory(root), python=python_of(root)))
    if not os.path.isfile(path):
        raise SystemFailureError(
            Problem("is no file or folder", f"give {_KINDS}", file=without_login(path))
        )
    if path.endswith(".whl"):
        return _open_wheel(path)
    if path.endswith(SQUASHFS_SUFFIXES):
        from vllm_patchkit.targets.image import open_squashfs

        return open_squashfs(path)
    raise UsageError(Problem("is not a kind of target", f"give {_KINDS}", file=path))


@contextmanager
def _open_wheel(path: str) -> Iterator[Target]:
    with open(path, "rb") as stream:
        yield Target(Wheel(stream, path), holds_other_packages=False)

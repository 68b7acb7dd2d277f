"""Opens a TARGET: a folder, a wheel (`wheel/`), an image (`image/`) or a revision (`git/`).

A folder has no module here: `runtime/locate.py` finds its site-packages. A recipe is read by
`srtctl/`, and its images are then opened here. `identity` reads which vLLM a target holds.

Each kind is imported only when it is opened. The hook imports this package on every run, also
from a bundle that lacks the libraries which those kinds need.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from vllm_patchkit.model.options import Progress, silent
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.files import ONLY_VLLM
from vllm_patchkit.runtime.images import DOCKER_SCHEME, SQUASHFS_SUFFIXES, without_login
from vllm_patchkit.runtime.locate import likely_pythons, locate
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.targets.base import GIT_PREFIX, Target, python_of
from vllm_patchkit.targets.identity import Install

_KINDS = (
    "a folder, a .whl, a .sqsh, a recipe .yaml, pypi:VERSION, commit:<40 hex>, git:PATH@REV "
    "or docker://REF"
)


def open_target(
    name: str,
    arch: str | None = None,
    progress: Progress = silent,
    packages: Collection[str] = (),
    projects: Collection[str] = (),
    servers: Sequence[str] = ONLY_VLLM,
) -> AbstractContextManager[Target]:
    """Opens the target of this name for reading, as a context manager.

    `arch` picks the wheel or the platform, where the name leaves a choice. `packages` and
    `projects` name the top-level packages and the distributions, besides vLLM, that the caller
    will read. Without them, an image in a registry lists only what lies in vLLM's layer and those
    above it. The target must hold one of the packages in `servers`.
    """
    kind, _, rest = name.partition(":")
    if kind == "pypi":
        from vllm_patchkit.targets.wheel.published import open_release

        return open_release(rest.strip(), arch, progress)
    if kind == "commit":
        from vllm_patchkit.targets.wheel.published import open_commit

        return open_commit(rest.strip(), arch, progress)
    if name.startswith(GIT_PREFIX):
        from vllm_patchkit.targets.git import open_revision

        return open_revision(name)
    if name.startswith(DOCKER_SCHEME):
        from vllm_patchkit.targets.image import open_image

        return open_image(name, arch, progress, packages, projects, servers)
    return _open_path(os.path.expanduser(name), servers)


def _open_path(path: str, servers: Sequence[str]) -> AbstractContextManager[Target]:
    """Opens a target on this machine: a folder, a .whl or a .sqsh."""
    if os.path.isdir(path):
        root = locate(path, servers)
        install = Install(root, likely_pythons(path, root))
        return nullcontext(Target(Directory(root), python=python_of(root), install=install))
    if not os.path.isfile(path):
        raise SystemFailureError(
            Problem("is no file or folder", f"give {_KINDS}", file=without_login(path))
        )
    if path.endswith(".whl"):
        return _open_wheel_file(path)
    if path.endswith(SQUASHFS_SUFFIXES):
        from vllm_patchkit.targets.image import open_squashfs

        return open_squashfs(path, servers)
    raise UsageError(Problem("is not a kind of target", f"give {_KINDS}", file=path))


@contextmanager
def _open_wheel_file(path: str) -> Iterator[Target]:
    from vllm_patchkit.targets.wheel.archive import Wheel

    with open(path, "rb") as stream:
        yield Wheel(stream, path).as_target()

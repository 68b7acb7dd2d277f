"""Finds the packages beside vLLM where Python finds them, which may be outside the target.

That is so for an editable vLLM, and in a venv that borrows vLLM from the system.
"""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.locate import same_vllm
from vllm_patchkit.runtime.record import canonical, project_of
from vllm_patchkit.runtime.store.shadow import source_of
from vllm_patchkit.runtime.trees import Directory, root_among

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping

    from vllm_patchkit.runtime.files import File
    from vllm_patchkit.runtime.pythons import Python
    from vllm_patchkit.runtime.store.baseline import Update
    from vllm_patchkit.runtime.trees import Tree


def find_elsewhere(
    root: str,
    pythons: Iterable[Python],
    paths: Collection[str],
    projects: Collection[str],
    server: str,
) -> dict[str, str]:
    """The packages and dist-infos that the server's Python finds elsewhere, with their folders.

    It is empty unless one of these paths or projects is among them.
    """
    for python in pythons:
        roots, folders = python.find([server, *paths])
        if server in roots and same_vllm(source_of(roots.pop(server)), root):
            break
    else:
        return {}
    packages = {name: folder for name, folder in roots.items() if not _is_target(folder, root)}
    dist_infos = _dist_infos_elsewhere(root, folders)
    if packages or set(map(project_of, dist_infos)) & set(map(canonical, projects)):
        return packages | dist_infos
    return {}


def refuse_change_elsewhere(path: str, update: Update, root: str, *, in_shadow: bool) -> None:
    """Refuses a change outside the target: one transaction cannot cover two folders."""
    can_be_copied = path.partition("/")[0] in update.elsewhere
    if in_shadow and can_be_copied:
        return
    message = (
        f"is loaded from {update.root_elsewhere(path)}, and vLLM from {root}. One run writes "
        "one folder, and a copy beside vLLM would not be used"
    )
    remedy = "install its package beside vLLM, ahead of that copy"
    if can_be_copied:
        remedy += ", or patch copies of both with `--shadow DIR -- CMD`"
    raise SystemFailureError(Problem(message, remedy, file=path))


def _is_target(folder: str, root: str) -> bool:
    return os.path.realpath(source_of(folder)) == os.path.realpath(root)


def _dist_infos_elsewhere(root: str, folders: list[str]) -> dict[str, str]:
    """The folder of each dist-info outside `root` that is its project's first on the path."""
    seen: set[str | None] = {"vllm", None}  # None is the project of all but dist-infos
    found: dict[str, str] = {}
    for folder in folders:
        if not (os.path.isdir(folder) and os.access(folder, os.R_OK)):
            continue
        if source_of(folder) != folder and _is_target(folder, root):
            continue  # its shadow, into which `install` has gone
        new = {name for name in os.listdir(folder) if project_of(name) not in seen}
        seen |= set(map(project_of, new))
        if os.path.realpath(folder) != os.path.realpath(root):
            found |= dict.fromkeys(sorted(new), folder)
    return found


class AsLoaded:
    """A tree: the target, with what Python loads from `elsewhere` in place of its own copies."""

    def __init__(self, target: Tree, elsewhere: Mapping[str, str]) -> None:
        self._target = target
        self._elsewhere = elsewhere

    def read(self, path: str) -> File | None:
        root = root_among(self._elsewhere, path)
        return Directory(root).read(path) if root else self._target.read(path)

    def names(self, folder: str) -> list[str]:
        if root := root_among(self._elsewhere, folder):
            return Directory(root).names(folder)
        hidden = set(filter(None, map(project_of, self._elsewhere)))
        names = {name for name in self._target.names(folder) if project_of(name) not in hidden}
        start = f"{folder}/" if folder else ""
        for path, root in self._elsewhere.items():
            if path.startswith(start):
                name = path.removeprefix(start).partition("/")[0]
                names.add(f"{name}/" if os.path.isdir(f"{root}/{start}{name}") else name)
        return sorted(names)

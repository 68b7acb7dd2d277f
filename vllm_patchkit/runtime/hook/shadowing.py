"""Deploys a plan by a shadow, or refuses one that some process of the server would pass by."""

from __future__ import annotations

import os
import re

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import GUARD_MODULE, SITECUSTOMIZE, File, package_of
from vllm_patchkit.runtime.hook.wrappers import refuse_lost_shadow, shell_text
from vllm_patchkit.runtime.store.shadow import write_shadow
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator, Sequence
    from typing import BinaryIO

    from vllm_patchkit.runtime.guard.files import Guard
    from vllm_patchkit.runtime.hook.deployment import Deployment
    from vllm_patchkit.runtime.store.baseline import Update

_IN_PLACE = "patch a writable root, without --shadow"
_ASKS_FOR_RAY = r"(--(distributed.executor|data.parallel).backend|-dpb)[=\s]+[\"']?ray\b"


def deploy_shadow(
    deployment: Deployment, guard: Guard | None, root: str, update: Update, timeout: float
) -> tuple[str, BinaryIO | None]:
    """Writes the copies, and sees that the command loads them. Returns what `write_shadow` does."""
    folder, command = deployment.shadow, deployment.command
    assert folder
    changes = update.files | update.files_elsewhere
    paths = [*changes, *update.installed]
    refuse_pth_files(root, changes, update)
    if command and paths:
        command.check_it_can_use_shadow(paths)
        if command.python is None:
            refuse_lost_shadow(command.words, folder)
        if deployment.guard is not False:
            _refuse_ray_without(folder, command.words)
    if guard and SITECUSTOMIZE in changes and not command:
        message = "is patched, so it cannot start the guard of the shadow"
        remedy = "give the server's command after --"
        raise SystemFailureError(Problem(message, remedy, file=SITECUSTOMIZE))
    if deployment.dry_run:
        return folder, None
    files: dict[str, File | None] = {}
    if guard:
        files = {GUARD_MODULE: guard.module(), SITECUSTOMIZE: guard.sitecustomize(comes_first=True)}
    folder, hold = write_shadow(
        root,
        folder,
        files | changes,
        timeout,
        update.elsewhere,
        may_move=bool(command),
        installed=update.installed,
    )
    if command:
        command.shadow = folder
        command.check_it_loads_shadow(paths)
    return folder, hold


def refuse_pth_files(root: str, paths: Collection[str], update: Update) -> None:
    """Refuses what depends on a .pth file, since Python reads none on PYTHONPATH."""
    for path in paths:
        if "/" not in path and path.endswith((".pth", ".start")):
            message = "would have no effect in a shadow: Python reads it in a site-packages only"
            raise SystemFailureError(Problem(message, _IN_PLACE, file=path))
    for path in paths:
        package = package_of(path)
        source = update.elsewhere.get(package, root)
        if path.endswith((".py", ".so")) and (pth := _pth_that_leads_into(source, package)):
            message = (
                f"is reached through {pth}, so Python would load it from {source} all the same"
            )
            raise SystemFailureError(Problem(message, _IN_PLACE, file=path))


def _pth_that_leads_into(root: str, package: str) -> str | None:
    """A .pth file that names a folder within the package, or the package if it is a namespace."""
    tree = Directory(root)
    is_regular = os.path.exists(os.path.join(root, package, "__init__.py"))
    end = "/" if is_regular else r"(?![\w.-])"
    start = rf"(?:\./|{re.escape(root)}/)?"
    pattern = rf"^(?:import\s.*?['\"])?{start}{re.escape(package)}{end}"
    for name in tree.names(""):
        file = tree.read(name) if name.endswith(".pth") and "patchkit_guard" not in name else None
        if file and re.search(pattern, os.fsdecode(file.data), re.MULTILINE):
            return name
    return None


def _refuse_ray_without(shadow: str, words: Sequence[str]) -> None:
    """Refuses a command that asks for Ray, unless Ray runs here under the shadow.

    The guard checks the other nodes once the server has joined them.
    """
    text = shell_text(words)
    if not re.search(_ASKS_FOR_RAY, text) or "ray start" in text:
        return
    if not any(f"{folder}/".startswith(f"{shadow}/") for folder in _pythonpath_of_raylets()):
        message = "Ray's workers would not load the shadow, since Ray was not started under it"
        remedy = f"on every node, first patch with `--shadow {shadow} -- ray start ...`"
        raise SystemFailureError(Problem(message, remedy))


def _pythonpath_of_raylets() -> Iterator[str]:
    """The folders on the PYTHONPATH of Ray's daemon, which its workers inherit."""
    for process in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{process}/comm", "rb") as stream:
                if stream.read() != b"raylet\n":
                    continue
            with open(f"/proc/{process}/environ", "rb") as stream:
                variables = os.fsdecode(stream.read()).split("\0")
        except OSError:
            continue  # it has ended, or is another user's
        for variable in variables:
            if variable.startswith("PYTHONPATH="):
                yield from variable.removeprefix("PYTHONPATH=").split(os.pathsep)

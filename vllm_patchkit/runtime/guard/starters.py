"""Starts the guard in a Python that does not read the .pth files of the patched folder.

That is any Python that CMD starts, and one that loads a checkout, as in an editable install. These
files are no part of the transaction: each does nothing unless the guard's module is there.
"""

from __future__ import annotations

import os
import stat

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import (
    GUARD_MODULE,
    GUARD_PTH,
    SITECUSTOMIZE,
    STATE_FOLDER,
    File,
    hash_bytes,
)
from vllm_patchkit.runtime.guard.files import HEADER, Guard, for_receipts
from vllm_patchkit.runtime.pythons import Python
from vllm_patchkit.runtime.receipts import blank_report
from vllm_patchkit.runtime.store.disk import cannot_write, prune, remove_bytecode, write_new
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any


def guard_against(servers: Sequence[str], receipts: str | None) -> Guard:
    """The guard for a run that has found no server: it stops a process that loads one."""
    packages = {server: server for server in servers}
    settings: dict[str, Any] = {
        "main": servers[0],
        "packages": packages,
        "files": {},
        "shadow": None,
        "checks": True,
    }
    settings |= {"caches": [], "digest": None}
    return Guard(settings | for_receipts(blank_report(), receipts))


def pth_for(root: str, folders: Sequence[str], is_optional: bool) -> str | None:
    """The .pth file for the guard of `root`, in the first folder that has it or can take it."""
    name = GUARD_PTH.replace(".", f"_{hash_bytes(os.fsencode(os.path.realpath(root)))[:8]}.")
    for folder in folders:
        if os.path.exists(os.path.join(folder, name)) or os.access(folder, os.W_OK):
            return os.path.join(folder, name)
    if is_optional:
        return None
    message = f"cannot be written, so its Python would not start the guard in {root}"
    remedy = "give the server's command after --, or give --no-guard"
    raise SystemFailureError(Problem(message, remedy, file=folders[0]))


def sitecustomize_for(root: str) -> str | None:
    """The `sitecustomize.py` for a checkout on PYTHONPATH, unless it has one of its own."""
    location = os.path.join(root, SITECUSTOMIZE)
    return location if _is_ours(location) or not os.path.lexists(location) else None


def site_folders(root: str, server: str, pythons: Iterable[Python]) -> list[str]:
    """Where the Python that has the server in `root` as its own reads .pth files, if one has."""
    for python in pythons:
        variables = {key: value for key, value in python.environment.items() if key != "PYTHONPATH"}
        try:
            answer = Python(python.executable, environment=variables).ask([server])
        except SystemFailureError:
            continue  # a wrapper may be written for any Python
        found = answer["roots"].get(server)
        if found and os.path.realpath(f"{found}/{server}") == os.path.realpath(f"{root}/{server}"):
            return [os.path.realpath(each) for each in answer["sites"] if os.path.isdir(each)]
    return []


def write_starter(location: str, guard: Guard, root: str) -> None:
    """Makes the file at `location` start the guard in `root`."""
    if location.endswith(".pth"):
        file = guard.pth(f"os.fsdecode({os.fsencode(os.path.join(root, GUARD_MODULE))!a})")
    else:
        file = guard.sitecustomize(comes_first=False)
    try:
        _save(location, file)
    except OSError as error:
        raise cannot_write(location, error) from error


def remove_starters(locations: Iterable[str]) -> None:
    """Removes the starters of a guard that is gone."""
    for location in filter(_is_ours, locations):
        try:
            os.unlink(location)
            remove_bytecode(location)
            prune(os.path.dirname(location), "__pycache__")
        except OSError:
            pass  # it starts nothing now


def folder_for_command(guard: Guard, patched_folder: str) -> str:
    """A folder that starts this guard in each Python that has it on PYTHONPATH.

    It is named by its content, so tasks share it and a later run leaves it as it is.
    """
    files = {
        GUARD_MODULE: guard.module(patched_folder),
        SITECUSTOMIZE: guard.sitecustomize(comes_first=True),
    }
    key = hash_bytes(b"".join(file.data for file in files.values()))[:24]
    in_shadow = os.path.join(patched_folder, STATE_FOLDER) if guard.settings["shadow"] else ""
    for parent in (in_shadow, os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"):
        if not os.path.isabs(parent) or os.pathsep in parent:
            continue
        folder = os.path.join(parent, f"vllm-patchkit-{os.geteuid()}-{key}.guard")
        try:
            if _make_own_folder(folder):
                for name, file in files.items():
                    _save(os.path.join(folder, name), file)
                return folder
        except OSError:
            continue
    message = "no temporary folder can be written, so the guard cannot follow the command"
    raise SystemFailureError(Problem(message, "set TMPDIR, or give --no-guard"))


def _make_own_folder(folder: str) -> bool:
    """Makes a folder that all can read. Returns whether only this user can write it."""
    try:
        os.mkdir(folder, 0o755)
    except FileExistsError:
        pass  # others can write to /tmp, so it may be anyone's
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        return False
    os.chmod(folder, 0o755)  # a wrapper may start the server as another user
    return True


def _save(location: str, file: File) -> None:
    """Writes a file whole, unless it is right already. Other tasks may do the same at once."""
    folder, name = os.path.split(location)
    if Directory(folder).read(name) != file:
        partial = os.path.join(folder, f".patchkit-{os.urandom(6).hex()}.partial")
        write_new(partial, file)
        os.replace(partial, location)
        remove_bytecode(location)


def _is_ours(location: str) -> bool:
    file = Directory("/").read(location) if os.path.isfile(location) else None
    return file is not None and file.data.startswith(HEADER.encode())

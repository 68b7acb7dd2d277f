"""Sorts the files that a script wrote into those of the patch, and those that are left out."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from vllm_patchkit.authoring.change import is_leftover
from vllm_patchkit.authoring.convert.copying import PLACEHOLDER
from vllm_patchkit.authoring.convert.inside.stand_ins import MARK
from vllm_patchkit.authoring.convert.workspace import HOOK_FILE, Workspace
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File, path_fault
from vllm_patchkit.runtime.trees import Tree

_BACKUP_SUFFIX = re.compile(r"\.\w+\.[^/]*(bak|backup|orig)\d*$")


@dataclass(frozen=True)
class ScriptWrites:
    """What a script did to files."""

    files: Mapping[str, File | None]  # for the patch; None if deleted
    leftovers: list[str]  # backups and markers
    outside: list[str]  # changed where no patch may write
    folders: list[str]  # made and left empty, or given another mode
    unseen: list[str]  # the entries of the target's site-packages that the copy never had


def capture(workspace: Workspace, baseline: Tree) -> ScriptWrites:
    """What the script has changed. Raises ConflictError if the container would get other bytes."""
    if not any(workspace.site.glob("*/*")):
        message = "the script has deleted the copy of the target"
        raise ConflictError(Problem(message, "take out the step that empties that folder"))
    _refuse_links_to_this_machine(workspace)
    changed = {}
    outside = _made_outside_the_copy(workspace)
    for path, written in workspace.copy.written_files().items():
        if path_fault(path):
            outside.append(path)
        elif path != HOOK_FILE:
            file = _as_in_container(path, written, workspace, baseline) if written else None
            original = baseline.read(path)
            if original and not workspace.copy.has_copied(path):
                message = "is in the target, but was not in the copy when the script wrote it"
                remedy = "name its package with --package, or use --from-edits"
                raise ConflictError(Problem(message, remedy, file=path))
            if file != original:
                changed[path] = file
    leftovers = [path for path in changed if _is_backup_or_marker(path, changed, baseline)]
    files = {path: file for path, file in changed.items() if path not in leftovers}
    for path, file in files.items():
        if file:
            _refuse_local_values(path, file, workspace)
    folders = workspace.copy.changed_folders()
    return ScriptWrites(files, leftovers, outside, folders, workspace.copy.never_copied())


def _refuse_links_to_this_machine(workspace: Workspace) -> None:
    """Raises ConflictError for a link in the copy to a file that the container need not have."""
    known = [workspace.folder, workspace.originals.resolve(), *workspace.linked_neighbours]
    for folder, folders, files in os.walk(workspace.site):
        for link in filter(Path.is_symlink, (Path(folder, name) for name in (*folders, *files))):
            if not any(Path(os.path.realpath(link)).is_relative_to(place) for place in known):
                message = f"is a link to {link.readlink()}, which a patch cannot hold"
                remedy = "have the script copy the file, or make the link in a `setup` step"
                path = str(link.relative_to(workspace.site))
                raise ConflictError(Problem(message, remedy, file=path))


def _as_in_container(path: str, file: File, workspace: Workspace, baseline: Tree) -> File:
    """A written file with the container's paths, or the bytes of the library that it copies."""
    if not file.data.startswith(PLACEHOLDER):
        return file.with_data(workspace.redirects.undo(file.data))
    source = os.fsdecode(file.data.removeprefix(PLACEHOLDER))
    if source != path and not path_fault(source) and (library := baseline.read(source)):
        return library
    message = "is a library that the script writes to, and the copy does not have its bytes"
    remedy = "run the script on an install that you can spare, and use --from-edits"
    raise ConflictError(Problem(message, remedy, file=path))


def _refuse_local_values(path: str, file: File, workspace: Workspace) -> None:
    """Raises ConflictError if the file holds a path of the workspace, or a stand-in."""
    remedy = "spell that text out in the script; or run it in the container, and use --from-edits"
    if os.fsencode(workspace.folder) in file.data:
        message = "would hold a path of the temporary copy, which the script wrote into it"
        raise ConflictError(Problem(message, remedy, file=path))
    if MARK.encode() in file.data or PLACEHOLDER in file.data:
        message = "would hold a value that cannot be had on this machine"
        raise ConflictError(Problem(message, remedy, file=path))


def _is_backup_or_marker(path: str, changed: Mapping[str, File | None], baseline: Tree) -> bool:
    """Whether this is a new file that is only a backup or a marker."""
    file = changed[path]
    if file is None or baseline.read(path) is not None:
        return False
    if is_leftover(path) or _BACKUP_SUFFIX.search(path):
        return True
    if not file.data:  # A new, empty __init__.py is no copy of another.
        return False
    # An original is a file that the script changed, or one whose name this one extends.
    shorter_names = [path[: mark.start()] for mark in re.finditer(r"[._-]", path)]
    for other in (*changed, *shorter_names):
        if baseline.names(other):  # a folder
            continue
        original = baseline.read(other)
        if original and original.data == file.data:
            return not _may_be_in_use(path, other, changed)
    return False


def _may_be_in_use(path: str, original: str, changed: Mapping[str, File | None]) -> bool:
    """Whether a copy of an original may be loaded: a moved file, data, or a named module."""
    name = PurePosixPath(path)
    if name.suffix != PurePosixPath(original).suffix:
        return name.suffix == ".py"
    if name.suffix != ".py" or changed.get(original) is None:
        return not re.search(r"bak|backup", path)
    module = name.parent.name if name.stem == "__init__" else name.stem
    others = [file for other, file in changed.items() if file and other != path]
    return any(os.fsencode(module) in file.data for file in others)


def _made_outside_the_copy(workspace: Workspace) -> list[str]:
    """What the script made in its home, and in /usr/local/lib outside site-packages."""
    found = [f"~/{entry.name}" for entry in workspace.home.glob("*")]
    for folder, folders, files in os.walk(workspace.library):
        if folder == str(workspace.site):
            folders.clear()
            continue
        for name in files:
            found.append("/" + os.path.relpath(os.path.join(folder, name), workspace.folder))
    return sorted(found)

"""Saves a bundle: over no other kind of file, and no more open than what it holds."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.file_io import save
from vllm_patchkit.operations.bundle.script import is_bundle
from vllm_patchkit.runtime.errors import Problem, UsageError


def refuse_to_overwrite(path: Path) -> None:
    """Refuses a path that has a file of the user's. A bundle or an empty file may be replaced."""
    if path.is_file() and path.stat().st_size and not is_bundle(path):
        message = "is there already and is no bundle, so it is not overwritten"
        remedy = "give -o another name; --before chains a script of your own"
        raise UsageError(Problem(message, remedy, file=str(path)))


def save_bundle(path: Path, data: bytes, catalog: Catalog, scripts: Iterable[Path]) -> None:
    """Saves the bundle so that only those can read it who can read each script and patch in it."""
    refuse_to_overwrite(path)
    group = _group_of_new_file(path.absolute().parent)
    mode = 0o777
    for source in (*scripts, *_files_of_patches(catalog)):
        status = source.stat()
        if not status.st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
            if status.st_gid != group:
                mode &= ~stat.S_IRWXG
        if not status.st_mode & stat.S_IRGRP:
            mode &= ~stat.S_IRWXG
    save(path, data, mode)


def _group_of_new_file(folder: Path) -> int:
    nearest = next(each for each in (folder, *folder.parents) if each.exists()).stat()
    return nearest.st_gid if nearest.st_mode & stat.S_ISGID else os.getegid()


def _files_of_patches(catalog: Catalog) -> Iterator[Path]:
    """Each patch.toml, and the diffs, overlays and script beside it."""
    for patch in catalog.patches.values():
        origin = Path(patch.origin)
        edits = [edit for form in patch.forms for edit in form.edits]
        sources = [name for edit in edits for name in edit.attachments]
        if patch.setup:
            sources.append(patch.setup.source)
        yield from filter(os.path.isfile, [origin, *(origin.parent / each for each in sources)])

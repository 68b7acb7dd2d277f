"""Prepares a new entry of a user's catalog: where it goes, and how it will be read back."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from vllm_patchkit.catalog.loading import (
    NAME,
    NAME_RULE,
    Catalog,
    is_catalog,
    is_ignored,
    load_catalog,
)
from vllm_patchkit.catalog.patch_file import read_patch
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.model.file_io import save
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.trees import Directory, walk


def last_catalog(options: Options) -> Path:
    """The folder of the last --catalog, which is the one that is written to."""
    if not options.catalogs:
        raise UsageError(Problem("there is no catalog to write to", "name one with --catalog DIR"))
    return Path(os.path.expanduser(options.catalogs[-1]))


def destination(
    options: Options, kind: str, name: str, if_taken: str = "choose another name, or delete it"
) -> Path:
    """The path for a new entry in the last --catalog. `kind` is "patches" or "manifests".

    Raises UsageError if there is no such catalog, or the name is invalid or taken.
    """
    catalog = last_catalog(options)
    if not NAME.fullmatch(name) or is_ignored(name):
        raise UsageError(Problem(f"{name!r} is not a valid name", NAME_RULE))
    if kind == "manifests":
        name += ".toml"
    path = catalog / kind / name
    if os.path.lexists(path):
        raise UsageError(Problem("is there already", if_taken, file=str(path)))
    return path


def catalog_so_far(options: Options) -> Catalog:
    """Loads the catalogs before a new entry is written. The last may not exist yet."""
    folders = options.catalogs
    if not is_catalog(last_catalog(options)):
        folders = folders[:-1]
    return load_catalog(folders, options.builtin_catalog)


def files_in(folder: Path) -> dict[str, bytes]:
    """Every file of a patch's folder, by its path there."""
    tree = Directory(str(folder))
    return {path: file.data for path in walk(tree, "") if (file := tree.read(path))}


def save_patch(writes: Transaction, folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes a patch's files so that a reader finds all of them: patch.toml comes last."""
    if not folder.exists():
        writes.save_folder(folder, files)
        return
    for name in sorted(files, key=lambda name: name == "patch.toml"):
        writes.save(folder / name, files[name])


def read_back(patch_id: str, files: Mapping[str, bytes]) -> Patch:
    """The patch with these files as `apply` will see it: loaded from a temporary catalog."""
    with tempfile.TemporaryDirectory(prefix="vllm-patchkit-") as catalog:
        folder = Path(catalog, "patches", patch_id)
        for name, data in files.items():
            save(folder / name, data)
        problems: list[Problem] = []
        table = Table.load(folder / "patch.toml", problems)
        if table is None:
            raise UsageError(*problems)
        patch = read_patch(patch_id, table)
    if problems:
        raise UsageError(*problems)
    return patch

"""Finds the edits in the packages that `--from-edits` was not asked to take."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from vllm_patchkit.authoring.change import is_leftover, is_library
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import hash_file, package_of, path_fault
from vllm_patchkit.runtime.record import project_of, record_checksum, record_rows
from vllm_patchkit.runtime.store.formats import read_state, sha256_of
from vllm_patchkit.runtime.trees import Directory, Tree, walk


@dataclass
class _Shipped:
    """What the RECORD files say of one path. Several wheels may ship it."""

    checksums: set[str] = field(default_factory=set)
    sizes: set[str] = field(default_factory=set)


def edits_outside(tree: Tree, packages: Collection[str]) -> list[str]:
    """The paths in all other installed packages that differ from RECORD, unless a patch did it."""
    packages = [*packages, "pip"]  # Distributors patch it, and no server loads it.
    present = _files_outside(tree, packages)
    shipped = _shipped_files(tree)
    installed = {package_of(path) for path in shipped} - set(packages)
    edited = []
    for path in sorted(present | shipped.keys()):
        if package_of(path) not in installed:
            continue
        if path not in present:
            is_edited = path.endswith(".py")  # Images drop other files to save space.
        elif path not in shipped:
            is_edited = not is_leftover(path) and not is_library(path)
        else:
            is_edited = _differs(tree, path, shipped[path])
        if is_edited:
            edited.append(path)
    stored = read_state(tree)["files"]
    return [
        path
        for path in edited
        if path not in stored or sha256_of(stored[path]["patched"]) != hash_file(tree.read(path))
    ]


def _files_outside(tree: Tree, packages: Collection[str]) -> set[str]:
    """Every file of the other packages. An image shows more packages as its layers are read."""
    files: set[str] = set()
    seen = {f"{package}/" for package in packages}
    while names := set(tree.names("")) - seen:
        seen |= names
        for name in names:
            if not name.endswith("/"):
                files.add(name)
            elif name.removesuffix("/").isidentifier() and name != "__pycache__/":
                files.update(walk(tree, name.removesuffix("/")))
    return files


def _shipped_files(tree: Tree) -> dict[str, _Shipped]:
    """The files of packages in all RECORDs. `Record` is made for a few files, and is slow here."""
    shipped: dict[str, _Shipped] = defaultdict(_Shipped)
    rows = (row for name in tree.names("") if project_of(name) for row in record_rows(tree, name))
    for path, checksum, size in rows:
        is_in_package = package_of(path).removesuffix(".py").isidentifier()
        if is_in_package and not path.endswith(".pyc") and not path_fault(path):
            shipped[path].checksums.add(checksum.rstrip("="))
            shipped[path].sizes.add(size)
    return dict(shipped)


def _differs(tree: Tree, path: str, shipped: _Shipped) -> bool:
    if not all(checksum.startswith("sha256=") for checksum in shipped.checksums):
        return False
    if is_library(path):
        # There are gigabytes of them, so only their sizes are compared, where that is free.
        if not isinstance(tree, Directory):
            return False
        location = os.path.join(tree.root, path)
        return os.path.isfile(location) and str(os.path.getsize(location)) not in shipped.sizes
    try:
        file = tree.read(path)
    except ConflictError:  # It is no longer a regular file.
        return True
    checksum = record_checksum(hashlib.sha256(file.data if file else b"").digest())
    return checksum not in shipped.checksums

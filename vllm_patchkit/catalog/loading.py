"""Layers catalog folders into one, and checks the references between their entries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from vllm_patchkit.catalog.lock_file import read_lock
from vllm_patchkit.catalog.manifest_file import read_manifest
from vllm_patchkit.catalog.patch_file import read_patch
from vllm_patchkit.model.lock import LOCK_FILE, LockedBuild
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean

# A patch's id or a manifest's name.
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,199}")
NAME_RULE = "use letters, digits and . _ + -, starting with a letter or digit"
_IGNORED = re.compile(r"^[.#~]|^__(pycache__|MACOSX)$|(~|\.(bak|orig|old|swp|tmp))$")
_Entry = TypeVar("_Entry", Patch, Manifest)


@dataclass(frozen=True)
class Catalog:
    """Patches by id and manifests by name. `notes` says which entries replaced earlier ones.

    `locks` has the entries of each layer's lock. `shipped_patches` and `shipped_manifests` name
    the entries that come with patchkit, and that no later layer has replaced.
    """

    patches: dict[str, Patch] = field(default_factory=dict)
    manifests: dict[str, Manifest] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    locks: dict[tuple[str, ...], LockedBuild] = field(default_factory=dict)
    shipped_patches: tuple[str, ...] = ()
    shipped_manifests: tuple[str, ...] = ()


def is_ignored(name: str) -> bool:
    """Whether a catalog skips a file or folder of this name: a hidden one, a backup or a cache."""
    return bool(_IGNORED.search(name))


def is_catalog(folder: Path) -> bool:
    """Whether a folder has any part of a catalog. It may be only a lock of the shipped patches."""
    return any(os.path.exists(folder / name) for name in ("patches", "manifests", LOCK_FILE))


def builtin_folder() -> Path:
    """The folder of the catalog that ships with patchkit."""
    package = Path(__file__).parent.parent
    if (package / "builtin").is_dir():
        return package / "builtin"
    # An editable install has no copy: it reads the checkout's own folders.
    return package.parent


def load_catalog(folders: Iterable[str | os.PathLike[str]] = (), builtin: bool = True) -> Catalog:
    """The shipped catalog with `folders` layered over it. Raises UsageError with every problem."""
    layers = [Path(os.path.expanduser(folder)) for folder in folders]
    if builtin:
        layers.insert(0, builtin_folder())
    loader = _CatalogLoader()
    shipped = Catalog()
    for layer, folder in enumerate(layers):
        loader.add_folder(folder, layer)
        if builtin and layer == 0:
            shipped = Catalog(dict(loader.catalog.patches), dict(loader.catalog.manifests))
    loader.check_references()
    loader.check_cycles()
    if loader.problems:
        raise UsageError(*loader.problems)
    return replace(
        loader.catalog,
        shipped_patches=_kept(shipped.patches, loader.catalog.patches),
        shipped_manifests=_kept(shipped.manifests, loader.catalog.manifests),
    )


def _kept(first: dict[str, _Entry], final: dict[str, _Entry]) -> tuple[str, ...]:
    """The names of the first layer's entries that no later one has replaced."""
    return tuple(name for name, entry in first.items() if final[name] is entry)


class _CatalogLoader:
    """Builds one catalog from several folders, and collects the problems of them all."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.problems: list[Problem] = []
        # Unreadable patches count too, so that a reference to one is not a second problem.
        self.patch_ids: set[str] = set()

    def add_folder(self, folder: Path, layer: int) -> None:
        """Reads a catalog's patches and manifests. They replace earlier ones of the same name."""
        remedy = "give --catalog the folder that holds patches/ or manifests/"
        if not os.path.isdir(folder):
            self._fail(folder, "this catalog is absent", remedy)
        elif not is_catalog(folder):
            self._fail(folder, "this catalog has neither patches/ nor manifests/", remedy)
        for path in self._list(folder / "patches"):
            if self._check_folder(path):
                self._add_patch(path)
        for path in self._list(folder / "manifests"):
            if os.path.isdir(path):
                remedy = "move its manifests up into manifests/, or start its name with a dot"
                self._fail(path, "is a folder, and no manifest in one is read", remedy)
            elif path.suffix.lower() == ".toml":
                self._add_manifest(path, layer)
            elif path.stem.lower() != "readme":
                remedy = "rename it to NAME.toml, or move it out of manifests/"
                self._fail(path, "would not be read, since its name does not end in .toml", remedy)
        if os.path.lexists(folder / LOCK_FILE):
            self._add_lock(folder / LOCK_FILE)

    def check_references(self) -> None:
        """Adds a problem for each patch id that an entry names and no catalog has."""
        for patch in self.catalog.patches.values():
            self._check_ids(patch.origin, "requires", patch.requires)
            self._check_ids(patch.origin, "conflicts", patch.conflicts)
        for manifest in self.catalog.manifests.values():
            self._check_ids(manifest.origin, "patches", manifest.patches)
            for profile, ids in manifest.profiles.items():
                self._check_ids(manifest.origin, f"[profiles.{profile}] patches", ids)

    def check_cycles(self) -> None:
        """Adds a problem if patches require each other in a circle."""
        patches = self.catalog.patches
        try:
            TopologicalSorter({name: patch.requires for name, patch in patches.items()}).prepare()
        except CycleError as error:
            _, nodes = error.args
            cycle = nodes[::-1]  # graphlib lists each patch before the one that requires it.
            message = f"requires has a cycle: {' -> '.join(cycle)}"
            self._fail(patches[cycle[0]].origin, message, "drop one of them, or merge the patches")

    def _add_patch(self, folder: Path) -> None:
        patch_id = folder.name
        if not self._check_name(patch_id, folder):
            return
        self.patch_ids.add(patch_id)
        table = Table.load(folder / "patch.toml", self.problems)
        if table is not None:
            self._store(self.catalog.patches, "patch", patch_id, read_patch(patch_id, table))

    def _add_manifest(self, path: Path, layer: int) -> None:
        name = path.stem
        if not self._check_name(name, path):
            return
        table = Table.load(path, self.problems)
        if table is not None:
            self._store(self.catalog.manifests, "manifest", name, read_manifest(name, table, layer))

    def _add_lock(self, path: Path) -> None:
        table = Table.load(path, self.problems)
        if table is not None:
            self.catalog.locks.update((build.key, build) for build in read_lock(table))

    def _store(self, entries: dict[str, _Entry], kind: str, name: str, entry: _Entry) -> None:
        """Stores a patch or a manifest, with a note if it replaces one."""
        if name in entries:
            note = f"{kind} {name}: {entry.origin} replaces {entries[name].origin}"
            self.catalog.notes.append(note)
        entries[name] = entry

    def _list(self, folder: Path) -> list[Path]:
        """What is in a folder, sorted and without ignored names. An absent folder is empty."""
        if not self._check_folder(folder):
            return []
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            self._fail(folder, f"cannot be read: {error.strerror}", "check its permissions")
            return []
        return [path for path in paths if not is_ignored(path.name)]

    def _check_folder(self, path: Path) -> bool:
        """Whether the path is a folder. A broken link is added as a problem."""
        if os.path.isdir(path):
            return True
        # If it were skipped, an earlier catalog's entries would silently stand in for its own.
        if os.path.islink(path) and not os.path.exists(path):
            message = f"is a link to {os.readlink(path)}, which does not exist"
            self._fail(path, message, "correct the link, or mount the folder that it points to")
        return False

    def _check_name(self, name: str, path: Path) -> bool:
        """Whether an entry may have this name. If not, that is added as a problem."""
        if NAME.fullmatch(name):
            return True
        self._fail(path, f"{name!r} is not a valid name", f"rename it: {NAME_RULE}")
        return False

    def _check_ids(self, origin: str, key: str, ids: tuple[str, ...]) -> None:
        """Adds a problem for each unknown id under `key` in the file `origin`."""
        for patch_id in ids:
            if patch_id not in self.patch_ids:
                message = f"{key} names the unknown patch {patch_id!r}"
                self._fail(origin, message, did_you_mean(patch_id, self.patch_ids))

    def _fail(self, place: str | Path, message: str, remedy: str) -> None:
        self.problems.append(Problem(message, remedy, file=str(place)))

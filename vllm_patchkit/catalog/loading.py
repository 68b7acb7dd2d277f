"""Layers catalog folders into one, and checks the references between their entries."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from vllm_patchkit.catalog.manifest_file import read_manifest
from vllm_patchkit.catalog.patch_file import read_patch
from vllm_patchkit.catalog.table import Table
from vllm_patchkit.model.patches import Manifest, Patch
from vllm_patchkit.runtime.errors import Problem, UsageError, did_you_mean

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,199}")
NAME_RULE = "use letters, digits and . _ + -, starting with a letter or digit"
_LITTER = re.compile(r"^[.#~]|^__(pycache__|MACOSX)$|(~|\.(bak|orig|old|swp|tmp))$")
_Entry = TypeVar("_Entry", Patch, Manifest)


@dataclass(frozen=True)
class Catalog:
    """Patches by id and manifests by name. `notes` says which entries replaced earlier ones."""

    patches: dict[str, Patch] = field(default_factory=dict)
    manifests: dict[str, Manifest] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def is_litter(name: str) -> bool:
    return bool(_LITTER.search(name))


def builtin_folder() -> Path:
    package = Path(__file__).parent.parent
    # An editable install has no copy: it reads the checkout's own folders.
    return package / "builtin" if (package / "builtin").is_dir() else package.parent


def load_catalog(folders: Iterable[str | os.PathLike[str]] = (), builtin: bool = True) -> Catalog:
    """The shipped catalog with `folders` layered over it. Raises UsageError with every problem."""
    layers = [builtin_folder()] * builtin + [Path(os.path.expanduser(f)) for f in folders]
    loader = _Loader()
    for layer, folder in enumerate(layers):
        loader.add(folder, layer)
    loader.check_references()
    if loader.problems:
        raise UsageError(*loader.problems)
    return loader.catalog


class _Loader:
    def __init__(self) -> None:
        self.catalog = Catalog()
        self.problems: list[Problem] = []
        self.ids: set[str] = set()  # of unreadable patches too, so that each is reported once

    def add(self, folder: Path, layer: int) -> None:
        if not any(os.path.isdir(folder / part) for part in ("patches", "manifests")):
            fault = "has neither patches/ nor manifests/" if os.path.isdir(folder) else "is absent"
            self._fail(
                folder,
                f"this catalog {fault}",
                "give --catalog the folder that holds patches/ or manifests/",
            )
        for path in self._entries(folder / "patches"):
            if os.path.isdir(path) and self._is_name(path.name, path):
                self.ids.add(path.name)
                if table := Table.load(path / "patch.toml", self.problems):
                    self._put(self.catalog.patches, path.name, read_patch(path.name, table))
        for path in self._entries(folder / "manifests"):
            named = path.suffix.lower() == ".toml" and self._is_name(path.stem, path)
            if named and (table := Table.load(path, self.problems)):
                self._put(self.catalog.manifests, path.stem, read_manifest(path.stem, table, layer))

    def check_references(self) -> None:
        for origin, key, ids in self._references():
            for unknown in (patch for patch in ids if patch not in self.ids):
                message = f"{key} names the unknown patch {unknown!r}"
                self._fail(origin, message, did_you_mean(unknown, self.ids))
        patches = self.catalog.patches
        try:
            TopologicalSorter({name: patch.requires for name, patch in patches.items()}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"requires has a cycle: {' -> '.join(cycle)}"
            self._fail(patches[cycle[0]].origin, message, "drop one of them, or merge the patches")

    def _references(self) -> Iterator[tuple[str, str, tuple[str, ...]]]:
        for patch in self.catalog.patches.values():
            yield patch.origin, "requires", patch.requires
            yield patch.origin, "conflicts", patch.conflicts
        for manifest in self.catalog.manifests.values():
            yield manifest.origin, "patches", manifest.patches
            for profile, ids in manifest.profiles.items():
                yield manifest.origin, f"[profiles.{profile}] patches", ids

    def _put(self, entries: dict[str, _Entry], name: str, entry: _Entry) -> None:
        if name in entries:
            kind = type(entry).__name__.lower()
            note = f"{kind} {name}: {entry.origin} replaces {entries[name].origin}"
            self.catalog.notes.append(note)
        entries[name] = entry

    def _entries(self, folder: Path) -> list[Path]:
        try:
            paths = sorted(folder.iterdir()) if os.path.isdir(folder) else []
        except OSError as error:
            self._fail(folder, f"cannot be read: {error.strerror}", "check its permissions")
            return []
        return [path for path in paths if not is_litter(path.name)]

    def _is_name(self, name: str, path: Path) -> bool:
        if not NAME.fullmatch(name):
            self._fail(path, f"{name!r} is not a valid name", f"rename it: {NAME_RULE}")
        return bool(NAME.fullmatch(name))

    def _fail(self, place: str | Path, message: str, remedy: str) -> None:
        self.problems.append(Problem(message, remedy, file=str(place)))

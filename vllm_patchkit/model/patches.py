"""The entries of a catalog: patches with their edits, and manifests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum


class Action(StrEnum):
    """What a rewrite does. The values are the keys of patch.toml."""

    REPLACE = "replace"
    INSERT_BEFORE = "insert_before"
    INSERT_AFTER = "insert_after"
    ADD_ARGUMENT = "add_argument"
    ADD_ITEM = "add_item"
    ADD_PARAMETER = "add_parameter"
    ADD_IMPORT = "add_import"
    APPEND = "append"


@dataclass(frozen=True)
class Rewrite:
    """A structural edit of one Python file. `code` is the value of the action's key."""

    file: str
    action: Action
    code: str
    find: str | None = None
    inside: str | None = None
    count: int = 1
    base_sha256: tuple[str, ...] = ()


@dataclass(frozen=True)
class Overlay:
    """A whole file. `payload` holds a local source; any other is downloaded.

    `creates` says that the file is meant to be a new one.
    """

    file: str
    source: str
    sha256: str | None = None
    payload: bytes | None = None
    base_sha256: tuple[str, ...] = ()
    creates: bool = False


@dataclass(frozen=True)
class Diff:
    """A unified or git diff. `source` is its file's name, and `exclude` holds globs."""

    source: str
    text: bytes
    exclude: tuple[str, ...] = ()
    base_sha256: tuple[str, ...] = ()


@dataclass(frozen=True)
class Removal:
    """Takes away the files that match the globs."""

    patterns: tuple[str, ...]


Edit = Rewrite | Overlay | Diff | Removal


@dataclass(frozen=True)
class Probe:
    """One `fixed_when` entry: code (`find`) or `text` that a fixed file holds."""

    file: str
    find: str | None = None
    inside: str | None = None
    text: str | None = None


@dataclass(frozen=True)
class Patch:
    """One fix: its edits and what patch.toml says of it. `origin` is the path of that file.

    A new field of a patch or an edit is also listed in `patch_digest`.
    """

    id: str
    summary: str
    edits: tuple[Edit, ...]
    origin: str
    why: str | None = None
    removal: str | None = None
    upstream: tuple[str, ...] = ()
    symptoms: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    fixed_when: tuple[Probe, ...] = ()
    link_check_allows: tuple[str, ...] = ()

    @property
    def downloads(self) -> tuple[Overlay, ...]:
        """The overlays whose bytes are not in the catalog."""
        return tuple(e for e in self.edits if isinstance(e, Overlay) and e.payload is None)

    def portable(self) -> Patch:
        """A copy without its local path or its overlays' addresses, which may hold a token."""
        edits = tuple(
            replace(edit, source="") if isinstance(edit, Overlay) and edit.sha256 else edit
            for edit in self.edits
        )
        return replace(self, edits=edits, origin=f"patches/{self.id}/patch.toml")


@dataclass(frozen=True)
class Manifest:
    """The patches for one image or range of releases. `layer` counts catalogs: later is higher."""

    name: str
    summary: str
    patches: tuple[str, ...]
    origin: str
    layer: int = 0
    images: tuple[str, ...] = ()
    commits: tuple[str, ...] = ()
    versions: str | None = None
    arch: str | None = None
    profiles: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

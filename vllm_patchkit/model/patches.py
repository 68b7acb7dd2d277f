"""The entries of a catalog: patches with their edits, and manifests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

from vllm_patchkit.model.builds import Identity, in_range, same_commit
from vllm_patchkit.runtime.errors import Problem, UsageError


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
    """A structural edit of one Python file. `code` is the value of the action's key.

    `repeats` says that it is meant to add what its scope has already.
    """

    file: str
    action: Action
    code: str
    find: str | None = None
    inside: str | None = None
    count: int = 1
    base_sha256: tuple[str, ...] = ()
    repeats: bool = False


@dataclass(frozen=True)
class Overlay:
    """An edit that writes a whole file. `payload` holds a local source; any other is downloaded.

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
    """A unified or git diff. `source` is its file's name, and `exclude` holds globs.

    Its paths start from the folder `root` in site-packages, once `strip` names are taken off.
    `repeats` says that it is meant to add what a scope has already.
    """

    source: str
    text: bytes
    exclude: tuple[str, ...] = ()
    base_sha256: tuple[str, ...] = ()
    root: str | None = None
    strip: int | None = None
    repeats: bool = False


@dataclass(frozen=True)
class Removal:
    """An edit that takes away the files that match its globs."""

    patterns: tuple[str, ...]


Edit = Rewrite | Overlay | Diff | Removal


@dataclass(frozen=True)
class Probe:
    """One `fixed_when` entry: code (`find`) or `text` that a fixed file holds."""

    file: str
    find: str | None = None
    inside: str | None = None
    text: str | None = None


class Variant(NamedTuple):
    """A patch's form for some builds: other edits, or in `fixed` the reason why it needs none."""

    commits: tuple[str, ...]
    versions: str | None
    edits: tuple[Edit, ...] = ()
    fixed: str | None = None


@dataclass(frozen=True)
class Patch:
    """One fix: its edits and what patch.toml says of it. `origin` is the path of that file.

    `for_build` gives its form for one build, which has no `variants`. In such a form, `variant`
    and `fixed` come from the chosen variant. A new field must also be listed in `patch_digest`.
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
    allow_prebuilt: bool = False
    variants: tuple[Variant, ...] = ()
    variant: str | None = None
    fixed: str | None = None

    @property
    def forms(self) -> list[Patch]:
        """Its own form, and then that of each variant."""
        own = replace(self, variants=())
        others = [replace(own, edits=each.edits, fixed=each.fixed) for each in self.variants]
        return [own, *others]

    def for_build(self, build: Identity) -> Patch:
        """Its form for a build. Raises UsageError if two variants match it equally well."""
        if not self.variants:
            return self
        number, name = self.variant_for(build)
        return replace(self.forms[number], variant=name)

    def variant_for(self, build: Identity) -> tuple[int, str | None]:
        """The number of the build's variant, from 1, and its name. Its own form is 0 and None."""
        by_commit = {}
        by_version = {}
        for number, variant in enumerate(self.variants, start=1):
            for commit in variant.commits:
                if build.commit and same_commit(commit, build.commit):
                    by_commit[number] = commit
            if variant.versions and in_range(build.version, variant.versions):
                by_version[number] = variant.versions
        matches = by_commit or by_version
        if len(matches) > 1:
            numbers = " and ".join(map(str, matches))
            message = f"[[variant]] {numbers} match {build.label} equally well"
            raise UsageError(Problem(message, "narrow one of them", file=self.origin))
        return next(iter(matches.items()), (0, None))

    @property
    def downloads(self) -> tuple[Overlay, ...]:
        """The overlays whose bytes are not in the catalog."""
        edits = [edit for form in self.forms for edit in form.edits]
        return tuple(e for e in edits if isinstance(e, Overlay) and e.payload is None)

    def portable(self) -> Patch:
        """A copy without its local path or its overlays' addresses, which may hold a token."""
        return replace(
            self,
            edits=_without_addresses(self.edits),
            variants=tuple(v._replace(edits=_without_addresses(v.edits)) for v in self.variants),
            origin=f"patches/{self.id}/patch.toml",
        )


def _without_addresses(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
    """The edits, with an empty `source` in each overlay that its hash identifies."""
    portable = []
    for edit in edits:
        if isinstance(edit, Overlay) and edit.sha256:
            edit = replace(edit, source="")
        portable.append(edit)
    return tuple(portable)


@dataclass(frozen=True)
class Manifest:
    """The patches for one image or range of releases.

    `layer` is its catalog's position among the catalogs. With `match_all`, a build must match each
    of `images`, `commits` and `versions` that is given, and not just one of them.
    """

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
    match_all: bool = False
    package: str = "vllm"

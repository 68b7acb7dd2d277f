"""The entries of a catalog: patches with their edits, and manifests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from vllm_patchkit.model.builds import Identity, in_range, same_commit
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.keys import key
from vllm_patchkit.model.table import Table
from vllm_patchkit.runtime.errors import Problem, UsageError

if TYPE_CHECKING:
    from vllm_patchkit.model.steps import SetupStep, WantedWheel


def _read_install(table: Table, name: str) -> tuple[WantedWheel, ...]:
    if name not in table:
        return ()
    from vllm_patchkit.model.steps import read_install

    return read_install(table, name)


def _read_setup(table: Table, name: str) -> SetupStep | None:
    if name not in table:
        return None
    from vllm_patchkit.model.steps import read_setup

    return read_setup(table, name)


def _read_needs(table: Table, name: str) -> tuple[str, ...]:
    """The `needs` key: the versions of other packages that must be installed."""
    needs = table.texts(name)
    for need in needs:
        if not _is_name_and_range(need):
            message = f"needs = {need!r} is not a package with a version range"
            table.fail(message, 'write it as "flashinfer-python>=0.6.12"')
    return needs


def _is_name_and_range(need: str) -> bool:
    """Whether this is a requirement as pip writes it, with no marker, address or extras."""
    # This is slow to import, and few patches have `needs`.
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        requirement = Requirement(need)
    except InvalidRequirement:
        return False
    return not (requirement.marker or requirement.url or requirement.extras)


@dataclass(frozen=True)
class Probe:
    """One `fixed_when` entry: code (`find`) or `text` that a fixed file holds."""

    file: str = field(metadata=key(Table.file))
    find: str | None = field(default=None, metadata=key(Table.code))
    inside: str | None = field(default=None, metadata=key(Table.text))
    text: str | None = field(default=None, metadata=key(Table.text))


class Variant(NamedTuple):
    """A patch's form for some builds: other edits, or in `fixed` the reason why it needs none."""

    commits: tuple[str, ...]
    versions: str | None
    edits: tuple[Edit, ...] = ()
    fixed: str | None = None


@dataclass(frozen=True)
class Patch:
    """One fix: its edits or its steps, and what patch.toml says of it. `origin` is that file.

    `for_build` gives its form for one build, which has no `variants`. In such a form, `variant`
    and `fixed` come from the chosen variant. A new key comes last: see `keys`.
    """

    id: str
    summary: str = field(metadata=key(Table.text, in_lock=False))
    edits: tuple[Edit, ...]
    origin: str
    variants: tuple[Variant, ...] = ()
    variant: str | None = None
    why: str | None = field(default=None, metadata=key(Table.text, in_lock=False))
    removal: str | None = field(default=None, metadata=key(Table.text, in_lock=False))
    upstream: tuple[str, ...] = field(default=(), metadata=key(Table.texts, in_lock=False))
    symptoms: tuple[str, ...] = field(default=(), metadata=key(Table.texts, in_lock=False))
    requires: tuple[str, ...] = field(default=(), metadata=key(Table.texts, in_lock=False))
    conflicts: tuple[str, ...] = field(default=(), metadata=key(Table.texts, in_lock=False))
    needs: tuple[str, ...] = field(default=(), metadata=key(_read_needs))
    fixed_when: tuple[Probe, ...] = ()
    link_check_allows: tuple[str, ...] = field(default=(), metadata=key(Table.texts, in_lock=False))
    fixed: str | None = None
    allow_prebuilt: bool = field(default=False, metadata=key(Table.flag))
    install: tuple[WantedWheel, ...] = field(default=(), metadata=key(_read_install))
    setup: SetupStep | None = field(default=None, metadata=key(_read_setup))

    @property
    def has_steps(self) -> bool:
        """Whether it installs wheels or runs a script. Its `fixed` form does neither."""
        return bool(self.install or self.setup)

    @property
    def files(self) -> list[str]:
        """The files that its edits name, each once. Those of its variants are not among them."""
        return list(dict.fromkeys(path for edit in self.edits for path in edit.files))

    @property
    def forms(self) -> list[Patch]:
        """Its own form, and then that of each variant. Only its own can have steps."""
        own = replace(self, variants=())
        others = [
            replace(own, edits=each.edits, fixed=each.fixed, install=(), setup=None)
            for each in self.variants
        ]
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

    def portable(self) -> Patch:
        """A copy without its local path or its downloads' addresses, which may hold a token."""
        return replace(
            self,
            edits=_portable(self.edits),
            variants=tuple(v._replace(edits=_portable(v.edits)) for v in self.variants),
            install=tuple(wheel.portable() for wheel in self.install),
            origin=f"patches/{self.id}/patch.toml",
        )


def _portable(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
    return tuple(edit.portable() for edit in edits)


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

    @property
    def listed(self) -> list[str]:
        """The ids of its own patches, and then those of every profile."""
        return [*self.patches, *(name for ids in self.profiles.values() for name in ids)]

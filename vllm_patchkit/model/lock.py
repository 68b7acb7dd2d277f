"""The entries of a catalog's lock: what each reviewed build gets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from vllm_patchkit.model.builds import Identity

LOCK_FILE = "patchkit.lock"


class LockedSelection(NamedTuple):
    """What a manifest gives a build, by itself or with one profile."""

    patches: Mapping[str, str]  # by id, the digest of the patch's form for this build
    files: Mapping[str, str | None]  # by path, the hash once patched; None for a removed file
    # These three decide whether the job stops, but are in no digest. An older lock has none.
    fixed: tuple[str, ...]  # the ids of the patches that are `fixed` in this build
    requires: Mapping[str, tuple[str, ...]]  # by id, for the patches that have this key
    link_check_allows: Mapping[str, tuple[str, ...]]  # likewise


class LockedBuild(NamedTuple):
    """An entry of the lock: one build under one manifest.

    `image` is set if the manifest matched by that image, and `by_name` if --manifest chose it.
    `origin` is the path of the lock.
    """

    manifest: str
    version: str | None
    commit: str | None
    arch: str
    image: str | None
    by_name: bool
    own: LockedSelection
    profiles: Mapping[str, LockedSelection]
    origin: str = LOCK_FILE
    package: str = "vllm"

    @property
    def key(self) -> tuple[str, str, str, str]:
        """The values that identify the entry in the lock, which is sorted by them."""
        return self.manifest, self.version or "", self.commit or "", self.arch

    @property
    def identity(self) -> Identity:
        return Identity(self.version, self.commit, self.image, self.arch, package=self.package)

    @property
    def selections(self) -> list[LockedSelection]:
        """The manifest's own selection, and then that of each profile."""
        return [self.own, *self.profiles.values()]

    def is_for(self, build: Identity) -> bool:
        """Whether the entry is for this build, under any manifest."""
        return self.identity.label == build.label

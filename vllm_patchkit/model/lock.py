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


class LockedBuild(NamedTuple):
    """One build under one manifest.

    `image` is set where it took that name to match the manifest, and `by_name` where it took
    --manifest. `origin` is the lock's file.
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
        """What tells it from the lock's other entries, and sorts them."""
        return self.manifest, self.version or "", self.commit or "", self.arch

    @property
    def identity(self) -> Identity:
        return Identity(self.version, self.commit, self.image, self.arch, package=self.package)

    def is_for(self, build: Identity) -> bool:
        """Whether it is about this build, under whichever manifest."""
        return self.identity.label == build.label

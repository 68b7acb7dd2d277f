"""The names of a vLLM build: its version, commit and architecture, and how they compare."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from vllm_patchkit.runtime.locate import names_of

ARCHITECTURES = ("x86_64", "aarch64", "ppc64le", "s390x")
_ARCH_ALIASES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class Identity:
    """The version, commit, image and architecture of a target's vLLM.

    `image_is_hint` is true where only the container itself named the image. `sources` says where
    each known field was read. `hints` are all the container's names for its image, with sources.
    """

    version: str | None
    commit: str | None
    image: str | None
    arch: str
    image_is_hint: bool = False
    sources: Mapping[str, str] = field(default_factory=dict)
    hints: tuple[tuple[str, str], ...] = field(default=(), compare=False, repr=False)
    package: str = "vllm"  # the server that the version and the commit belong to

    @property
    def label(self) -> str:
        """The build's name in words. It leaves out the image, which a container may not know."""
        version = self.version or "of unknown version"
        commit = self.commit or "unknown"
        return f"{names_of([self.package])} {version}, commit {commit}, {self.arch}"


def normal_arch(text: str) -> str:
    """An architecture as `uname -m` spells it, such as aarch64 for `linux/arm64`."""
    name = text.strip().lower().removeprefix("linux/")
    return _ARCH_ALIASES.get(name, name)


def normal_commit(text: str) -> str | None:
    """A commit in lower case, without `git describe`'s g. None unless it is 7 to 40 hex digits."""
    match = re.fullmatch(r"g?([0-9a-f]{7,40})", text.strip().lower())
    return match[1] if match else None


def same_commit(one: str, other: str) -> bool:
    """Whether two commits are the same, where either may be abbreviated."""
    return one.startswith(other) or other.startswith(one)


def in_range(version: str | None, specifier: str) -> bool:
    """Whether a version is in a PEP 440 range. Dev versions count; an unreadable one is in none."""
    try:
        return SpecifierSet(specifier).contains(Version(version or ""), prereleases=True)
    except InvalidVersion:
        return False

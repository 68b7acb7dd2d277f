"""A wheel that a page offers, and which of a version's wheels to take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from packaging.utils import BuildTag, InvalidWheelFilename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from vllm_patchkit.model.builds import ARCHITECTURES
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.identity import this_machine
from vllm_patchkit.targets.wheel.address import Address

_HASHES = ("sha256", "sha512", "sha384", "sha224", "sha1", "md5")


@dataclass(frozen=True)
class WheelName:
    text: str
    version: Version
    build: BuildTag
    architectures: frozenset[str]


@dataclass(frozen=True)
class Link:
    """`permanent` says that the address always gives the same bytes."""

    name: WheelName
    address: Address
    hashes: Mapping[str, str] = field(default_factory=dict)
    size: int | None = None
    yanked: bool = False
    permanent: bool = False

    @property
    def hash(self) -> tuple[str, str] | None:
        """The algorithm and the digest to check a download by."""
        return next(((n, self.hashes[n].lower()) for n in _HASHES if self.hashes.get(n)), None)


def wheel_name(filename: str) -> WheelName | None:
    """None for anything but a wheel of vLLM for Linux."""
    try:
        project, version, build, tags = parse_wheel_filename(filename)
    except (InvalidWheelFilename, InvalidVersion):
        return None
    architectures = frozenset(
        arch
        for arch in ARCHITECTURES
        for tag in tags
        if tag.platform == "any" or ("linux" in tag.platform and tag.platform.endswith(arch))
    )
    wanted = project == "vllm" and architectures
    return WheelName(filename, version, build, architectures) if wanted else None


def best_for(arch: str, links: Sequence[Link]) -> Link | None:
    return max((link for link in links if arch in link.name.architectures), key=_rank, default=None)


def choose(links: Sequence[Link], arch: str | None, what: str) -> Link:
    """With no `arch`: this machine's wheel, or that of the only architecture there is."""
    offered = sorted({each for link in links for each in link.name.architectures})
    wanted = arch or (offered[0] if len(offered) == 1 else this_machine().value)
    if link := best_for(wanted, links):
        return link
    message = f"{what} has no wheel for {wanted}, only for {', '.join(offered)}"
    raise SystemFailureError(Problem(message, f"give --arch {offered[0]}"))


def _rank(link: Link) -> tuple[bool, bool, Version, BuildTag, str]:
    name = link.name
    return name.version.local is None, not link.yanked, name.version, name.build, name.text

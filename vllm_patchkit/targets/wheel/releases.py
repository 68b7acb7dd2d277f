"""Finds the wheel of a release."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Sequence

from packaging.version import InvalidVersion, Version

from vllm_patchkit.download.client import Client
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.targets.identity import this_machine
from vllm_patchkit.targets.wheel.index import wheels_in
from vllm_patchkit.targets.wheel.links import Link, best_for, choose
from vllm_patchkit.targets.wheel.settings import Source

_NEIGHBOURS = 2


def release_wheel(text: str, arch: str | None, sources: Sequence[Source], client: Client) -> Link:
    """From the first source that has it; later ones are not asked."""
    version = _version(text)
    seen: list[Link] = []
    for source in sources:
        seen += wheels_in(source, client)
        if link := best_for(arch or this_machine().value, _of_version(version, seen)):
            return link
    if links := _of_version(version, seen):
        return choose(links, arch, f"vLLM {version}")
    raise _missing(version, sorted({link.name.version for link in seen}), sources)


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        remedy = "give one exact version, as in pypi:0.24.0"
        raise UsageError(Problem(f"{text!r} is not a version", remedy)) from None


def _of_version(version: Version, links: Sequence[Link]) -> list[Link]:
    """As `==` does in PEP 440: 0.24 is 0.24.0, and takes in 0.24.0+cu129."""
    return [x for x in links if version in (x.name.version, Version(x.name.version.public))]


def _missing(
    version: Version, known: list[Version], sources: Sequence[Source]
) -> SystemFailureError:
    places = ", ".join(str(source.address) for source in sources)
    message = f"there is no wheel of vLLM {version} at {places or 'all: no-index is set'}"
    position = bisect(known, version)
    nearest = ", ".join(map(str, known[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS]))
    remedy = f"give a version that is there; the nearest are {nearest}"
    if not known:
        remedy = "check pip's and uv's index settings: they lead to no vLLM at all"
    return SystemFailureError(Problem(message, remedy))

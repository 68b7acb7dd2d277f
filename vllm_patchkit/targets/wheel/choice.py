"""Finds the wheels of a release or of a commit, and chooses one of them."""

from __future__ import annotations

import json
import os
import re
from bisect import bisect
from collections.abc import Sequence

from packaging.utils import BuildTag
from packaging.version import InvalidVersion, Version

from vllm_patchkit.download.addresses import Address, parse_address
from vllm_patchkit.download.client import Client, Reply
from vllm_patchkit.download.failures import failure
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.locate import names_of
from vllm_patchkit.runtime.variables import variable_for
from vllm_patchkit.targets.identity import this_machine
from vllm_patchkit.targets.wheel.pages import LARGEST_PAGE, WheelLink, wheel_name, wheels_in
from vllm_patchkit.targets.wheel.settings import IndexSource

LATEST = "latest"
_NEIGHBOURS = 2  # versions to suggest on each side of a missing one
_DEFAULT_COMMITS_SERVER = "https://wheels.vllm.ai"
_ABSENT = (403, 404)  # a bucket answers 403 for what it lacks


def release_wheel(
    project: str, text: str, arch: str | None, sources: Sequence[IndexSource], client: Client
) -> WheelLink:
    """The wheel of version `text`, from the first source that has it. Later ones are not asked."""
    version = _parse_version(text)
    wanted_arch = arch or this_machine().value
    seen: list[WheelLink] = []
    for source in sources:
        seen += wheels_in(source, project, client)
        if link := _best_for(wanted_arch, of_version(version, seen)):
            return link
    if links := of_version(version, seen):
        return _choose(links, arch, f"{names_of([project])} {version}")
    known = sorted({link.name.version for link in seen})
    raise _missing_version(f"{names_of([project])} {version}", version, known, sources)


def releases_in(
    project: str, text: str, sources: Sequence[IndexSource], client: Client
) -> list[str]:
    """The releases that `latest`, `A..B` or `A..` stands for, the oldest first.

    A range takes in both its ends. Pre-releases and yanked releases are left out, as by pip.
    """
    first, _, last = text.partition("..")
    lowest = None if text == LATEST else _parse_version(first)
    highest = _parse_version(last) if last else None
    if lowest and highest and lowest > highest:
        raise UsageError(Problem(f"the range {text} is empty", "give the older release first"))
    links = [link for source in sources for link in wheels_in(source, project, client)]
    offered = {Version(link.name.version.public) for link in links if not link.yanked}
    known = sorted(version for version in offered if not version.is_prerelease)
    if lowest is None:
        chosen = known[-1:]
    else:
        chosen = [each for each in known if lowest <= each and (not highest or each <= highest)]
    if not chosen:
        raise _missing_version(f"{names_of([project])} {text}", lowest, known, sources)
    return [str(version) for version in chosen]


def _parse_version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        remedy = "give one exact version, as in pypi:0.24.0"
        raise UsageError(Problem(f"{text!r} is not a version", remedy)) from None


def of_version(version: Version, links: Sequence[WheelLink]) -> list[WheelLink]:
    """The links that match as `==` does in PEP 440: 0.24 is 0.24.0, and takes in 0.24.0+cu129."""
    matching = []
    for link in links:
        offered = link.name.version
        if version in (offered, Version(offered.public)):
            matching.append(link)
    return matching


def _missing_version(
    name: str, version: Version | None, known: list[Version], sources: Sequence[IndexSource]
) -> SystemFailureError:
    """The error for a version that no source has. It suggests the nearest of the `known` ones."""
    places = ", ".join(str(source.address) for source in sources)
    if places:
        message = f"there is no wheel of {name} at {places}"
    else:
        message = f"there is nowhere to look for {name}, since no-index is set"
    if known and version:
        position = bisect(known, version)
        nearest = known[max(0, position - _NEIGHBOURS) : position + _NEIGHBOURS]
        remedy = f"give a version that is there; the nearest are {', '.join(map(str, nearest))}"
    else:
        remedy = "check pip's and uv's index settings: they lead to no release at all"
    return SystemFailureError(Problem(message, remedy))


def commit_wheel(commit: str, arch: str | None, client: Client) -> WheelLink:
    """The wheel that vLLM's CI built for a commit."""
    if not re.fullmatch(r"[0-9a-fA-F]{40}", commit):
        remedy = "give all 40 hex digits; `git rev-parse` prints them"
        raise UsageError(Problem(f"{commit!r} is not a full commit", remedy))
    page = _commits_server().below(f"{commit.lower()}/vllm/metadata.json")
    reply = client.get(page.url, LARGEST_PAGE, page.headers, accept=(200, *_ABSENT))
    links = _links_in_metadata(page, reply)
    if not links:
        message = (
            f"commit {commit} has no wheels at {page} (status {reply.status}): only the commits "
            "of vLLM's main branch are built, and a new one takes a while"
        )
        remedy = "give a commit of main, a release as pypi:VERSION, or the image as docker://REF"
        raise SystemFailureError(Problem(message, remedy))
    return _choose(links, arch, f"commit {commit}")


def _commits_server() -> Address:
    variable = variable_for("wheels_url")
    server = parse_address(os.environ.get(variable) or _DEFAULT_COMMITS_SERVER, variable)
    if server.path:
        remedy = "give an http or https address; a wheel on this machine is a target as it is"
        raise UsageError(Problem(f"{variable} is not a server's address", remedy))
    return server


def _links_in_metadata(page: Address, reply: Reply) -> list[WheelLink]:
    """The wheels in a commit's metadata.json, which is a list of `filename` and `path`."""
    if reply.status in _ABSENT:
        return []
    redirected = page.follow(reply.url)
    links = []
    try:
        for entry in json.loads(reply.body):
            name = wheel_name(entry["filename"])
            if name and name.project == "vllm":
                links.append(WheelLink(name, redirected.follow(entry["path"]), permanent=True))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        remedy = f"check {variable_for('wheels_url')}"
        raise failure(page.url, "it is not a list of wheels", remedy) from None
    return links


def _choose(links: Sequence[WheelLink], arch: str | None, build: str) -> WheelLink:
    """The best wheel for `arch`, or else for the only architecture offered, or this machine's."""
    architectures: set[str] = set()
    for link in links:
        architectures |= link.name.architectures
    offered = sorted(architectures)
    if not arch and len(offered) == 1:
        arch = offered[0]
    wanted = arch or this_machine().value
    if best := _best_for(wanted, links):
        return best
    message = f"{build} has no wheel for {wanted}, only for {', '.join(offered)}"
    raise SystemFailureError(Problem(message, f"give --arch {offered[0]}"))


def _best_for(arch: str, links: Sequence[WheelLink]) -> WheelLink | None:
    fitting = [link for link in links if arch in link.name.architectures]
    return max(fitting, key=_rank, default=None)


def _rank(link: WheelLink) -> tuple[bool, bool, Version, BuildTag, str]:
    """A sort key: a plain version beats a local one, then not being yanked, then the build tag."""
    name = link.name
    return name.version.local is None, not link.yanked, name.version, name.build, name.text

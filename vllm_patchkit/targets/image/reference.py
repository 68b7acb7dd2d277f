"""Reads an image's name, in Docker's spelling or in enroot's."""

from __future__ import annotations

import re
from dataclasses import dataclass

from vllm_patchkit.runtime.errors import Problem, UsageError

DOCKER_HUB = "registry-1.docker.io"
DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
_HUB_NAMES = ("", "docker.io", "index.docker.io", "registry.hub.docker.com")
_USER = re.compile(r"^[^/@#:]+@(?!sha(?:256|512):)")
_HOST = re.compile(r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?")
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))??"
    rf"(?:[@:](?P<digest>{DIGEST}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    """`name` is the user's spelling, less the scheme and the login. A digest wins over a tag."""

    name: str
    host: str
    repository: str
    tag: str
    digest: str | None


def parse_reference(text: str) -> Reference:
    name = _USER.sub("", text.removeprefix("docker://"))
    host, rest = _split_host(name)
    host, image = normal_host(host), _IMAGE.fullmatch(rest)
    if not image or not _HOST.fullmatch(host):
        raise _invalid(name)
    repository = image["repository"]
    if host == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return Reference(name, host, repository, image["tag"] or "latest", image["digest"])


def normal_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in _HUB_NAMES else host.lower()


def _split_host(name: str) -> tuple[str, str]:
    if "#" in name:
        host, _, rest = name.partition("#")
        return host, rest
    first, slash, rest = name.partition("/")
    is_host = slash and (first == "localhost" or "." in first or ":" in first)
    return (first, rest) if is_host else ("", name)


def _invalid(name: str) -> UsageError:
    shown = re.sub(r"^.*@(?!sha(?:256|512):)", "", name)  # what precedes may be a password
    remedy = (
        "write docker://[registry/]image[:tag][@sha256:...], with the image in lower case; "
        "a password belongs in `docker login`"
    )
    return UsageError(Problem(f"docker://{shown} is not an image reference", remedy))

"""Compares commits, architectures, images and versions, in all their spellings."""

from __future__ import annotations

import re
from typing import NamedTuple

_ARCH_ALIASES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}
ARCHITECTURES = ("x86_64", "aarch64", "ppc64le", "s390x")

SQUASHFS_SUFFIXES = (".sqsh", ".squashfs")

_SQUASHED = re.compile(f"({'|'.join(map(re.escape, SQUASHFS_SUFFIXES))})$")
_DIGEST = re.compile(r"[@:_+]sha256[:_+]([0-9a-fA-F]{64})$")
_HOST = r"(?:[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)+|localhost)"
_REGISTRY = re.compile(rf"^(?:[^#]*#|(?:[^/@]*@)?(?:{_HOST}(?::\d+)?/|[\w-]+:\d+/)?)")
_SQUASHED_REGISTRY = re.compile(rf"^(?:docker_+)?(?:{_HOST}(?:_\d+)?_)?")


def normal_arch(text: str) -> str:
    name = text.strip().lower().removeprefix("linux/")
    return _ARCH_ALIASES.get(name, name)


def normal_commit(text: str) -> str | None:
    """7 to 40 hex digits in lower case, without `git describe`'s g; None for anything else."""
    match = re.fullmatch(r"g?([0-9a-f]{7,40})", text.strip().lower())
    return match[1] if match else None


def same_commit(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)


def commit_in_tag(image: str) -> str | None:
    """The commit that ends a tag. Seven decimal digits might be a date, so they do not count."""
    match = re.search(r"-([0-9a-f]{7}|[0-9a-f]{40})$", _parse_image(image).name)
    return match[1] if match and not match[1].isdecimal() else None


class _Image(NamedTuple):
    name: str  # repository and tag, joined as in a .sqsh file's name
    digest: str | None


def same_image(one: str, other: str) -> bool:
    """Digests decide where both sides have one; the registry never does."""
    first, second = _parse_image(one), _parse_image(other)
    if first.digest and second.digest:
        return first.digest == second.digest
    return first.name == second.name


def _parse_image(text: str) -> _Image:
    text, squashed = _SQUASHED.subn("", text.strip())
    digest = _DIGEST.search(text)
    name = text[: digest.start()] if digest else text
    if squashed:
        name = _SQUASHED_REGISTRY.sub("", _flatten(name.rpartition("/")[2]))
    else:
        name = _REGISTRY.sub("", name.removeprefix("docker://"))
        name = _flatten(name if ":" in name or digest else f"{name}:latest")
    return _Image(name.removeprefix("library_"), digest[1].lower() if digest else None)


def _flatten(name: str) -> str:
    return re.sub(r"[/:@#+]", "_", name)


def in_range(version: str | None, specifier: str) -> bool:
    """PEP 440, with dev and local versions counted. An unreadable version is in no range."""
    from packaging.specifiers import SpecifierSet
    from packaging.version import InvalidVersion, Version

    try:
        return SpecifierSet(specifier).contains(Version(version or ""), prereleases=True)
    except InvalidVersion:
        return False


def without_login(name: str) -> str:
    """An image or an address as it may be shown and stored. The @ of a digest stays."""
    return re.sub(r"^(\w+://|(?=[^/@]*:[^@]*@(?!sha\d+:))).*@(?!sha\d+:)", r"\1", name)

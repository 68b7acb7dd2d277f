"""The names of container images, as Docker and enroot spell them and as .sqsh files are named."""

from __future__ import annotations

import re

SQUASHFS_SUFFIXES = (".sqsh", ".squashfs")

_DIGEST = re.compile(r"[@:](sha(?:256|512):[^/@:]*)$")
_LOGIN = re.compile(r"^(\w+://|(?=[^/@]*:[^@]*@(?!sha\d+:))).*@(?!sha\d+:)")
# In a .sqsh file's name, each of these characters has become `_` or `+`.
_SEPARATORS = re.compile(r"[/:@#+]")
_FLAT_DIGEST = re.compile(r"_sha256_([0-9a-fA-F]{64})$")
_FLAT_HOST = r"[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)+|localhost|\[[0-9a-fA-F_]+\]"
_FLAT_REGISTRY = re.compile(rf"^(?:docker_+)?(?:(?:{_FLAT_HOST})(?:_\d+)?_)?")


class ImageName:
    """The parts of `[docker://][login@][registry/ or registry#]repository[:tag][@digest]`.

    Any text can be split so, and a part that it lacks is "". `without_login` is the text less its
    scheme and its login.
    """

    def __init__(self, text: str) -> None:
        rest = text.strip().removeprefix("docker://")
        self.digest = digest_text = ""
        if match := _DIGEST.search(rest):
            self.digest, digest_text, rest = match[1], match[0], rest[: match.start()]
        self.login, _, rest = rest.rpartition("@")
        self.without_login = rest + digest_text
        self.registry, rest = _split_registry(rest)
        self.repository, _, self.tag = rest.partition(":")


def same_image(one: str, other: str) -> bool:
    """Whether two spellings name one image.

    Digests decide where both have one. The registry never does, since it may be a mirror.
    """
    first_name, first_digest = _flat_name(one)
    second_name, second_digest = _flat_name(other)
    if first_digest and second_digest:
        return first_digest == second_digest
    return first_name == second_name


def commit_in_tag(image: str) -> str | None:
    """The commit that ends an image's tag. Decimal digits alone might be a date, and are none."""
    name, _ = _flat_name(image)
    match = re.search(r"-([0-9a-f]{7}|[0-9a-f]{40})$", name)
    if match is None or match[1].isdecimal():
        return None
    return match[1]


def without_login(name: str) -> str:
    """An image or an address as it may be shown and stored. The @ of a digest stays."""
    return _LOGIN.sub(r"\1", name)


def _split_registry(name: str) -> tuple[str, str]:
    """The registry and the rest. As in Docker, a first folder is one if it looks like a host."""
    if "#" in name:
        registry, _, rest = name.partition("#")
        return registry, rest
    first, slash, rest = name.partition("/")
    if slash and (first == "localhost" or "." in first or ":" in first):
        return first, rest
    return "", name


def _flat_name(text: str) -> tuple[str, str]:
    """The repository and tag, joined as in a .sqsh file's name, and the digest or ""."""
    text = text.strip()
    if text.endswith(SQUASHFS_SUFFIXES):
        stem = text.rpartition("/")[2].rpartition(".")[0]
        name, digest = _FLAT_REGISTRY.sub("", _SEPARATORS.sub("_", stem)), ""
        if match := _FLAT_DIGEST.search(name):
            name, digest = name[: match.start()], f"sha256:{match[1]}"
    else:
        image = ImageName(text)
        name, digest = image.repository, image.digest
        if image.tag or not digest:
            name += f":{image.tag or 'latest'}"
        name = _SEPARATORS.sub("_", name)
    return name.removeprefix("library_"), digest.lower()

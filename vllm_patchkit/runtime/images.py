"""The names of container images, as Docker and enroot spell them and as .sqsh files are named."""

from __future__ import annotations

import re

DOCKER_SCHEME = "docker://"
SQUASHFS_SUFFIXES = (".sqsh", ".squashfs")
_IMPORT_SCHEME = re.compile(r"^(?:dockerd?|podman)://")
_MOVING_TAGS = {"latest", "nightly"}

# A login runs to the last @ that does not start a digest, since a password may hold any character.
_LOGIN = re.compile(r"(.*)@(?!sha256:|sha512:)", re.DOTALL)
# Docker writes `@` before a digest, and enroot `:`.
_DIGEST = re.compile(r"[@:](sha256:[0-9a-fA-F]{64}|sha512:[0-9a-fA-F]{128})\Z")

# In a .sqsh file's name, each of these characters has become `_` or `+`.
_SEPARATORS = re.compile(r"[/:@#+]")
_FLAT_DIGEST = re.compile(r"_(sha256_[0-9a-fA-F]{64}|sha512_[0-9a-fA-F]{128})\Z")
_FLAT_HOST = r"[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)+|localhost|\[[0-9a-fA-F_]+\]"
_FLAT_REGISTRY = re.compile(rf"^(?:docker_+)?(?:(?:{_FLAT_HOST})(?:_\d+)?_)?")

# A path may hold an @ too, so this takes a login only where the text cannot be a plain path.
_LOGIN_IN_ANY_TARGET = re.compile(
    r"""
    ^( \w+://                             # after a scheme, which stays,
     | (?=[^/@]*:[^@]*@(?!sha\d+:))       # or where the text starts with `user:password@`,
    ) .*@(?!sha\d+:)                      # up to the last @ that does not start a digest
    """,
    re.VERBOSE,
)


class ImageName:
    """The parts of `[docker://][login@][registry/ or registry#]repository[:tag][@digest]`.

    Any text can be split so, and nothing is validated here. A missing login, tag or digest is
    None, and a missing registry is "". `without_login` is the text less its scheme and its login.
    """

    def __init__(self, text: str) -> None:
        rest = text.removeprefix(DOCKER_SCHEME)

        self.login: str | None = None
        if login := _LOGIN.match(rest):
            self.login = login[1]
            rest = rest[login.end() :]
        self.without_login = rest

        self.digest: str | None = None
        if digest := _DIGEST.search(rest):
            self.digest = digest[1]
            rest = rest[: digest.start()]

        self.registry, rest = _split_registry(rest)
        self.repository, colon, tag = rest.partition(":")
        self.tag = tag if colon else None


def same_image(one: str, other: str) -> bool:
    """Whether two spellings name one image.

    Digests decide where both have one. The registry never does, since it may be a mirror.
    """
    first_name, first_digest = _flat_name(one)
    second_name, second_digest = _flat_name(other)
    if first_digest and second_digest:
        return first_digest == second_digest
    return first_name == second_name


def is_moving_name(name: str) -> bool:
    """Whether the name goes to one build after another, as `latest` and `cu130-nightly` do."""
    tag, digest = _flat_name(name)
    if not name.endswith(SQUASHFS_SUFFIXES):
        tag = ImageName(name).tag or "latest"
    has_commit_or_date = re.search(r"[0-9a-f]{7}|\d{4}\D\d\d\D\d\d", tag)
    return not (digest or has_commit_or_date or _MOVING_TAGS.isdisjoint(re.split("[-_.]", tag)))


def are_other_images(one: str, other: str) -> bool:
    """Whether two names are certainly of different images: other tags or digests of one repository.

    A copy in another repository, a tag that moves, and a digest beside a tag leave that open.
    """
    one = _IMPORT_SCHEME.sub("", one.strip())
    other = _IMPORT_SCHEME.sub("", other.strip())
    _, one_digest = _flat_name(one)
    _, other_digest = _flat_name(other)
    if one_digest and other_digest:
        return one_digest != other_digest
    # A file's name does not show where its repository ends, so the other name must.
    if one.endswith(SQUASHFS_SUFFIXES):
        one, other = other, one
    image = ImageName(one)
    if one.endswith(SQUASHFS_SUFFIXES) or image.tag is None or image.tag in _MOVING_TAGS:
        return False
    other_tag = _tag_in_repository(other, image.repository.rpartition("/")[2])
    if not other_tag or other_tag in _MOVING_TAGS:
        return False
    if other.endswith(SQUASHFS_SUFFIXES):
        # People add to a file's name, as in `..._TAG_arm64.sqsh`, or swap its dots.
        return not re.sub(r"\W", "_", other_tag).startswith(re.sub(r"\W", "_", image.tag))
    return other_tag != image.tag


def spellings_of_import(address: str) -> list[str]:
    """What an image may be called that enroot has imported from this address, most likely first.

    It may have come from a local daemon, and a mirror puts its own folders before the name.
    """
    if _IMPORT_SCHEME.match(address) and not address.startswith(DOCKER_SCHEME):
        address = _IMPORT_SCHEME.sub("", address)
    image = ImageName(address)
    rest = image.without_login[image.without_login.index(image.repository, len(image.registry)) :]
    folders = image.repository.count("/")
    return [address, *(rest.split("/", skipped)[-1] for skipped in range(1, folders))]


def commit_in_tag(image: str) -> str | None:
    """The commit that ends an image's tag. Decimal digits alone might be a date, and are none."""
    name, _ = _flat_name(image)
    match = re.search(r"-([0-9a-f]{7}|[0-9a-f]{40})$", name)
    if match is None or match[1].isdecimal():
        return None
    return match[1]


def without_login(name: str) -> str:
    """An image, an address or a path as it may be shown and stored. The @ of a digest stays."""
    return _LOGIN_IN_ANY_TARGET.sub(r"\1", name)


def _tag_in_repository(text: str, repository: str) -> str | None:
    """The tag in an image's or a .sqsh file's name, if its repository ends with `repository`."""
    if text.endswith(SQUASHFS_SUFFIXES):
        name, _ = _flat_name(text)
        return f"_{name}".partition(f"_{repository}_")[2] or None
    image = ImageName(text)
    if image.repository.rpartition("/")[2] != repository:
        return None
    return image.tag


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
    """The repository and tag, joined by `_` as in a .sqsh file's name, and the digest or ""."""
    text = text.strip()
    if text.endswith(SQUASHFS_SUFFIXES):
        name, digest = _flat_name_of_file(text)
    else:
        name, digest = _flat_name_of_image(ImageName(text))
    return name.removeprefix("library_"), digest.lower()


def _flat_name_of_image(image: ImageName) -> tuple[str, str]:
    """With neither a tag nor a digest, the tag is `latest`."""
    name = image.repository
    if image.tag is not None:
        name += f":{image.tag}"
    elif image.digest is None:
        name += ":latest"
    return _SEPARATORS.sub("_", name), image.digest or ""


def _flat_name_of_file(path: str) -> tuple[str, str]:
    """A .sqsh file's name is flat already, and loses its folder, suffix, registry and digest."""
    file_name = path.rpartition("/")[2]
    name = _SEPARATORS.sub("_", file_name.rpartition(".")[0])
    digest = ""
    # The digest goes first, or in `my.image_sha256_...` the repository would pass for a registry.
    if match := _FLAT_DIGEST.search(name):
        digest = match[1].replace("_", ":")
        name = name[: match.start()]
    return _FLAT_REGISTRY.sub("", name), digest

"""`docker://REF` as a target: from the name to one platform's image manifest and its layers."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from vllm_patchkit.download.client import Client
from vllm_patchkit.model.builds import normal_arch
from vllm_patchkit.model.options import Progress
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.files import ONLY_VLLM, hash_bytes
from vllm_patchkit.runtime.images import ImageName
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.identity import Container, Fact, this_machine
from vllm_patchkit.targets.image.layers import Layer, LayerStack
from vllm_patchkit.targets.image.logins import DOCKER_HUB, normal_host
from vllm_patchkit.targets.image.registry_client import DIGEST, Blob, Registry
from vllm_patchkit.targets.image.site_packages import image_target

# What each part of a name may be. The login is a user alone, as enroot writes it: no password.
_USER = re.compile(r"[^/@#:]+")
_HOST = re.compile(r"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*|\[[0-9a-fA-F:]+\])(?::\d{1,5})?")
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"{_COMPONENT}(?:/{_COMPONENT})*")
_TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)

_DEEPEST_INDEX = 4


@dataclass(frozen=True)
class ImageReference:
    """A valid name of an image in a registry, with Docker's defaults filled in.

    `name` is the user's spelling, less the scheme and the login. A digest wins over the tag.
    """

    name: str
    host: str
    repository: str
    tag: str
    digest: str | None


@contextmanager
def open_image(
    name: str,
    arch: str | None,
    progress: Progress,
    packages: Collection[str] = (),
    projects: Collection[str] = (),
    servers: Sequence[str] = ONLY_VLLM,
) -> Iterator[Target]:
    """Opens an image in a registry.

    With no `arch`, it takes the image's only Linux platform, or else this machine's. Layers are
    read until vLLM is found, and the other top-level `packages` and distributions (`projects`).
    """
    reference = parse_reference(name)
    with ExitStack() as cleanup:
        client = cleanup.enter_context(Client(progress))
        registry = Registry(client, reference.host, reference.repository)
        container, blobs = _read_image(registry, reference, arch)
        root = LayerStack([Layer(registry, blob, cleanup) for blob in blobs])
        target = image_target(root, container, reference.name, servers)
        target.expect(packages, projects)
        image = Fact(reference.name, "the target's name")
        # The container and the servers decide the site-packages, and the packages what it lists.
        contents = [blobs, container, list(servers), sorted({*packages, *projects})]
        yield replace(target, image=image, fingerprint=hash_bytes(ascii(contents).encode()))


def parse_reference(text: str) -> ImageReference:
    """Validates an image's name, in Docker's spelling or enroot's, and fills in the defaults."""
    image = ImageName(text)
    host = normal_host(image.registry)
    parts = (
        (_USER, image.login),
        (_HOST, host),
        (_REPOSITORY, image.repository),
        (_TAG, image.tag),
        (DIGEST, image.digest),
    )
    for pattern, part in parts:
        if part is not None and not pattern.fullmatch(part):
            message = f"docker://{image.without_login} is not an image reference"
            remedy = (
                "write docker://[registry/]image[:tag][@sha256:...], with the image in lower case; "
                "a password belongs in `docker login`"
            )
            raise UsageError(Problem(message, remedy))

    repository = image.repository
    if host == DOCKER_HUB and "/" not in repository:
        repository = f"library/{repository}"
    return ImageReference(
        image.without_login, host, repository, image.tag or "latest", image.digest
    )


def _read_image(
    registry: Registry, reference: ImageReference, arch: str | None
) -> tuple[Container, list[Blob]]:
    """The image's configuration and its layers, the top one first."""
    try:
        manifest = _platform_manifest(registry, reference, arch)
        config = json.loads(registry.config(_blob(manifest["config"]).digest))
        container = _container(config)
        layers = [_blob(layer) for layer in reversed(manifest["layers"])]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        # The JSON is used without checks, so any wrong shape in it ends up here.
        message = "has no valid OCI or Docker (schema 2) image manifest and configuration"
        remedy = "check that the name is a container image's; push an old image again"
        raise SystemFailureError(Problem(message, remedy, file=reference.name)) from None
    if arch and arch != container.machine.value:
        raise _no_platform(reference, arch, [container.machine.value])
    return container, layers


def _platform_manifest(registry: Registry, reference: ImageReference, arch: str | None) -> Any:
    """One platform's image manifest. A name may lead to an index, or an index of indexes."""
    digest = reference.digest
    for _ in range(_DEEPEST_INDEX):
        if digest:
            document = json.loads(registry.manifest_by_digest(digest))
        else:
            document = json.loads(registry.manifest_by_tag(reference.tag))
        if "manifests" not in document:
            return document
        digest = _choose_platform(document["manifests"], reference, arch)
    raise ValueError("indexes are nested too deeply")


def _choose_platform(entries: Any, reference: ImageReference, arch: str | None) -> str:
    """The digest of an index's entry for `arch`, for its only platform, or for this machine."""
    if len(entries) == 1 and not entries[0].get("platform"):
        return _blob(entries[0]).digest

    digests: dict[str, str] = {}
    for entry in entries:
        if _is_linux_image(entry):
            digests.setdefault(normal_arch(entry["platform"]["architecture"]), _blob(entry).digest)

    if arch:
        wanted = arch
    elif len(digests) == 1:
        [wanted] = digests
    else:
        wanted = this_machine().value
    if wanted not in digests:
        raise _no_platform(reference, wanted, sorted(digests))
    return digests[wanted]


def _is_linux_image(entry: Any) -> bool:
    """Whether an index's entry is an image for Linux, and not an attestation of one."""
    annotations = entry.get("annotations") or {}
    platform = entry.get("platform") or {}
    is_attestation = "vnd.docker.reference.type" in annotations
    return platform.get("os") == "linux" and not is_attestation


def _blob(descriptor: Any) -> Blob:
    """The digest and size by which a manifest or an index points to something."""
    # A digest becomes part of an address and of a file's name.
    if not DIGEST.fullmatch(descriptor["digest"]):
        raise ValueError("not a digest")
    return Blob(descriptor["digest"], int(descriptor["size"]))


def _container(config: Any) -> Container:
    """What an image's configuration says of it."""
    settings = config.get("config") or {}
    variables = {}
    for assignment in settings.get("Env") or []:
        name, _, value = assignment.partition("=")
        variables[name] = value
    labels = {key: str(value) for key, value in (settings.get("Labels") or {}).items()}
    machine = Fact(normal_arch(config["architecture"]), "the image's platform")
    user, _, _group = (settings.get("User") or "").partition(":")
    steps = tuple(str(step.get("created_by", "")) for step in config.get("history") or [])
    return Container(machine, variables, labels, user, steps)


def _no_platform(reference: ImageReference, wanted: str, offered: list[str]) -> UsageError:
    message = f"has no Linux image for {wanted}; it has: {', '.join(offered) or 'none'}"
    remedy = "give one of those with --arch, or name another tag"
    return UsageError(Problem(message, remedy, file=reference.name))

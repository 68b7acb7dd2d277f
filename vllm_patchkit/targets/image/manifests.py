"""From a reference to one platform's configuration and layers."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from vllm_patchkit.model.builds import normal_arch
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.targets.identity import Container, Finding, this_machine
from vllm_patchkit.targets.image.digests import Blob
from vllm_patchkit.targets.image.reference import DIGEST, Reference
from vllm_patchkit.targets.image.registry import Registry

_DEEPEST_INDEX = 4


@dataclass(frozen=True)
class Image:
    container: Container
    layers: list[Blob]  # the top one first


def describe(registry: Registry, reference: Reference, arch: str | None) -> Image:
    try:
        manifest = _platform_manifest(registry, reference, arch)
        config = json.loads(registry.config(_blob(manifest["config"]).digest))
        image = Image(_container(config), [_blob(layer) for layer in reversed(manifest["layers"])])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        message = "has no valid OCI or Docker (schema 2) image manifest and configuration"
        remedy = "check that the name is a container image's; push an old image again"
        raise SystemFailureError(Problem(message, remedy, file=reference.name)) from None
    if arch and arch != image.container.machine.value:
        raise _no_platform(reference, arch, [image.container.machine.value])
    return image


def _platform_manifest(registry: Registry, reference: Reference, arch: str | None) -> Any:
    digest = reference.digest
    for _ in range(_DEEPEST_INDEX):
        found = json.loads(registry.manifest(digest) if digest else registry.tagged(reference.tag))
        if "manifests" not in found:
            return found
        digest = _choose(found["manifests"], reference, arch)
    raise ValueError("indexes are nested too deeply")


def _choose(entries: Any, reference: Reference, arch: str | None) -> str:
    if len(entries) == 1 and not entries[0].get("platform"):
        return _blob(entries[0]).digest
    platforms: dict[str, str] = {}
    for entry in filter(_is_linux_image, entries):
        platforms.setdefault(normal_arch(entry["platform"]["architecture"]), _blob(entry).digest)
    wanted = arch or (next(iter(platforms)) if len(platforms) == 1 else this_machine().value)
    if wanted not in platforms:
        raise _no_platform(reference, wanted, sorted(platforms))
    return platforms[wanted]


def _is_linux_image(entry: Any) -> bool:
    is_attestation = "vnd.docker.reference.type" in (entry.get("annotations") or {})
    return (entry.get("platform") or {}).get("os") == "linux" and not is_attestation


def _blob(descriptor: Any) -> Blob:
    # A digest becomes part of an address and of a file's name.
    if not re.fullmatch(DIGEST, descriptor["digest"]):
        raise ValueError("not a digest")
    return Blob(descriptor["digest"], int(descriptor["size"]))


def _container(config: Any) -> Container:
    settings = config.get("config") or {}
    variables = dict(entry.partition("=")[::2] for entry in settings.get("Env") or ())
    labels = {key: str(value) for key, value in (settings.get("Labels") or {}).items()}
    machine = Finding(normal_arch(config["architecture"]), "the image's platform")
    return Container(machine, variables, labels)


def _no_platform(reference: Reference, wanted: str, offered: list[str]) -> UsageError:
    message = f"has no Linux image for {wanted}; it has: {', '.join(offered) or 'none'}"
    remedy = "give one of those with --arch, or name another tag"
    return UsageError(Problem(message, remedy, file=reference.name))

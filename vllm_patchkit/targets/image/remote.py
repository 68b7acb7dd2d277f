"""`docker://REF` as a target."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from vllm_patchkit.download.client import Client
from vllm_patchkit.model.options import Progress
from vllm_patchkit.targets.base import Target, python_of
from vllm_patchkit.targets.identity import Finding
from vllm_patchkit.targets.image.layer import Layer
from vllm_patchkit.targets.image.manifests import describe
from vllm_patchkit.targets.image.reference import parse_reference
from vllm_patchkit.targets.image.registry import Registry
from vllm_patchkit.targets.image.site_packages import find_site_packages
from vllm_patchkit.targets.image.stack import Stack
from vllm_patchkit.targets.image.tree import ImageTree


@contextmanager
def open_image(reference: str, arch: str | None, progress: Progress) -> Iterator[Target]:
    """With no `arch`: the image's only Linux platform, else this machine's."""
    parsed = parse_reference(reference)
    with ExitStack() as cleanup:
        registry = Registry(cleanup.enter_context(Client(progress)), parsed)
        image = describe(registry, parsed, arch)
        root = Stack([Layer(registry, blob, cleanup) for blob in image.layers])
        site = find_site_packages(root, image.container.variables, parsed.name)
        name = Finding(parsed.name, "the target's name")
        yield Target(ImageTree(root, site), image.container, name, python=python_of(site))

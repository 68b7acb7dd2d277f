"""What enroot says of the image that a container was made from, and checks a name against it."""

from __future__ import annotations

import re

from vllm_patchkit.runtime.errors import NoManifestError, Problem
from vllm_patchkit.runtime.images import are_other_images, without_login

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PROVENANCE = "enroot-provenance"
_ENROOT_RC = "/etc/rc"


def enroot_labels(rc: str) -> dict[str, str]:
    """The image's labels and provenance, which enroot writes into /etc/rc as comments."""
    return dict(re.findall(r"(?m)^#[ \t]*([\w.-]+)[:= \t]+(\S+)", rc))


def own_labels() -> dict[str, str]:
    """The labels of the container that this process runs in. It has some only under enroot."""
    try:
        with open(_ENROOT_RC, errors="replace") as stream:
            return enroot_labels(stream.read())
    except OSError:
        return {}


def check_provenance(image: str, labels: Mapping[str, str]) -> None:
    """Refuses the name of an image if enroot has certainly imported another."""
    imported = without_login(labels.get(PROVENANCE, ""))
    if imported and are_other_images(image, imported):
        message = f"the image is given as {without_login(image)}, but enroot imported {imported}"
        remedy = (
            "correct --image or the recipe's alias; for one image with two tags, use --manifest"
        )
        raise NoManifestError(Problem(message, remedy))

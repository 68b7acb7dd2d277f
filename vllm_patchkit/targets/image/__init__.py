"""Container images as targets: in a registry, or squashed by enroot."""

from vllm_patchkit.targets.image.remote import open_image
from vllm_patchkit.targets.image.squashfs import open_squashfs

__all__ = ["open_image", "open_squashfs"]

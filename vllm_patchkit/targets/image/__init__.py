"""Container images as targets.

There are two kinds: `registry_image` opens `docker://REF`, and `sqsh` opens an enroot `.sqsh` file.
Each presents the image as a root file system (`rootfs`), in which `site_packages` finds vLLM, and
`tree` reads its files.

An image in a registry is fetched by `registry_client`, with the stored `logins`, and put together
by `layers`. Each layer is read by `unpacking` into a `layer_index`, which the cache keeps between
runs.
"""

from vllm_patchkit.targets.image.registry_image import open_image
from vllm_patchkit.targets.image.sqsh import open_squashfs

__all__ = ["open_image", "open_squashfs"]

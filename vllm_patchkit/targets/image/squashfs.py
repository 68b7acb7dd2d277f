"""An enroot `.sqsh` file as a target."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile

from vllm_patchkit.targets.base import Target, python_of
from vllm_patchkit.targets.identity import Container, enroot_labels, this_machine
from vllm_patchkit.targets.image.rootfs import text_at
from vllm_patchkit.targets.image.site_packages import find_site_packages
from vllm_patchkit.targets.image.tree import ImageTree
from vllm_patchkit.targets.image.unsquashfs import Squashed


@contextmanager
def open_squashfs(path: str) -> Iterator[Target]:
    with TemporaryFile() as spool:
        root = Squashed(path, spool)
        variables = _variables(text_at(root, "etc/environment"))
        container = Container(this_machine(), variables, enroot_labels(text_at(root, "etc/rc")))
        site = find_site_packages(root, variables, path)
        yield Target(ImageTree(root, site), container, python=python_of(site))


def _variables(environment: str) -> dict[str, str]:
    lines = re.findall(r"""(?m)^(?:export +)?(\w+)=(["']?)(.*)\2[ \t]*$""", environment)
    return {name: value for name, _, value in lines}

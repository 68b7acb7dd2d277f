"""Opens a TARGET, whatever its kind."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.options import Options
from vllm_patchkit.targets.base import Target
from vllm_patchkit.trees.directory import Directory
from vllm_patchkit.trees.locate import locate
from vllm_patchkit.trees.wheel import Wheel


@contextmanager
def open_target(name: str, options: Options) -> Iterator[Target]:
    if os.path.isdir(name):
        yield Target(Directory(locate(name)))
    elif not os.path.isfile(name):
        raise SystemFailureError(Problem("does not exist", "correct the path", file=name))
    elif name.endswith(".whl"):
        with open(name, "rb") as stream:
            yield Target(Wheel(stream, name), holds_other_packages=False)
    else:
        raise UsageError(Problem("is not a target", "give a folder or a .whl", file=name))

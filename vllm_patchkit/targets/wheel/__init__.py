"""Published wheels as targets: releases on the user's index, and the wheels of commits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.download.client import Client
from vllm_patchkit.model.options import Progress
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.wheel.commits import commit_wheel
from vllm_patchkit.targets.wheel.releases import release_wheel
from vllm_patchkit.targets.wheel.remote_wheel import open_wheel
from vllm_patchkit.targets.wheel.settings import index_settings

__all__ = ["open_commit", "open_release"]


@contextmanager
def open_release(version: str, arch: str | None, progress: Progress) -> Iterator[Target]:
    settings = index_settings()
    with Client(certificates=settings.certificates) as client:
        link = release_wheel(version, arch, settings.sources, client)
        with open_wheel(link, client, progress) as wheel:
            yield Target(wheel, holds_other_packages=False)


@contextmanager
def open_commit(commit: str, arch: str | None, progress: Progress) -> Iterator[Target]:
    with Client() as client:
        link = commit_wheel(commit, arch, client)
        with open_wheel(link, client, progress) as wheel:
            yield Target(wheel, holds_other_packages=False)

"""Published wheels as targets: releases on the user's index, and the wheels of commits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.download.client import Client
from vllm_patchkit.model.options import Progress
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.wheel.choice import LATEST, commit_wheel, release_wheel, releases_in
from vllm_patchkit.targets.wheel.remote_wheel import open_wheel
from vllm_patchkit.targets.wheel.settings import index_settings


@contextmanager
def open_release(
    version: str, arch: str | None, progress: Progress, project: str = "vllm"
) -> Iterator[Target]:
    """Opens `pypi:VERSION`: a release's wheel, found by the user's pip and uv settings.

    `project` is spelt as an index spells it, such as "flashinfer-python".
    """
    if ".." in version:
        remedy = "name one release; only `verify` takes a range"
        raise UsageError(Problem("is a range of releases", remedy, file=f"pypi:{version}"))
    if version == LATEST:
        [version] = releases(LATEST, project)
    settings = index_settings()
    with Client(certificates=settings.certificates) as client:
        link = release_wheel(project, version, arch, settings.sources, client)
        with open_wheel(link, client, progress) as wheel:
            yield wheel.as_target()


def releases(text: str, project: str = "vllm") -> list[str]:
    """The versions that `pypi:latest`, `pypi:A..B` or `pypi:A..` stands for, the oldest first."""
    settings = index_settings()
    with Client(certificates=settings.certificates) as client:
        return releases_in(project, text, settings.sources, client)


@contextmanager
def open_commit(commit: str, arch: str | None, progress: Progress) -> Iterator[Target]:
    """Opens `commit:<40 hex>`: the wheel that vLLM's CI built for that commit."""
    with Client() as client:
        link = commit_wheel(commit, arch, client)
        with open_wheel(link, client, progress) as wheel:
            yield wheel.as_target()

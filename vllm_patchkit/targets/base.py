"""What every kind of target gives its caller when it is opened."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.identity import Container, Fact, Install, this_machine

if TYPE_CHECKING:
    from vllm_patchkit.targets.git.tree import GitRevision

GIT_PREFIX = "git:"


def _unknown_python() -> str | None:
    return None


def _shows_all(packages: Collection[str], projects: Collection[str]) -> None:
    pass


def _reads_one_by_one(paths: Collection[str]) -> None:
    pass


@dataclass(frozen=True)
class Target:
    """An opened vLLM, which need not be installed on this machine."""

    # The files of its site-packages.
    tree: Tree
    # An image's architecture, variables and labels. Other kinds get this machine's architecture.
    container: Container = field(default_factory=lambda: Container(this_machine()))
    # The name by which the user asked for it, if it is an image in a registry.
    image: Fact | None = None
    # False for a wheel, which says nothing about the packages beside vLLM.
    holds_other_packages: bool = True
    # The version of the Python that it is installed for, such as "3.12", where that is known.
    python: str | None = None
    # Set for a folder, whose Python may take other packages from other folders.
    install: Install | None = None
    # Set for sources in a clone, which lack a version and all else that only a build makes.
    revision: GitRevision | None = None
    # A hash that stands for all the files of `tree`, if they cannot change while it is open.
    fingerprint: str | None = None
    # Gives the version of the `python3`, or else `python`, that a setup script would find on an
    # image's PATH: "" if there is certainly none, and None if that cannot be told. It may read
    # layers, so call it only while the target is open.
    hook_python: Callable[[], str | None] = _unknown_python
    # Has `tree` show these further packages and distributions, for which an image may read layers.
    expect: Callable[[Collection[str], Collection[str]], None] = _shows_all
    # Says that these files may be read, so that a wheel on a server can fetch many at once.
    expect_reads: Callable[[Collection[str]], None] = _reads_one_by_one


def shown_name(name: str) -> str:
    """A TARGET as it may be shown and stored: without a login. `git:PATH@` only looks like one."""
    if name.startswith(GIT_PREFIX) and "://" not in name:
        return name
    return without_login(name)


def python_of(site_packages: str) -> str | None:
    """The Python version in the path of a site-packages, such as "3.12"; None if it has none."""
    match = re.search(r"/python(3\.\d+)/[a-z]+-packages/?$", site_packages)
    if match is None:
        return None
    return match[1]

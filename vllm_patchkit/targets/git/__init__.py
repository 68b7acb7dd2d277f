"""A revision of a local clone of vLLM as a target, read without a checkout.

names.py    takes `git:PATH@REV` apart
program.py  starts git
clone.py    runs it in a way that cannot write to the clone or run its programs
tree.py     the files of one revision
log.py      the commits between two revisions
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.git.clone import open_clone
from vllm_patchkit.targets.git.names import one_revision
from vllm_patchkit.targets.git.tree import GitRevision


@contextmanager
def open_revision(name: str) -> Iterator[Target]:
    """Opens `git:PATH@REV`."""
    path, revision = one_revision(name)
    with open_clone(path) as clone:
        yield target_of(GitRevision(clone, clone.resolve(revision)))


def target_of(revision: GitRevision) -> Target:
    """The revision as a target, for as long as its clone is open."""
    return Target(revision, holds_other_packages=False, revision=revision)

"""Which Dynamo srtctl installs in each container, after the setup script."""

from __future__ import annotations

from collections.abc import Iterable

from packaging.version import InvalidVersion, Version

from vllm_patchkit.model.steps import DynamoInstall
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.srtctl.documents import Document, lookup, mapping_at

_FROM_SOURCE = Problem(
    "is about Dynamo, which srtctl builds from source after the setup script and installs over it",
    "make the change in that source, or give the recipe a released version of Dynamo",
)
_NO_VERSION = Problem(
    "is about Dynamo, but the recipe names no exact version, and srtctl's default depends on its "
    "branch",
    "name the version in the recipe's `dynamo`, or set `install: false` to keep the image's",
)
_SEVERAL = Problem(
    "is about Dynamo, but the recipe's jobs do not all install the same one",
    "submit them one by one, with -f FILE or -f FILE:OVERRIDE",
)


def dynamo_of(jobs: Iterable[Document]) -> DynamoInstall | None:
    """What these jobs install, which share one setup script; None if they keep the image's."""
    installs = set(map(_install_of, jobs))
    if len(installs) > 1:
        return DynamoInstall(refusal=_SEVERAL)
    return next(iter(installs), None)


def _install_of(job: Document) -> DynamoInstall | None:
    dynamo = mapping_at(job, "dynamo")
    source = mapping_at(dynamo, "source")  # where srtctl 2 has the same choices
    if dynamo.get("install") is False or lookup(job, "frontend", "type") not in (
        None,
        "dynamo",
    ):
        return None
    if dynamo.get("hash") or dynamo.get("top_of_tree") or source.keys() - {"pypi", "wheel"}:
        return DynamoInstall(refusal=_FROM_SOURCE)
    named = (
        source.get("wheel") or source.get("pypi") or dynamo.get("wheel") or dynamo.get("version")
    )
    try:
        return DynamoInstall(str(Version(str(named))))
    except InvalidVersion:
        return DynamoInstall(refusal=_NO_VERSION)

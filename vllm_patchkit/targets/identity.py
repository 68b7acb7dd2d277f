"""Reads which vLLM a target is: version, commit, image and architecture."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_patchkit.model.builds import (
    ARCHITECTURES,
    Identity,
    normal_arch,
    normal_commit,
    same_commit,
)
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import version_file
from vllm_patchkit.runtime.images import commit_in_tag, spellings_of_import, without_login
from vllm_patchkit.runtime.provenance import PROVENANCE, own_labels
from vllm_patchkit.runtime.pythons import Python
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Tree

MACHINE = "this machine"
RECIPE_GPU = "the recipe's gpu_type"

# The variables and labels in which a container names its build, the most trusted first.
_COMMIT_KEYS = ("VLLM_BUILD_COMMIT", "ai.vllm.build.commit")
_IMAGE_KEYS = (PROVENANCE, "VLLM_IMAGE_TAG", "ai.vllm.image.tag")
# What vLLM's image calls itself when it was built without a tag.
_UNSET_IMAGE_TAG = "local/vllm-openai:dev"
_WHEEL_TAG = re.compile(rf"(?m)^Tag:.*_({'|'.join(ARCHITECTURES)}|arm64|amd64)\s*$")


class Fact(NamedTuple):
    """One part of an identity, and where it was read."""

    value: str
    source: str


class Install(NamedTuple):
    """A site-packages on this machine, and the Pythons that may load it, the most likely first."""

    root: str
    pythons: Sequence[Python]


@dataclass(frozen=True)
class Container:
    """What a container says of itself: its architecture, environment variables and labels."""

    machine: Fact
    variables: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    user: str = ""  # the name or number that an image runs as, if it says
    build_steps: tuple[str, ...] = ()  # the commands that made an image's layers, if it says


def this_machine() -> Fact:
    """The architecture of the machine that this process runs on."""
    return Fact(normal_arch(os.uname().machine), MACHINE)


def this_container() -> Container:
    """The container that this process runs in. It has labels only under enroot."""
    return Container(this_machine(), os.environ, own_labels())


def given_arch(arch: str | None) -> Fact | None:
    """The value of --arch in its normal spelling. An unknown architecture is a UsageError."""
    if arch is None:
        return None
    if normal_arch(arch) not in ARCHITECTURES:
        remedy = f"give one of {', '.join(ARCHITECTURES)}"
        raise UsageError(Problem(f"--arch {arch!r} is not an architecture", remedy))
    return Fact(normal_arch(arch), "--arch")


def identify(
    tree: Tree,
    container: Container,
    image: Fact | None = None,
    arch: str | None = None,
    package: str = "vllm",
) -> Identity:
    """The identity of the vLLM in `tree`, or of another server's `package`.

    `image` and `arch` are what the user gave, and win over all that is read.
    """
    version_text = Fact(_read_text(tree, version_file(package)), version_file(package))
    version = _assigned_string(version_text, "__version__")
    dist_info = _dist_info(tree, version, package)
    commit = (
        _commit_id(version_text) or _commit_in_version(version) or _commit_in_version(dist_info)
    )
    machine = given_arch(arch) or _wheel_arch(tree, dist_info) or container.machine
    hints = []
    if image is None:
        hints = _image_hints(container, commit)
    if hints:
        image = hints[0]

    facts = {
        "version": version or dist_info,
        "commit": commit,
        "image": image,
        "arch": machine,
    }
    values = {part: fact.value for part, fact in facts.items() if fact}
    sources = {part: fact.source for part, fact in facts.items() if fact}
    return Identity(
        version=values.get("version"),
        commit=values.get("commit"),
        image=values.get("image"),
        arch=machine.value,
        image_is_hint=bool(hints),
        sources=sources,
        hints=tuple(hints),
        package=package,
    )


def _read_text(tree: Tree, path: str) -> str:
    """A file's text, or "" if it is absent."""
    file = tree.read(path)
    if file is None:
        return ""
    return file.data.decode("utf-8-sig", "replace")


def _assigned_string(version_text: Fact, name: str) -> Fact | None:
    """The string that the version file assigns to `name`, also as in `name = other = "1.0"`."""
    assignment = rf"""(?m)^(?:\w+ *= *)?{name} *(?::[^=\n]+)?=(?: *\w+ *=)? *["']([^"'\n]+)["']"""
    match = re.search(assignment, version_text.value)
    if match is None:
        return None
    return Fact(match[1], version_text.source)


def _dist_info(tree: Tree, version: Fact | None, package: str) -> Fact | None:
    """The version in the name of the package's dist-info, with that folder as its source.

    Of several such folders, only one that agrees with `version` counts.
    """
    # Some projects add a suffix to their package's name, as flashinfer_python does.
    folders = dist_infos(tree, package) or dist_infos(tree, f"{package}_python")
    for folder, number in folders.items():
        if len(folders) == 1 or (version and number == version.value):
            return Fact(number, folder)
    return None


def _commit_id(version_text: Fact) -> Fact | None:
    """The commit that the version file gives as `__commit_id__`."""
    assigned = _assigned_string(version_text, "__commit_id__")
    if assigned and (commit := normal_commit(assigned.value)):
        return Fact(commit, assigned.source)
    return None


def _commit_in_version(version: Fact | None) -> Fact | None:
    """The commit in a version such as `0.1.dev1+gb6bbf29dd.d20260727`."""
    if version is None:
        return None
    _, _, local_version = version.value.partition("+")
    for part in local_version.split("."):
        if part.startswith("g") and (commit := normal_commit(part)):
            return Fact(commit, f"the version in {version.source}")
    return None


def _wheel_arch(tree: Tree, dist_info: Fact | None) -> Fact | None:
    """The architecture in the tag of the wheel that vLLM was installed from."""
    if dist_info is None:
        return None
    path = f"{dist_info.source}/WHEEL"
    tag = _WHEEL_TAG.search(_read_text(tree, path))
    if tag is None:
        return None
    return Fact(normal_arch(tag[1]), path)


def _image_hints(container: Container, commit: Fact | None) -> list[Fact]:
    """The names that the container gives its image; none if another vLLM was installed into it."""
    settings = {**container.labels, **container.variables}
    for key in _COMMIT_KEYS:
        if _commits_differ(normal_commit(settings.get(key, "")), commit):
            return []

    hints = []
    for key in _IMAGE_KEYS:
        image = settings.get(key, "").strip()
        if image in ("", _UNSET_IMAGE_TAG) or _commits_differ(commit_in_tag(image), commit):
            continue
        for name in spellings_of_import(without_login(image)):
            hints.append(Fact(name, f"the container's {key}"))

    # Manifests name tags, so an image's digest or id (`sha256:...` alone) is the last resort.
    return sorted(hints, key=lambda hint: "sha256:" in hint.value)


def _commits_differ(claimed: str | None, installed: Fact | None) -> bool:
    """Whether both commits are known, and are not the same."""
    if claimed is None or installed is None:
        return False
    return not same_commit(claimed, installed.value)

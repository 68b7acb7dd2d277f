"""Reads which vLLM a target is: version, commit, image and architecture."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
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
from vllm_patchkit.runtime.images import commit_in_tag, without_login
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Tree

VERSION_FILE = "vllm/_version.py"
MACHINE = "this machine"
_UNSET_IMAGE_TAG = "local/vllm-openai:dev"
_ENROOT_RC = "/etc/rc"
_COMMIT_KEYS = ("VLLM_BUILD_COMMIT", "ai.vllm.build.commit")
_IMAGE_KEYS = ("enroot-provenance", "VLLM_IMAGE_TAG", "ai.vllm.image.tag")


class Finding(NamedTuple):
    value: str
    source: str


@dataclass(frozen=True)
class Container:
    """What a container says of itself."""

    machine: Finding
    variables: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


def this_machine() -> Finding:
    return Finding(normal_arch(os.uname().machine), MACHINE)


def this_container() -> Container:
    try:
        with open(_ENROOT_RC, errors="replace") as stream:
            labels = enroot_labels(stream.read())
    except OSError:
        labels = {}
    return Container(this_machine(), os.environ, labels)


def enroot_labels(rc: str) -> dict[str, str]:
    """The image's labels and provenance, which enroot writes into /etc/rc as comments."""
    return dict(re.findall(r"(?m)^#[ \t]*([\w.-]+)[:= \t]+(\S+)", rc))


def identify(
    tree: Tree, container: Container, image: Finding | None = None, arch: str | None = None
) -> Identity:
    """`image` and `arch` are the user's own words, which win over all that is read."""
    source = _text(tree, VERSION_FILE)
    version = _assigned(source, "__version__")
    dist_info = _dist_info(tree, version)
    commit = next(_commits(source, version, dist_info), None)
    machine = given_arch(arch) or _wheel_arch(tree, dist_info) or container.machine
    found = {
        "version": version or dist_info,
        "commit": commit,
        "image": image or _image_hint(container, commit),
    }
    values = {key: finding.value if finding else None for key, finding in found.items()}
    sources = {key: f.source for key, f in {**found, "arch": machine}.items() if f}
    hinted = image is None and values["image"] is not None
    return Identity(
        values["version"], values["commit"], values["image"], machine.value, hinted, sources
    )


def _text(tree: Tree, path: str) -> str:
    file = tree.read(path)
    return file.data.decode("utf-8-sig", "replace") if file else ""


def _assigned(source: str, name: str) -> Finding | None:
    assignment = rf"""(?m)^(?:\w+ *= *)?{name} *(?::[^=\n]+)?=(?: *\w+ *=)? *["']([^"'\n]+)["']"""
    match = re.search(assignment, source)
    return Finding(match[1], VERSION_FILE) if match else None


def _dist_info(tree: Tree, version: Finding | None) -> Finding | None:
    """vLLM's dist-info; of several, the one that agrees with the source."""
    found = [Finding(number, folder) for folder, number in dist_infos(tree, "vllm").items()]
    if len(found) > 1:
        found = [each for each in found if version and each.value == version.value]
    return found[0] if found else None


def _commits(source: str, *versions: Finding | None) -> Iterator[Finding]:
    assigned = _assigned(source, "__commit_id__")
    if assigned and (commit := normal_commit(assigned.value)):
        yield Finding(commit, assigned.source)
    for version in filter(None, versions):
        for part in version.value.partition("+")[2].split("."):
            if part.startswith("g") and (commit := normal_commit(part)):
                yield Finding(commit, f"the version in {version.source}")


def given_arch(arch: str | None) -> Finding | None:
    if arch is None:
        return None
    if normal_arch(arch) not in ARCHITECTURES:
        remedy = f"give one of {', '.join(ARCHITECTURES)}"
        raise UsageError(Problem(f"--arch {arch!r} is not an architecture", remedy))
    return Finding(normal_arch(arch), "--arch")


def _wheel_arch(tree: Tree, dist_info: Finding | None) -> Finding | None:
    if dist_info is None:
        return None
    path = f"{dist_info.source}/WHEEL"
    tag = re.search(rf"(?m)^Tag:.*_({'|'.join(ARCHITECTURES)}|arm64|amd64)\s*$", _text(tree, path))
    return Finding(normal_arch(tag[1]), path) if tag else None


def _image_hint(container: Container, commit: Finding | None) -> Finding | None:
    """The image that the container names, unless another vLLM has been installed into it."""
    said = {**container.labels, **container.variables}
    built = (normal_commit(said.get(key, "")) for key in _COMMIT_KEYS)
    if any(_contradicts(each, commit) for each in built):
        return None
    hints = [
        Finding(without_login(image), f"the container's {key}")
        for key in _IMAGE_KEYS
        if (image := said.get(key, "").strip()) not in ("", _UNSET_IMAGE_TAG)
        and not _contradicts(commit_in_tag(image), commit)
    ]
    # Manifests name tags, so a bare digest is the last resort.
    return min(hints, key=lambda hint: "sha256:" in hint.value, default=None)


def _contradicts(said: str | None, commit: Finding | None) -> bool:
    return bool(said and commit and not same_commit(said, commit.value))

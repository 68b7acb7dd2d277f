"""A patch's conditions: `fixed_when` and `needs`."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.edits import rewrite
from vllm_patchkit.model.builds import in_range
from vllm_patchkit.model.patches import Patch, Probe
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Tree


def fix_is_there(patch: Patch, tree: Tree) -> bool:
    return bool(patch.fixed_when) and all_probes_match(patch, tree)


def all_probes_match(patch: Patch, tree: Tree) -> bool:
    return all(_matches(probe, tree) for probe in patch.fixed_when)


def describe_fix(patch: Patch) -> str:
    first, *others = patch.fixed_when
    sign = " ".join((first.find or first.text or "").split())
    more = f", and {len(others)} more fixed_when entries match" if others else ""
    return f"{first.file} has `{sign}`{more}"


def _matches(probe: Probe, tree: Tree) -> bool:
    file = tree.read(probe.file)
    if file is None:
        return False
    if probe.find is not None:
        return rewrite.contains(file.data, probe.file, probe.find, probe.inside)
    return (probe.text or "").encode() in file.data.replace(b"\r\n", b"\n")


def unmet_needs(patch: Patch, tree: Tree, vllm_version: str | None) -> Iterator[Problem]:
    for need in patch.needs:
        from packaging.requirements import Requirement

        wanted = Requirement(need)
        versions = list(dist_infos(tree, wanted.name).values())
        if wanted.name.lower() == "vllm" and vllm_version:
            versions = [vllm_version]  # a checkout has no dist-info
        if not (versions and all(in_range(each, str(wanted.specifier)) for each in versions)):
            found = f"has {' and '.join(versions)}" if versions else "does not have it"
            remedy = "install that version first, or leave the patch out with --without"
            yield Problem(f"needs {need}, but the target {found}", remedy)

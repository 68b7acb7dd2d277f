"""Which installed packages a patch is about."""

from __future__ import annotations

from dataclasses import replace

from vllm_patchkit.edits.naming import named_files
from vllm_patchkit.model.patches import Edit, Patch, Removal


def packages_of(patch: Patch) -> set[str]:
    """The top-level folders that it edits or probes."""
    probed = {_package(probe.file) for probe in patch.fixed_when}
    return probed.union(*map(_edited, patch.edits))


def projects_of(patch: Patch) -> set[str]:
    """The distributions that it needs."""
    return set(map(_project, patch.needs))


def within_vllm(patch: Patch) -> Patch:
    """The part of it that vLLM's wheel alone can judge."""
    return replace(
        patch,
        edits=tuple(edit for edit in patch.edits if _edited(edit) <= {"vllm"}),
        fixed_when=tuple(probe for probe in patch.fixed_when if _package(probe.file) == "vllm"),
        needs=tuple(need for need in patch.needs if _project(need) == "vllm"),
    )


def _edited(edit: Edit) -> set[str]:
    return set(map(_package, edit.patterns if isinstance(edit, Removal) else named_files(edit)))


def _package(path: str) -> str:
    return path.partition("/")[0]


def _project(need: str) -> str:
    from packaging.requirements import Requirement

    return Requirement(need).name.lower()

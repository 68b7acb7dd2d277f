"""What cannot be judged on vLLM's sources, since only a build of them would show it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.planner.conditions import any_probe_fails, apart_from, packages_of, projects_of
from vllm_patchkit.planner.survival import UndecidedError
from vllm_patchkit.runtime.trees import Tree


@dataclass(frozen=True)
class Unbuilt:
    """What is known of a target that is a revision of a clone. Nobody has edited its files."""

    is_made_by_build: Callable[[str], bool]
    has_version: bool
    chosen_by_version: Collection[str]  # the patches whose form would depend on the version

    def require_decidable(self, patch: Patch, tree: Tree, *, ignore_fixed: bool) -> None:
        """Raises UndecidedError if a build could give the patch another state than its sources."""
        paths = [path for edit in patch.edits for path in (*edit.files, *edit.globs)]
        if not ignore_fixed and not self._is_surely_unfixed(patch, tree):
            paths += [probe.file for probe in patch.fixed_when]
        for path in paths:
            if self.is_made_by_build(path):
                raise UndecidedError(f"depends on {path}, which only a build has")
        if self.has_version:
            return
        if patch.id in self.chosen_by_version:
            raise UndecidedError("has a variant for certain versions, and a clone has no version")
        if "vllm" in projects_of(patch):
            raise UndecidedError("needs a certain version of vLLM, and a clone has no version")

    def may_gain_module(self, name: str | None) -> bool:
        """Whether a build may have the Python module of this dotted name."""
        if name is None:
            return False
        stem = name.replace(".", "/")
        return self.is_made_by_build(f"{stem}.py") or self.is_made_by_build(f"{stem}/__init__.py")

    def _is_surely_unfixed(self, patch: Patch, tree: Tree) -> bool:
        """Whether a probe of the sources fails, so that no probe of a built file can matter."""
        probes = apart_from(patch, packages_of(patch) - {"vllm"}, ()).fixed_when
        of_sources = tuple(probe for probe in probes if not self.is_made_by_build(probe.file))
        return any_probe_fails(replace(patch, fixed_when=of_sources), tree)

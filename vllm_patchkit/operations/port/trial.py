"""Tries one patch on the old build and on the new one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from vllm_patchkit.authoring.merge import Merge, merge
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.removal import Removal
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.operations.planning import Request, as_loaded
from vllm_patchkit.operations.port.revising import Reviser
from vllm_patchkit.planner import prebuilt
from vllm_patchkit.planner.plan import Plan, make_plan
from vllm_patchkit.planner.selection import for_build, with_required
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Layered, Tree


@dataclass(frozen=True)
class Build:
    """One of the two builds. `selected` has the ids that a manifest gives it today."""

    request: Request
    baseline: Baseline
    identity: Identity
    selected: Sequence[str] = ()

    def plan(self, forms: Sequence[Patch], *, link_check: bool = True) -> Plan:
        """The plan for these patches, which are in their forms for some build."""
        rules = self.request.rules(self.identity)
        rules = replace(rules, link_check=link_check and rules.link_check)
        tree, record, _ = as_loaded(self.request, self.baseline, forms, self.identity.package)
        plan = make_plan(tree, record, forms, rules, self.request.fetch)
        if not link_check:  # such a plan is a step on the way, and may lack the removals
            return plan
        return replace(plan, results=prebuilt.with_conflicts(forms, plan.results, tree))

    def tree_with(self, required: Sequence[Patch], patch: Patch) -> Tree:
        """The tree that a patch is applied to: the baseline, with the patches that it requires."""
        tree = self.tree_for([*required, patch])
        return Layered(tree, self.plan(required, link_check=False).files)

    def tree_for(self, patches: Sequence[Patch]) -> Tree:
        """The baseline, with the other packages that these patches are about."""
        tree, _, _ = as_loaded(self.request, self.baseline, patches, self.identity.package)
        return tree


class Trial:
    """One patch on the two builds. Each plan, and the merge, is made when it is first needed.

    A form is the patch as one build gets it. The patch's own form has the number 0, and those of
    its variants count from 1. `known` is its result on the new build, if a plan has that already.
    """

    def __init__(
        self, patch: Patch, catalog: Catalog, old: Build, new: Build, known: PatchResult | None
    ) -> None:
        self.patch = patch
        self._known = known
        self._old = old
        self._new = new
        self._required = with_required(catalog, patch.requires)
        self.old_form = patch.for_build(old.identity)
        self.new_form = patch.for_build(new.identity)
        self.old_number, _ = patch.variant_for(old.identity)
        self.new_number, _ = patch.variant_for(new.identity)
        self.removals = [edit for edit in self.old_form.edits if isinstance(edit, Removal)]

    @cached_property
    def reviser(self) -> Reviser:
        """What writes its variant. Raises UsageError if none could name the new build alone."""
        return Reviser(self.patch, self._old.identity, self._new.identity)

    @cached_property
    def old_tree(self) -> Tree:
        """The old build, with the patches that this one requires."""
        return self._old.tree_with(self._required_on(self._old), self.patch)

    @cached_property
    def new_tree(self) -> Tree:
        """The new build, with the patches that this one requires."""
        return self._new.tree_with(self._required_on(self._new), self.patch)

    @property
    def on_old(self) -> PatchResult:
        """The result of the old form on the old build, without its removals."""
        return self._old_plan.results[-1]

    @cached_property
    def on_new(self) -> PatchResult:
        """The result of the form that the new build gets today."""
        return self._known or self.plan_on_new(self.new_form).results[-1]

    @cached_property
    def patched_files(self) -> dict[str, File | None]:
        """The files that the patch itself changes on the old build, without its removals."""
        if self.on_old.state is not State.APPLIES:
            return {}
        files = self._old_plan.files
        return {path: file for path, file in files.items() if file != self.old_tree.read(path)}

    @cached_property
    def merged(self) -> Merge:
        """The merge of those files into the new build."""
        return merge(self.old_tree, self.patched_files, self.new_tree)

    def plan_on_new(self, form: Patch) -> Plan:
        """The plan for a form on the new build. The form's own result is the last."""
        return self._new.plan([*self._required_on(self._new), form])

    def upstream_changed(self, path: str) -> bool:
        """Whether the file differs between the two builds, or only one has it."""
        old, new = self._old.baseline.read(path), self._new.baseline.read(path)
        if old is None or new is None:
            return old is not new
        return old.data != new.data

    def upstream_deleted(self, path: str) -> bool:
        """Whether the old build has the file, and the new one lacks it."""
        return self.new_tree.read(path) is None and self.old_tree.read(path) is not None

    @cached_property
    def _old_plan(self) -> Plan:
        # A removal is not merged: its globs are carried as they are, whatever became of the files.
        edits = tuple(edit for edit in self.old_form.edits if not isinstance(edit, Removal))
        form = replace(self.old_form, edits=edits)
        return self._old.plan([*self._required_on(self._old), form], link_check=False)

    def _required_on(self, build: Build) -> tuple[Patch, ...]:
        return for_build(self._required, build.identity)

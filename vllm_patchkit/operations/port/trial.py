"""Tries one patch on the old build and on the new one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from vllm_patchkit.authoring.merge import Merge, merge
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.overlay import Overlay
from vllm_patchkit.edits.removal import Removal
from vllm_patchkit.model.options import DEFAULT_OPTIONS
from vllm_patchkit.model.patch_digest import edits_digest
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.operations.planning import Request, as_loaded, baseline_of
from vllm_patchkit.operations.port.revising import Reviser
from vllm_patchkit.planner.plan import Plan, Rules, make_plan, with_links_checked
from vllm_patchkit.planner.selection import for_build, select, with_required
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Layered, Tree


class Build:
    """One of the two builds."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.baseline = baseline_of(request)
        self.identity = request.identify(self.baseline)

    @cached_property
    def rules(self) -> Rules:
        return self.request.rules(self.identity)

    @cached_property
    def in_use(self) -> set[str]:
        """The ids of the patches that its manifest, with any profile, or the lock gives it."""
        catalog = self.request.catalog
        locked = [each for each in catalog.locks.values() if each.is_for(self.identity)]
        ids = {name for build in locked for entry in build.selections for name in entry.patches}
        with suppress(PatchkitError):  # A new build may have no manifest yet.
            if manifest := select(catalog, self.identity, DEFAULT_OPTIONS).manifest:
                ids.update(patch.id for patch in with_required(catalog, manifest.listed))
        return ids

    def plan(self, forms: Sequence[Patch], *, link_check: bool = True) -> Plan:
        """The plan for these patches, which are in their forms for some build."""
        rules = replace(self.rules, link_check=link_check and self.rules.link_check)
        loaded = as_loaded(self.request, self.baseline, forms, self.identity)
        rules = loaded.with_steps(rules)
        return make_plan(loaded.tree, loaded.record, forms, rules, self.request.fetch)

    def plan_for_fewer(self, plan: Plan, forms: Sequence[Patch]) -> Plan:
        """The plan for some of the patches of `plan`, from its results where they still hold."""
        ids = {form.id for form in forms}
        kept = tuple(result for result in plan.results if result.id in ids)
        others = [result for result in plan.results if result.id not in ids]
        if any(_may_bear_on(other, kept) for other in others):
            return self.plan(forms)
        # All that is lacking is the link check, which does not run beside a conflict.
        plan = replace(plan, results=kept)
        return with_links_checked(plan, self.tree_for(forms), forms, self.rules)

    def tree_with(self, required: Sequence[Patch], patch: Patch) -> Tree:
        """The tree that a patch is applied to: the baseline, with the patches that it requires."""
        tree = self.tree_for([*required, patch])
        return Layered(tree, self.plan(required, link_check=False).files)

    def tree_for(self, patches: Sequence[Patch]) -> Tree:
        """The baseline, with the other packages that these patches are about."""
        return as_loaded(self.request, self.baseline, patches, self.identity).tree


def _may_bear_on(patch: PatchResult, others: Sequence[PatchResult]) -> bool:
    """Whether the other results of a plan may depend on this patch being in it."""
    if not any(edit.state is State.CONFLICT for edit in patch.edits):
        return True  # it may have changed files
    # The search for an edit's result skips the code that the file's other edits add.
    present = (edit for other in others for edit in other.edits if edit.state is not State.APPLIES)
    return any(path in patch.files for edit in present for path in edit.files)


class Trial:
    """One patch on the two builds. Each plan, and the merge, is made when it is first needed.

    A form is the patch as one build gets it. The patch's own form has the number 0, and those of
    its variants count from 1. `known` is its result on the new build, if a plan has that already.
    `old_form` lacks the edits whose numbers, from 1, the user has `dropped`.
    """

    def __init__(
        self,
        patch: Patch,
        catalog: Catalog,
        old: Build,
        new: Build,
        known: PatchResult | None,
        dropped: Collection[int] = (),
    ) -> None:
        self.patch = patch
        self._known = known
        self.old = old
        self.new = new
        self._locks = catalog.locks
        self._required = with_required(catalog, patch.requires)
        self.dropped = dropped
        whole = patch.for_build(old.identity)
        kept = (edit for number, edit in enumerate(whole.edits, 1) if number not in dropped)
        self.old_form = replace(whole, edits=tuple(kept))
        self.new_form = patch.for_build(new.identity)
        self.old_number, _ = patch.variant_for(old.identity)
        self.new_number, _ = patch.variant_for(new.identity)
        self.removals = [edit for edit in self.old_form.edits if isinstance(edit, Removal)]

    @cached_property
    def reviser(self) -> Reviser:
        """What writes its variant. Raises UsageError if none could name the new build alone."""
        return Reviser(self.patch, self.old.identity, self.new.identity)

    @property
    def edits_digest(self) -> str:
        """The digest of all the edits that the old build gets."""
        return edits_digest(self.patch.for_build(self.old.identity))

    @property
    def has_own_variant(self) -> bool:
        """Whether the new build gets a variant that the old one does not."""
        return self.new_number not in (0, self.old_number)

    @cached_property
    def old_tree(self) -> Tree:
        """The old build, with the patches that this one requires."""
        return self.old.tree_with(self._required_on(self.old), self.patch)

    @cached_property
    def new_tree(self) -> Tree:
        """The new build, with the patches that this one requires."""
        return self.new.tree_with(self._required_on(self.new), self.patch)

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
        return self.new.plan([*self._required_on(self.new), form])

    def changes_on_new(self, form: Patch) -> dict[str, File | None]:
        """The files that a form changes on the new build. Of removed ones, only modules count."""
        changes = {}
        for path, file in self._edits_plan(self.new, form).files.items():
            if (file or path.endswith(".py")) and file != self.new_tree.read(path):
                changes[path] = file
        return changes

    def on_both(self, form: Patch) -> tuple[PatchResult, PatchResult]:
        """A form's results on the old build and on the new one, without the link check."""
        old, new = (self._edits_plan(build, form) for build in (self.old, self.new))
        return old.results[-1], new.results[-1]

    def may_undo_upstream(self, number: int) -> bool:
        """Whether the form with this number may put an older file over one of the new build."""
        overlays = [edit for edit in self.patch.forms[number].edits if isinstance(edit, Overlay)]
        unguarded = [edit.file for edit in overlays if not edit.base_sha256]
        if number == self.old_number:
            return any(map(self.upstream_changed, unguarded))
        if number > 0:  # This variant was written for the new build.
            return False
        # The patch's own form is for an unknown build. Only a lock shows that it suits this one.
        is_locked = any(each.is_for(self.new.identity) for each in self._locks.values())
        return bool(unguarded) and not is_locked

    def upstream_changed(self, path: str) -> bool:
        """Whether the file differs between the two builds, or only one has it."""
        old, new = self.old.baseline.read(path), self.new.baseline.read(path)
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
        return self._edits_plan(self.old, replace(self.old_form, edits=edits))

    def _edits_plan(self, build: Build, form: Patch) -> Plan:
        return build.plan([*self._required_on(build), form], link_check=False)

    def _required_on(self, build: Build) -> tuple[Patch, ...]:
        return for_build(self._required, build.identity)

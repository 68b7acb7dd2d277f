"""Carries one patch after another to the new build, in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vllm_patchkit.authoring.drafting import draft_edits, wrong_paths
from vllm_patchkit.authoring.merge import MergedChange
from vllm_patchkit.authoring.work_folder import Work
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.edits.overlay import Overlay
from vllm_patchkit.model.patch_digest import edits_digest
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.operations.port.results import CONFLICT, MERGED, UNCHANGED, UPSTREAM, PortedPatch
from vllm_patchkit.operations.port.revising import Revision
from vllm_patchkit.operations.port.trial import Build, Trial
from vllm_patchkit.planner import prebuilt
from vllm_patchkit.planner.conditions import unmet_needs
from vllm_patchkit.planner.selection import for_build, with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File

_FITS = (State.APPLIES, State.APPLIED)


class Carrier:
    """Carries patches, each after those that it requires.

    `catalog` has the revisions so far, and `results` each patch's outcome.
    """

    def __init__(self, catalog: Catalog, old: Build, new: Build, work: Work) -> None:
        self.catalog = catalog
        self.old = old
        self.new = new
        self.work = work
        self.revisions: dict[str, Revision] = {}
        self.results: dict[str, PortedPatch] = {}
        # By id, the digest of the edits that its variant or its files in `work` were merged from.
        self.edits_digests: dict[str, str] = dict(work.task.get("edits", {}))
        self._resolved: set[str] = set()  # the ids of those that a person has resolved

    def carry_all(self, patches: Sequence[Patch], fixed: Mapping[str, str]) -> None:
        """Carries the patches. `fixed` has the user's reasons why the new build can drop some."""
        fitting = self._fitting_together(patches)
        for patch in patches:
            if any(name in self.revisions or name not in fitting for name in patch.requires):
                fitting.pop(patch.id, None)
            trial = Trial(patch, self.catalog, self.old, self.new, fitting.get(patch.id))
            self._carry(trial, fixed.get(patch.id))
        carried = [name for name, result in self.results.items() if result.outcome != CONFLICT]
        forms = for_build(with_required(self.catalog, carried), self.new.identity)
        together: Sequence[PatchResult] = list(fitting.values())
        if self.revisions or carried != list(fitting):
            together = self.new.plan(forms).results
            self._check_clashes(together)
        self._check_prebuilt(forms, together)

    def _fitting_together(self, patches: Sequence[Patch]) -> dict[str, PatchResult]:
        """The results of the patches that fit the new build side by side, as they are.

        Most do, and a plan for each by itself would parse a file once for each of its patches.
        """
        forms = for_build(patches, self.new.identity)
        while True:
            results = self.new.plan(forms).results
            left_out = {each.id for each in results if each.problems or _is_in_doubt(each)}
            if not left_out:
                return {result.id: result for result in results}
            for form in forms:
                if left_out.intersection(form.requires):
                    left_out.add(form.id)
            forms = tuple(form for form in forms if form.id not in left_out)

    def _carry(self, trial: Trial, fixed: str | None) -> None:
        patch = trial.patch
        waits_for = [name for name in patch.requires if self.results[name].outcome == CONFLICT]
        if fixed:
            self.work.finish(patch.id)
            self.edits_digests.pop(patch.id, None)
            self._keep(trial.reviser.with_variant({"fixed": fixed}, {}))
            result = PortedPatch(patch.id, UPSTREAM, f"recorded as fixed: {fixed}")
        elif self._is_outdated(trial):
            result = self._outdated_conflict(trial)
        elif waits_for:
            message = f"requires {waits_for[0]}, which has a conflict"
            result = _plain_conflict(patch, message, "resolve that one")
        elif self.work.has_files_of(patch.id):
            result = self._as_resolved(trial)
        else:
            result = self._without_merging(trial) or self._by_merging(trial)
            if patch.id in self.revisions or self.work.has_files_of(patch.id):
                self.edits_digests[patch.id] = edits_digest(trial.old_form)
        self.results[patch.id] = result

    def _check_prebuilt(self, forms: Sequence[Patch], together: Sequence[PatchResult]) -> None:
        """Makes a conflict of each patch that a kernel of the new build would hide."""
        checked = prebuilt.with_conflicts(forms, together, self.new.tree_for(forms))
        for before, after in zip(together, checked, strict=True):
            if after.problems != before.problems:
                detail = "a prebuilt kernel may run in its place"
                self.results[after.id] = PortedPatch(
                    after.id, CONFLICT, detail, problems=after.problems
                )

    def _check_clashes(self, together: Sequence[PatchResult]) -> None:
        """Makes a conflict of each patch that fitted beside the others, and now fits only alone."""
        patches = [self.catalog.patches[result.id] for result in together]
        clashes = [result for result in together if result.problems]
        if not clashes:
            return
        on_old = self.old.plan(for_build(patches, self.old.identity)).results
        never_fitted = {result.id for result in on_old if result.problems}
        clashes = [clash for clash in clashes if clash.id not in never_fitted]
        detail = "it fits alone, but not beside the other patches"
        for clash in clashes:
            self.results[clash.id] = PortedPatch(
                clash.id, CONFLICT, detail, problems=clash.problems
            )
            if clash.id not in self._resolved:  # A person's work is kept.
                self.revisions.pop(clash.id, None)

    def _is_outdated(self, trial: Trial) -> bool:
        """Whether an earlier run of this port has merged the patch, and its edits have changed."""
        name = trial.patch.id
        if name not in self.edits_digests:
            return False
        is_merged = self.work.has_files_of(name) or trial.new_number not in (0, trial.old_number)
        return is_merged and self.edits_digests[name] != edits_digest(trial.old_form)

    def _outdated_conflict(self, trial: Trial) -> PortedPatch:
        message = "its edits have changed since `port` merged them"
        if self.work.has_files_of(trial.patch.id):
            remedy = f"undo that change, or move {self.work.folder} away and port again"
        else:
            variant = trial.new_form.variant
            remedy = f"delete its variant for {variant}, and run {self.work.next_command}"
        return _plain_conflict(trial.patch, message, remedy)

    def _without_merging(self, trial: Trial) -> PortedPatch | None:
        """The outcome if the patch's present forms decide it, or None if it needs a merge."""
        patch, on_new = trial.patch, trial.on_new
        if on_new.state is State.FIXED:
            return PortedPatch(patch.id, UPSTREAM, on_new.reason or "")
        if on_new.state is State.UNKNOWN:
            message = f"cannot be judged: it {on_new.reason}"
            return _plain_conflict(patch, message, "port between the images")
        old_has_variant, new_has_variant = trial.old_number > 0, trial.new_number > 0
        fits = on_new.state in _FITS and not self._may_undo_upstream(trial, trial.new_number)
        if not fits and new_has_variant and trial.reviser.would_drop_a_variant():
            message = f"has a variant for {trial.new_form.variant} already, which does not fit"
            own = Problem(message, "correct that variant, or delete it and port again")
            return _conflict(patch, message, [own, *on_new.problems])
        # A build that is in use keeps the form that works there.
        is_settled = fits and (new_has_variant or patch.id in self.new.selected)
        if not is_settled and old_has_variant and (shared := self._by_sharing_variant(trial)):
            return shared
        if not fits:
            return None
        detail = on_new.reason or "it applies as it is"
        if old_has_variant and not new_has_variant:
            old_name = trial.old_form.variant
            detail += f", in its own form; the old build has the variant for {old_name}"
        return PortedPatch(patch.id, UNCHANGED, detail)

    def _by_sharing_variant(self, trial: Trial) -> PortedPatch | None:
        """The outcome if the old build's variant is right for the new build too, or else None."""
        form = trial.old_form
        if form.fixed:
            # A `fixed` variant cannot be tested, so it is carried only to the same files.
            edits = [edit for each in trial.patch.forms for edit in each.edits]
            paths = {path for edit in edits for path in edit.files}
            if not paths or any(map(trial.upstream_changed, paths)):
                return None
            outcome = UPSTREAM
        else:
            state = trial.plan_on_new(form).results[-1].state
            if state is State.FIXED:
                outcome = UPSTREAM
            elif state in _FITS and not self._may_undo_upstream(trial, trial.old_number):
                outcome = UNCHANGED
            else:
                return None
        self._keep(trial.reviser.with_shared_variant(trial.old_number))
        detail = f"its variant for {form.variant} gains {trial.reviser.name}"
        return PortedPatch(form.id, outcome, detail)

    def _may_undo_upstream(self, trial: Trial, number: int) -> bool:
        """Whether the form with this number may put an older file over one of the new build."""
        overlays = [edit for edit in trial.patch.forms[number].edits if isinstance(edit, Overlay)]
        unguarded = [edit.file for edit in overlays if not edit.base_sha256]
        if number == trial.old_number:
            return any(map(trial.upstream_changed, unguarded))
        if number > 0:  # This variant was written for the new build.
            return False
        # The patch's own form is for an unknown build. Only a lock shows that it suits this one.
        is_locked = any(each.is_for(self.new.identity) for each in self.catalog.locks.values())
        return bool(unguarded) and not is_locked

    def _by_merging(self, trial: Trial) -> PortedPatch:
        """The outcome of the three-way merge. A conflict leaves its files in the work folder."""
        patch = trial.patch
        if not trial.patched_files:
            return _nothing_to_merge(trial)
        if problems := unmet_needs(patch, trial.new_tree, self.new.identity.version):
            return _conflict(patch, "it needs other packages", problems)

        reviser = trial.reviser  # It may refuse the two builds, so it comes before the merge.
        files, changes = trial.merged.files, trial.merged.changes
        conflicted = {change.new_file for change in changes if change.outcome == CONFLICT}
        if conflicted:
            result = self._merge_conflict(trial, conflicted)
        elif files or trial.removals:
            result = replace(self._with_files(trial, files), changes=changes)
        else:
            self._keep(reviser.with_variant({"fixed": "upstream has all of its changes"}, {}))
            detail = f"all of it is there, so it gains a fixed variant for {reviser.name}"
            return PortedPatch(patch.id, UPSTREAM, detail, changes)
        if result.outcome == CONFLICT:
            if holder := self.work.holder_of(files):
                message = f"has a conflict in a file where {holder} has one too"
                remedy = f"resolve that of {holder}, and run {self.work.next_command}"
                return _plain_conflict(patch, message, remedy)
            self.work.leave(patch.id, files, conflicted, trial.new_tree)
        return result

    def _merge_conflict(self, trial: Trial, conflicted: set[str]) -> PortedPatch:
        """The outcome of a merge that has conflicts in these files."""
        deleted = {path for path in conflicted if trial.upstream_deleted(path)}
        problems = []
        for path in sorted(conflicted):
            changes = [change for change in trial.merged.changes if change.new_file == path]
            for problem in self.work.problems_of(trial.patch.id, changes):
                if path in deleted:
                    problem = problem.changed(remedy=self._remedy_for_deleted(trial.patch))
                problems.append(problem)
        detail = "both changed the same lines"
        if deleted == conflicted:
            detail = "the new build lacks a file that it changes"
        return _conflict(trial.patch, detail, problems, trial.merged.changes)

    def _as_resolved(self, trial: Trial) -> PortedPatch:
        """The outcome for a patch whose files a person has had in the work folder."""
        patch = trial.patch
        try:
            files = self.work.resolved_files(patch.id, trial.new_tree)
        except ConflictError as error:
            return _conflict(patch, "its conflicts are not resolved yet", error.problems)
        if not files and not trial.removals:
            message = "its files are now upstream's, so nothing is left of it"
            remedy = f"if upstream has fixed the bug, say so with --fixed {patch.id}"
            return _plain_conflict(patch, message, remedy)
        result = self._with_files(trial, files)
        if result.outcome != CONFLICT:
            self.work.finish(patch.id, files)
            self._resolved.add(patch.id)
        return result

    def _remedy_for_deleted(self, patch: Patch) -> str:
        folder = self.work.folder
        return (
            f"delete this file, put the file where the change now belongs into {folder} with that "
            f"change, and run {self.work.next_command}; if the new build "
            f"does not need the patch, add --fixed {patch.id}"
        )

    def _with_files(self, trial: Trial, files: Mapping[str, File | None]) -> PortedPatch:
        """The outcome of a variant that gives exactly these files. It is kept if it fits."""
        patch, new, reviser = trial.patch, trial.new_tree, trial.reviser
        drafted = draft_edits(new, files, reviser.free_folder())
        removals = [{"remove": list(edit.patterns)} for edit in trial.removals]
        revision = reviser.with_variant({"edit": [*drafted.edits, *removals]}, drafted.files)
        plan = trial.plan_on_new(revision.patch.for_build(self.new.identity))
        if problems := plan.results[-1].problems:
            remedy = f"correct its files in {self.work.folder}, and run {self.work.next_command}"
            problems = tuple(each.changed(remedy=remedy) for each in problems)
            return _conflict(patch, "the merged code does not fit the new build", problems)
        planned = {}
        for path, file in plan.files.items():
            is_from_removal = file is None and path not in files
            if file != new.read(path) and not is_from_removal:
                planned[path] = file
        if wrong := wrong_paths(planned, files):
            message = f"no edits were found that give the merged {', '.join(wrong)}"
            return _plain_conflict(patch, message, "write the variant by hand")
        self._keep(revision)
        detail = f"it gains a variant for {reviser.name}"
        return PortedPatch(patch.id, MERGED, detail, diff=git_diff(new, files))

    def _keep(self, revision: Revision) -> None:
        """Notes the revision for saving, and lets the patches after it build on it."""
        self.revisions[revision.patch.id] = revision
        patches = {**self.catalog.patches, revision.patch.id: revision.patch}
        self.catalog = replace(self.catalog, patches=patches)


def _is_in_doubt(result: PatchResult) -> bool:
    """Whether the plan could not judge the patch, or another patch has made its change."""
    return result.state is State.UNKNOWN or (result.state is State.APPLIES and bool(result.reason))


def _nothing_to_merge(trial: Trial) -> PortedPatch:
    """The conflict of a patch that does not fit the new build, and changes no text of the old."""
    on_old = trial.on_old
    reasons = [on_old.reason, *(problem.message for problem in on_old.problems)]
    why = "; ".join(filter(None, reasons)) or "it changes no file"
    if trial.removals and len(trial.removals) == len(trial.old_form.edits):
        why = "it only removes files"
    message = f"gives no change to merge on the old build: {why}"
    remedy = "port it from a build that it applies to, or write the variant by hand"
    if on_old.problems:
        remedy += f". To make it apply to the old build: {on_old.problems[0].remedy}"
    problems = [*trial.on_new.problems, Problem(message, remedy)]
    return _conflict(trial.patch, "there is nothing to merge", problems)


def _conflict(
    patch: Patch, detail: str, problems: Sequence[Problem], changes: tuple[MergedChange, ...] = ()
) -> PortedPatch:
    """A conflict, whose problems name the patch."""
    named = tuple(problem.changed(patch=patch.id) for problem in problems)
    return PortedPatch(patch.id, CONFLICT, detail, changes, problems=named)


def _plain_conflict(patch: Patch, message: str, remedy: str) -> PortedPatch:
    """A conflict whose message is also its one problem."""
    return _conflict(patch, message, [Problem(message, remedy)])

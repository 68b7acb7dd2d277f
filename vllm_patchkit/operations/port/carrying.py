"""Carries one patch after another to the new build, in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vllm_patchkit.authoring.work_folder import Work
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.progress import with_progress
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.operations.port.merging import PatchMerger
from vllm_patchkit.operations.port.relapse import Relapse
from vllm_patchkit.operations.port.results import (
    CONFLICT,
    REVIEW,
    UNCHANGED,
    UPSTREAM,
    PortedPatch,
    conflict,
    plain_conflict,
)
from vllm_patchkit.operations.port.review import Reviewer
from vllm_patchkit.operations.port.revising import Revision
from vllm_patchkit.operations.port.trial import Build, Trial
from vllm_patchkit.planner import prebuilt
from vllm_patchkit.planner.selection import for_build, with_required
from vllm_patchkit.runtime.errors import Problem

_FITS = (State.APPLIES, State.APPLIED)


class Carrier:
    """Carries patches, each after those that it requires.

    `catalog` has the revisions so far, and `results` each patch's outcome. A `dry_run` leaves no
    conflict in `work`.
    """

    def __init__(
        self, catalog: Catalog, old: Build, new: Build, work: Work, *, dry_run: bool
    ) -> None:
        self.catalog = catalog
        self.old = old
        self.new = new
        self.work = work
        self.revisions: dict[str, Revision] = {}
        self.results: dict[str, PortedPatch] = {}
        # By id, the digest of the edits that its variant or its files in `work` were merged from.
        self.edits_digests: dict[str, str] = dict(work.task.get("edits", {}))
        self._merger = PatchMerger(work, self._keep, dry_run=dry_run)
        self._reviewer = Reviewer(old, new)

    def carry_all(
        self,
        patches: Sequence[Patch],
        fixed: Mapping[str, str],
        dropped: Mapping[str, Sequence[int]],
    ) -> None:
        """Carries the patches.

        By id, `fixed` has the user's reason why the new build needs a patch no more, and `dropped`
        the numbers of the edits that it needs no more.
        """
        fitting = self._fitting_together(patches)
        for patch_id in with_progress("porting", [patch.id for patch in patches]):
            patch = self.catalog.patches[patch_id]
            if any(name in self.revisions or name not in fitting for name in patch.requires):
                fitting.pop(patch.id, None)
            known, numbers = fitting.get(patch.id), dropped.get(patch.id, ())
            trial = Trial(patch, self.catalog, self.old, self.new, known, numbers)
            self.results[patch.id] = self._reviewed(trial, self._carry(trial, fixed.get(patch.id)))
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
        plan = self.new.plan(forms)
        while left_out := {each.id for each in plan.results if each.problems or _is_in_doubt(each)}:
            for form in forms:
                if left_out.intersection(form.requires):
                    left_out.add(form.id)
            forms = tuple(form for form in forms if form.id not in left_out)
            plan = self.new.plan_for_fewer(plan, forms)
        return {result.id: result for result in plan.results}

    def _carry(self, trial: Trial, fixed: str | None) -> PortedPatch:
        patch = trial.patch
        waits_for = [name for name in patch.requires if self.results[name].outcome == CONFLICT]
        if fixed:
            self.work.finish(patch.id)
            self.edits_digests.pop(patch.id, None)
            self._keep(trial.reviser.with_variant({"fixed": fixed}, {}))
            return PortedPatch(patch.id, UPSTREAM, f"recorded as fixed: {fixed}")
        if self._is_outdated(trial):
            return self._outdated_conflict(trial)
        if waits_for:
            message = f"requires {waits_for[0]}, which has a conflict"
            return plain_conflict(patch, message, "resolve that one")
        if trial.dropped:
            result = self._merger.without_dropped_edits(trial)
        elif self.work.has_files_of(patch.id):
            return self._merger.as_resolved(trial)
        else:
            result = self._without_merging(trial) or self._merger.by_merging(trial)
        if patch.id in self.revisions or self.work.has_files_of(patch.id):
            self.edits_digests[patch.id] = trial.edits_digest
        return result

    def _reviewed(self, trial: Trial, result: PortedPatch) -> PortedPatch:
        """The outcome, with what upstream has done to the code that the patch edits."""
        form = self.catalog.patches[result.id].for_build(self.new.identity)
        if result.outcome == UPSTREAM or form.fixed:
            return result
        was_merged = trial.has_own_variant and result.id in self.work.task.get("revised", [])
        if was_merged and result.outcome == UNCHANGED:  # an earlier run of this port has shown it
            return result
        return self._reviewer.reviewed(trial, result, form)

    def _check_prebuilt(self, forms: Sequence[Patch], together: Sequence[PatchResult]) -> None:
        """Makes a conflict of each patch that a kernel of the new build would hide."""
        checked = prebuilt.with_conflicts(forms, together, self.new.tree_for(forms))
        for before, after in zip(together, checked, strict=True):
            if after.problems != before.problems:
                self._overrule(after, "a prebuilt kernel may run in its place")

    def _check_clashes(self, together: Sequence[PatchResult]) -> None:
        """Makes a conflict of each patch that fitted beside the others, and now fits only alone."""
        patches = [self.catalog.patches[result.id] for result in together]
        clashes = [result for result in together if result.problems]
        if not clashes:
            return
        on_old = self.old.plan(for_build(patches, self.old.identity)).results
        never_fitted = {result.id for result in on_old if result.problems}
        for clash in clashes:
            if clash.id not in never_fitted:
                self._overrule(clash, "it fits alone, but not beside the other patches")

    def _overrule(self, planned: PatchResult, detail: str) -> None:
        """Turns a patch's outcome into a conflict, with the problems that a plan has found."""
        self.results[planned.id] = replace(
            self.results[planned.id],
            outcome=CONFLICT,
            detail=detail,
            changes=(),
            diff=b"",
            problems=planned.problems,
        )
        if planned.id not in self._merger.resolved:  # A person's work is kept.
            self.revisions.pop(planned.id, None)

    def _is_outdated(self, trial: Trial) -> bool:
        """Whether an earlier run of this port has merged the patch, and its edits have changed."""
        name = trial.patch.id
        if name not in self.edits_digests:
            return False
        is_merged = self.work.has_files_of(name) or trial.has_own_variant
        return is_merged and self.edits_digests[name] != trial.edits_digest

    def _outdated_conflict(self, trial: Trial) -> PortedPatch:
        message = "its edits have changed since `port` merged them"
        if self.work.has_files_of(trial.patch.id):
            remedy = f"undo that change, or move {self.work.folder} away and port again"
        else:
            variant = trial.new_form.variant
            remedy = f"delete its variant for {variant}, and run {self.work.next_command}"
        return plain_conflict(trial.patch, message, remedy)

    def _without_merging(self, trial: Trial) -> PortedPatch | None:
        """The outcome if the patch's present forms decide it, or None if it needs a merge."""
        patch, on_new = trial.patch, trial.on_new
        if trial.old_form.fixed and trial.new_number == trial.old_number:
            return self._from_fixed(trial)
        if on_new.state is State.FIXED:
            is_partial = any(edit.state is State.APPLIES for edit in on_new.edits)
            return PortedPatch(patch.id, REVIEW if is_partial else UPSTREAM, on_new.reason or "")
        if on_new.state is State.UNKNOWN:
            message = f"cannot be judged: it {on_new.reason}"
            return plain_conflict(patch, message, "port between the images")
        old_has_variant, new_has_variant = trial.old_number > 0, trial.new_number > 0
        fits = on_new.state in _FITS and not trial.may_undo_upstream(trial.new_number)
        if not fits and new_has_variant and trial.reviser.would_drop_a_variant():
            message = f"has a variant for {trial.new_form.variant} already, which does not fit"
            own = Problem(message, "correct that variant, or delete it and port again")
            return conflict(patch, message, [own, *on_new.problems])
        if trial.old_form.fixed and not (fits and new_has_variant):
            return self._from_fixed(trial, fits=fits)
        # A build that is in use keeps the form that works there.
        is_settled = fits and (new_has_variant or patch.id in self.new.in_use)
        may_share = old_has_variant and not is_settled
        if may_share and (shared := self._by_sharing_variant(trial, trial.old_number)):
            return shared
        if not fits:
            return None
        detail = on_new.reason or "it applies as it is"
        if old_has_variant and not new_has_variant:
            old_name = trial.old_form.variant
            detail += f", in its own form; the old build has the variant for {old_name}"
        return PortedPatch(patch.id, UNCHANGED, detail)

    def _from_fixed(self, trial: Trial, *, fits: bool = False) -> PortedPatch:
        """The outcome for a patch that was recorded as fixed for the old build.

        `fits` says that the form which the new build gets today applies there.
        """
        patch, relapse = trial.patch, Relapse(trial)
        sign = next(relapse.signs(), None)
        if sign is None and fits and patch.id in self.new.in_use:
            sign = "the new build has a manifest that applies it"
        if sign is None:
            return self._staying_fixed(trial, relapse.applying_form)
        detail = f"it was recorded as fixed for {trial.old_form.variant}, but {sign}"
        if fits:
            return PortedPatch(patch.id, REVIEW, detail)
        remedy = "port it from the last build that needed it"
        if trial.new_form.fixed:
            remedy = "take the new build out of that variant"
        elif (number := relapse.applies_again) and (
            shared := self._by_sharing_variant(trial, number)
        ):
            return PortedPatch(patch.id, REVIEW, f"{detail}, so {shared.detail}")
        return plain_conflict(patch, detail, f"{remedy}, or confirm with --fixed {patch.id}")

    def _staying_fixed(self, trial: Trial, applying: Patch | None) -> PortedPatch:
        """Carries the record over. `applying` is a form that applies to both builds."""
        if not trial.new_form.fixed:
            self._keep(trial.reviser.with_shared_variant(trial.old_number))
        detail = f"it stays fixed, as recorded for {trial.old_form.variant}"
        result = PortedPatch(trial.patch.id, UPSTREAM, detail)
        if applying is None:
            return result
        # That it applies tells nothing, so a change to its definitions may have taken the fix out.
        return self._reviewer.reviewed(trial, result, applying)

    def _by_sharing_variant(self, trial: Trial, number: int) -> PortedPatch | None:
        """The outcome if the variant with this number is right for the new build too, or None."""
        form = trial.patch.forms[number]
        state = trial.plan_on_new(form).results[-1].state
        if state is State.FIXED:
            outcome = UPSTREAM
        elif state in _FITS and not trial.may_undo_upstream(number):
            outcome = UNCHANGED
        else:
            return None
        self._keep(trial.reviser.with_shared_variant(number))
        variant = trial.patch.variants[number - 1]
        name = variant.commits[-1] if variant.commits else variant.versions
        if number == trial.old_number:
            name = trial.old_form.variant
        return PortedPatch(form.id, outcome, f"its variant for {name} gains {trial.reviser.name}")

    def _keep(self, revision: Revision) -> None:
        """Notes the revision for saving, and lets the patches after it build on it."""
        self.revisions[revision.patch.id] = revision
        patches = {**self.catalog.patches, revision.patch.id: revision.patch}
        self.catalog = replace(self.catalog, patches=patches)


def _is_in_doubt(result: PatchResult) -> bool:
    """Whether the plan could not judge the patch, or another patch has made its change."""
    return result.state is State.UNKNOWN or (result.state is State.APPLIES and bool(result.reason))

"""Merges a patch that does not fit the new build as it is, or takes up a person's resolution."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from vllm_patchkit.authoring.drafting import draft_edits, wrong_paths
from vllm_patchkit.authoring.work_folder import Work
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.operations.port.results import (
    CONFLICT,
    MERGED,
    UPSTREAM,
    PortedPatch,
    conflict,
    plain_conflict,
)
from vllm_patchkit.operations.port.revising import Revision
from vllm_patchkit.operations.port.trial import Trial
from vllm_patchkit.planner.conditions import unmet_needs
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File


class PatchMerger:
    """Gives patches new variants, each of which it hands to `keep`.

    Conflicts go into `work`, except in a `dry_run`. `resolved` has the ids of the patches that a
    person has resolved there.
    """

    def __init__(self, work: Work, keep: Callable[[Revision], None], *, dry_run: bool) -> None:
        self.work = work
        self.resolved: set[str] = set()
        self._keep = keep
        self._dry_run = dry_run

    def by_merging(self, trial: Trial) -> PortedPatch:
        """The outcome of the three-way merge. A conflict leaves its files in the work folder."""
        patch = trial.patch
        if not trial.patched_files:
            return _nothing_to_merge(trial)
        if problems := unmet_needs(patch, trial.new_tree, trial.new.identity.version):
            return conflict(patch, "it needs other packages", problems)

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
        if result.outcome == CONFLICT and self._dry_run:
            return replace(result, problems=tuple(map(self._without_work, result.problems)))
        if result.outcome == CONFLICT:
            if holder := self.work.holder_of(files):
                message = f"has a conflict in a file where {holder} has one too"
                remedy = f"resolve that of {holder}, and run {self.work.next_command}"
                return plain_conflict(patch, message, remedy)
            self.work.leave(patch.id, files, conflicted, trial.new_tree)
        return result

    def as_resolved(self, trial: Trial) -> PortedPatch:
        """The outcome for a patch whose files a person has had in the work folder."""
        patch = trial.patch
        try:
            files = self.work.resolved_files(patch.id, trial.new_tree)
        except ConflictError as error:
            return conflict(patch, "its conflicts are not resolved yet", error.problems)
        if not files and not trial.removals:
            message = "its files are now upstream's, so nothing is left of it"
            remedy = f"if upstream has fixed the bug, say so with --fixed {patch.id}"
            return plain_conflict(patch, message, remedy)
        result = self._with_files(trial, files)
        if result.outcome != CONFLICT:
            self.work.finish(patch.id, files)
            self.resolved.add(patch.id)
        return result

    def without_dropped_edits(self, trial: Trial) -> PortedPatch:
        """The outcome for a patch of which the user gives up some edits."""
        patch, reviser = trial.patch, trial.reviser
        if reviser.would_drop_a_variant():
            message = f"has a variant for {trial.new_form.variant} already"
            raise UsageError(Problem(message, "take the edit out of that one", patch=patch.id))
        if self.work.has_files_of(patch.id):
            if self.work.was_left(patch.id, trial.merged.files):
                return self.as_resolved(trial)
            if changed := self.work.changed_files(patch.id, trial.new_tree):
                message = "has changes of yours, which a merge without that edit would lose"
                remedy = "keep upstream's lines where the edit is, and go on without --drop"
                raise UsageError(Problem(message, remedy, patch=patch.id, file=changed[0]))
            self.work.finish(patch.id)
        revision = reviser.without_edits(trial.old_number, trial.dropped)
        form = revision.patch.for_build(trial.new.identity)
        fits = trial.plan_on_new(form).results[-1].state is State.APPLIES
        if not fits or trial.may_undo_upstream(trial.old_number):
            return self.by_merging(trial)
        self._keep(revision)
        diff = git_diff(trial.new_tree, trial.changes_on_new(form))
        return PortedPatch(patch.id, MERGED, _gains_a_variant(trial), diff=diff)

    def _without_work(self, problem: Problem) -> Problem:
        """A merge's problem as a dry run reports it, which leaves no files to resolve."""
        file = problem.file and problem.file.removeprefix(f"{self.work.folder}/")
        return problem.changed(file=file, remedy="run `port` without --dry-run, and resolve it")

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
        detail += _unfitting_edits(trial)
        return conflict(trial.patch, detail, problems, trial.merged.changes)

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
        plan = trial.plan_on_new(revision.patch.for_build(trial.new.identity))
        if problems := plan.results[-1].problems:
            remedy = f"correct its files in {self.work.folder}, and run {self.work.next_command}"
            problems = tuple(each.changed(remedy=remedy) for each in problems)
            return conflict(patch, "the merged code does not fit the new build", problems)
        planned = {}
        for path, file in plan.files.items():
            is_from_removal = file is None and path not in files
            if file != new.read(path) and not is_from_removal:
                planned[path] = file
        if wrong := wrong_paths(planned, files):
            message = f"no edits were found that give the merged {', '.join(wrong)}"
            return plain_conflict(patch, message, "write the variant by hand")
        self._keep(revision)
        return PortedPatch(patch.id, MERGED, _gains_a_variant(trial), diff=git_diff(new, files))


def _gains_a_variant(trial: Trial) -> str:
    detail = f"it gains a variant for {trial.reviser.name}"
    if trial.dropped:
        detail += f", without [[edit]] {' and '.join(map(str, trial.dropped))}"
    return detail


def _unfitting_edits(trial: Trial) -> str:
    """Which of several edits have a conflict, by the numbers that --drop takes; or else ""."""
    _, result = trial.on_both(trial.patch.forms[trial.old_number])
    numbers = [
        str(number)
        for number, edit in enumerate(result.edits, start=1)
        if edit.state is State.CONFLICT and number not in trial.dropped
    ]
    if len(result.edits) == 1 or not numbers:
        return ""
    return f", in [[edit]] {' and '.join(numbers)}"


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
    return conflict(trial.patch, "there is nothing to merge", problems)

"""Carries one patch after another to the new build, in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.edits.editor import named_files
from vllm_patchkit.edits.merge import Change, Merge, merge
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.patches import Overlay, Patch, Removal
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.operations.new.drafting import draft_edits, wrong_paths
from vllm_patchkit.operations.new.work import Work
from vllm_patchkit.operations.planning import Request, as_loaded
from vllm_patchkit.operations.port.results import CONFLICT, MERGED, UNCHANGED, UPSTREAM, PortedPatch
from vllm_patchkit.operations.port.revising import Reviser, Revision
from vllm_patchkit.planner.conditions import unmet_needs
from vllm_patchkit.planner.plan import Plan, make_plan
from vllm_patchkit.planner.selection import for_build, with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Layered, Tree

_FITS = (State.APPLIES, State.APPLIED)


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
        return make_plan(tree, record, forms, rules, self.request.fetch)

    def tree_with(self, required: Sequence[Patch], patch: Patch) -> Tree:
        """What a patch meets on this build: the baseline, with the patches that it requires."""
        tree, _, _ = as_loaded(
            self.request, self.baseline, [*required, patch], self.identity.package
        )
        return Layered(tree, self.plan(required, link_check=False).files)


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
        self._mended: set[str] = set()

    def carry(self, patch: Patch, fixed: str | None) -> None:
        """Carries a patch. `fixed` is the user's word that the new build no longer needs it."""
        waits_for = [name for name in patch.requires if self.results[name].outcome == CONFLICT]
        if fixed:
            self.work.finish(patch.id)
            self._keep(self._reviser(patch).with_variant({"fixed": fixed}, {}))
            result = PortedPatch(patch.id, UPSTREAM, f"recorded as fixed: {fixed}")
        elif waits_for:
            result = _stuck(
                patch, f"requires {waits_for[0]}, which has a conflict", "mend that one"
            )
        elif self.work.has_files_of(patch.id):
            result = self._as_mended(patch)
        else:
            result = self._without_merging(patch) or self._merged(patch)
        self.results[patch.id] = result

    def check_together(self, ids: Sequence[str]) -> None:
        """Makes a conflict of each patch that fitted beside the others, and now fits only alone."""
        carried = [name for name in ids if self.results[name].outcome != CONFLICT]
        if len(carried) < 2:
            return
        patches = with_required(self.catalog, carried)
        clashes = [
            r for r in self.new.plan(for_build(patches, self.new.identity)).results if r.problems
        ]
        if clashes and not self.old.plan(for_build(patches, self.old.identity)).has_conflict:
            for result in clashes:
                detail = "it fits alone, but not beside the other patches"
                clash = PortedPatch(result.id, CONFLICT, detail, problems=result.problems)
                self.results[result.id] = clash
                if result.id not in self._mended:  # a person's work is kept
                    self.revisions.pop(result.id, None)

    def _without_merging(self, patch: Patch) -> PortedPatch | None:
        """The outcome where one of the patch's forms is right as it stands."""
        current = self._judge(patch.for_build(self.new.identity))
        if current.state is State.FIXED:
            return PortedPatch(patch.id, UPSTREAM, current.reason or "")
        if current.state is State.UNKNOWN:
            return _stuck(
                patch, f"cannot be judged: it {current.reason}", "port between the images"
            )
        old_number, old_name = patch.variant_for(self.old.identity)
        new_number, new_name = patch.variant_for(self.new.identity)
        old_has_variant, new_has_variant = old_number > 0, new_number > 0
        fits = current.state in _FITS and not self._undoes_upstream(patch, new_number)
        if not fits and new_has_variant and self._reviser(patch).would_drop_a_variant():
            message = f"has a variant for {new_name} already, which does not fit"
            own = Problem(message, "mend that variant, or delete it and port again")
            return _conflict(patch, message, [own, *current.problems])
        # A build that is in use keeps the form that works there.
        is_settled = fits and (new_has_variant or patch.id in self.new.selected)
        if not is_settled and self._upstream_has_a_part(patch):
            return None
        if old_has_variant and not is_settled and (shared := self._sharing(patch, old_number)):
            return shared
        if not fits:
            return None
        detail = current.reason or "it applies as it is"
        if old_has_variant and not new_has_variant:
            detail += f", in its own form; the old build has the variant for {old_name}"
        return PortedPatch(patch.id, UNCHANGED, detail)

    def _upstream_has_a_part(self, patch: Patch) -> bool:
        """Whether the old build's form applies, but only by repeating what upstream has added."""
        form = patch.for_build(self.old.identity)
        paths = {path for edit in form.edits for path in named_files(edit)}
        if not any(map(self._has_changed, paths)):
            return False
        old_required = self._required(patch, self.old)
        new_required = self._required(patch, self.new)
        on_old = self.old.plan([*old_required, form], link_check=False)
        on_new = self.new.plan([*new_required, form], link_check=False)
        if any(plan.results[-1].state is not State.APPLIES for plan in (on_old, on_new)):
            return False
        new = self.new.tree_with(new_required, patch)
        patched = {path: on_old.files[path] for path in paths & on_old.files.keys()}
        merged = self._merge_into(new, patch, patched)
        if not any(change.outcome == UPSTREAM for change in merged.changes):
            return False
        applied, carried = Layered(new, on_new.files), Layered(new, merged.files)
        return any(applied.read(path) != carried.read(path) for path in paths)

    def _sharing(self, patch: Patch, number: int) -> PortedPatch | None:
        """The outcome where the old build's variant is right for the new build too."""
        form = patch.for_build(self.old.identity)
        if form.fixed:
            # Nothing can test a person's word, but it holds where the code is the same.
            paths = {path for each in patch.forms for e in each.edits for path in named_files(e)}
            if not paths or any(map(self._has_changed, paths)):
                return None
            outcome = UPSTREAM
        else:
            state = self._judge(form).state
            if state is State.FIXED:
                outcome = UPSTREAM
            elif state in _FITS and not self._undoes_upstream(patch, number):
                outcome = UNCHANGED
            else:
                return None
        reviser = self._reviser(patch)
        self._keep(reviser.sharing(number))
        return PortedPatch(
            patch.id, outcome, f"its variant for {form.variant} gains {reviser.name}"
        )

    def _undoes_upstream(self, patch: Patch, number: int) -> bool:
        """Whether the form with this number may put an older file over one of the new build."""
        overlays = [edit for edit in patch.forms[number].edits if isinstance(edit, Overlay)]
        unguarded = [edit.file for edit in overlays if not edit.base_sha256]
        if number == patch.variant_for(self.old.identity)[0]:
            return any(map(self._has_changed, unguarded))
        if number > 0:  # a variant that was written for the new build
            return False
        # Its own form was made for a build that is not at hand. Only a lock shows that it was this.
        is_locked = any(each.is_for(self.new.identity) for each in self.catalog.locks.values())
        return bool(unguarded) and not is_locked

    def _has_changed(self, path: str) -> bool:
        old, new = self.old.baseline.read(path), self.new.baseline.read(path)
        return (old and old.data) != (new and new.data)

    def _merged(self, patch: Patch) -> PortedPatch:
        """The outcome of the three-way merge."""
        form = patch.for_build(self.old.identity)
        # A removal's globs are carried as they are, whatever became of the files.
        form = replace(form, edits=tuple(e for e in form.edits if not isinstance(e, Removal)))
        required = self._required(patch, self.old)
        plan = self.old.plan([*required, form], link_check=False)
        if not form.edits or plan.results[-1].state is not State.APPLIES:
            return self._nothing_to_merge(patch, plan.results[-1])
        new = self.new.tree_with(self._required(patch, self.new), patch)
        if problems := unmet_needs(patch, new, self.new.identity.version):
            return _conflict(patch, "it needs other packages", problems)

        reviser = self._reviser(patch)
        merged = self._merge_into(new, patch, plan.files)
        conflicted = {change.new_file for change in merged.changes if change.outcome == CONFLICT}
        if conflicted:
            problems = self.work.problems_of(patch.id, merged.changes)
            result = _conflict(patch, "both changed the same lines", problems, merged.changes)
        elif merged.files or self._removals(patch):
            result = replace(self._with_files(patch, merged.files, new), changes=merged.changes)
        else:
            self._keep(reviser.with_variant({"fixed": "upstream has all of its changes"}, {}))
            detail = f"all of it is there, so it gains a fixed variant for {reviser.name}"
            return PortedPatch(patch.id, UPSTREAM, detail, merged.changes)
        if result.outcome == CONFLICT:
            if holder := self.work.holder_of(merged.files):
                message = f"has a conflict in a file where {holder} has one too"
                return _stuck(patch, message, f"mend {holder}, and run `port --continue`")
            self.work.leave(patch.id, merged.files, conflicted, new)
        return result

    def _merge_into(self, new: Tree, patch: Patch, patched: Mapping[str, File | None]) -> Merge:
        """The merge into `new` of the patch's own changes, given the old build's patched files."""
        base = self.old.tree_with(self._required(patch, self.old), patch)
        changed = {path: file for path, file in patched.items() if file != base.read(path)}
        return merge(base, changed, new)

    def _nothing_to_merge(self, patch: Patch, on_old: PatchResult) -> PortedPatch:
        """The conflict of a patch that misfits the new build, and changes no text of the old."""
        problems = self._judge(patch.for_build(self.new.identity)).problems
        why = "; ".join(filter(None, [on_old.reason, *(each.message for each in on_old.problems)]))
        message = f"gives no change to merge on the old build: {why or 'it only removes files'}"
        remedy = "port it from a build that it applies to, or write the variant by hand"
        return _conflict(patch, "there is nothing to merge", [*problems, Problem(message, remedy)])

    def _as_mended(self, patch: Patch) -> PortedPatch:
        """The outcome for a patch whose files a person has had in the work folder."""
        new = self.new.tree_with(self._required(patch, self.new), patch)
        try:
            files = self.work.mended(patch.id, new)
        except ConflictError as error:
            return _conflict(patch, "its files are not mended yet", error.problems)
        if not files and not self._removals(patch):
            remedy = f"if upstream has mended the bug, say so with --fixed {patch.id}"
            return _stuck(patch, "its files are now upstream's, so nothing is left of it", remedy)
        result = self._with_files(patch, files, new)
        if result.outcome != CONFLICT:
            self.work.finish(patch.id, files)
            self._mended.add(patch.id)
        return result

    def _with_files(self, patch: Patch, files: Mapping[str, File | None], new: Tree) -> PortedPatch:
        """The outcome of a variant that gives exactly these files. It is kept if it links."""
        reviser = self._reviser(patch)
        drafted = draft_edits(new, files, reviser.free_folder())
        removals = self._removals(patch)
        revision = reviser.with_variant({"edit": [*drafted.edits, *removals]}, drafted.files)
        form = revision.patch.for_build(self.new.identity)
        plan = self.new.plan([*self._required(patch, self.new), form])
        if problems := plan.results[-1].problems:
            remedy = f"mend its files in {self.work.folder}, and run `port --continue`"
            problems = tuple(each.changed(remedy=remedy) for each in problems)
            return _conflict(patch, "the merged code does not fit the new build", problems)
        planned = {path: file for path, file in plan.files.items() if file != new.read(path)}
        wrong = wrong_paths({p: f for p, f in planned.items() if f or p in files}, files)
        if wrong:
            message = f"no edits were found that give the merged {', '.join(wrong)}"
            return _stuck(patch, message, "write the variant by hand")
        self._keep(revision)
        detail = f"it gains a variant for {reviser.name}"
        return PortedPatch(patch.id, MERGED, detail, diff=git_diff(new, files))

    def _removals(self, patch: Patch) -> list[dict[str, object]]:
        edits = patch.for_build(self.old.identity).edits
        return [{"remove": list(edit.patterns)} for edit in edits if isinstance(edit, Removal)]

    def _judge(self, form: Patch) -> PatchResult:
        """How a form of a patch stands on the new build."""
        return self.new.plan([*self._required(form, self.new), form]).results[-1]

    def _required(self, patch: Patch, build: Build) -> tuple[Patch, ...]:
        return for_build(with_required(self.catalog, patch.requires), build.identity)

    def _reviser(self, patch: Patch) -> Reviser:
        return Reviser(patch, self.old.identity, self.new.identity)

    def _keep(self, revision: Revision) -> None:
        self.revisions[revision.patch.id] = revision
        patches = {**self.catalog.patches, revision.patch.id: revision.patch}
        self.catalog = replace(self.catalog, patches=patches)


def _conflict(
    patch: Patch, detail: str, problems: Sequence[Problem], changes: tuple[Change, ...] = ()
) -> PortedPatch:
    named = tuple(problem.changed(patch=patch.id) for problem in problems)
    return PortedPatch(patch.id, CONFLICT, detail, changes, problems=named)


def _stuck(patch: Patch, message: str, remedy: str) -> PortedPatch:
    """A conflict that leaves no file to mend."""
    return _conflict(patch, message, [Problem(message, remedy)])

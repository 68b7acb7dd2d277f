"""Checks that a drafted patch gives exactly its change, and finds what to warn of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.authoring.change import Change, listed
from vllm_patchkit.authoring.drafting import DraftedEdits, draft, wrong_paths
from vllm_patchkit.catalog import Catalog, overlays
from vllm_patchkit.catalog.writing import read_back
from vllm_patchkit.edits.overlay import OverlaySource
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.progress import progress_log
from vllm_patchkit.model.results import PatchResult, State
from vllm_patchkit.planner import prebuilt
from vllm_patchkit.planner.linkcheck import link_check
from vllm_patchkit.planner.plan import Plan, Rules, local_overlay, make_plan
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Layered, Tree


@dataclass(frozen=True)
class CheckedPatch:
    """A patch that gives exactly its change, and is ready to be saved."""

    patch: Patch
    drafted: DraftedEdits
    change: Change
    result: PatchResult  # its warnings say what would stop `apply`


def checked_patch(patch_id: str, change: Change, rules: Rules) -> CheckedPatch:
    """Drafts the patch for a change. Raises ConflictError unless it gives exactly those files."""
    drafted = draft(change)
    return check(read_back(patch_id, drafted.files), drafted, change, rules)


def check(patch: Patch, drafted: DraftedEdits, change: Change, rules: Rules) -> CheckedPatch:
    """The drafted patch with its warnings. Raises ConflictError unless it gives the change."""
    alone = replace(patch, requires=())  # `change.before` has what it requires
    progress_log.info("checking the edits of %s", patch.id)
    plan = plan_edits(change.before, [alone], rules, overlays.content)
    [result] = plan.results
    if result.problems:
        raise ConflictError(*result.problems)
    if wrong := wrong_paths(plan.files, change.files):
        message = f"no patch was found that gives the same result for {listed(wrong)}"
        raise ConflictError(Problem(message, "write this patch by hand"))

    # These are no reason to lose the work, since the patch may be meant to follow another.
    [kernels] = prebuilt.with_conflicts([alone], [result], change.before)
    warnings = [f"it is a conflict as it is: {p.message}; {p.remedy}" for p in kernels.problems]
    if rules.link_check:
        warnings += link_warnings(change.before, change.files)
    return CheckedPatch(patch, drafted, change, replace(result, warnings=tuple(warnings)))


def link_warnings(before: Tree, files: Mapping[str, File | None]) -> Iterator[str]:
    """A warning for each finding of the link check on the changed files."""
    progress_log.info("checking the imports, names and calls of the changed files")
    for finding in link_check(before, Layered(before, files), files):
        problem = finding.problem
        yield f"alone, it fails the link check: {problem.file}:{problem.line}: {problem.message}"


def plan_edits(
    tree: Tree, patches: Sequence[Patch], rules: Rules, fetch: OverlaySource = local_overlay
) -> Plan:
    """The plan for these patches on a tree, without the link check."""
    return make_plan(tree, Record(tree), patches, replace(rules, link_check=False), fetch)


def duplicates_of(
    new: CheckedPatch, catalog: Catalog, rules: Rules, identity: Identity
) -> Iterator[str]:
    """The ids of the catalog's patches that the new patch makes unnecessary on this target."""
    rules = replace(rules, ignore_fixed=True)
    before = new.change.before
    after = Layered(before, new.change.files)
    for patch in catalog.patches.values():
        if patch.id == new.patch.id or _files_of(patch).isdisjoint(new.change.files):
            continue
        forms = [each.for_build(identity) for each in with_required(catalog, [patch.id])]
        state_before = plan_edits(before, forms, rules).results[-1].state
        state_after = plan_edits(after, forms, rules).results[-1].state
        if state_before is State.APPLIES and state_after in (State.APPLIED, State.FIXED):
            yield patch.id


def _files_of(patch: Patch) -> set[str]:
    """The files that the patch or any of its variants edits."""
    return {path for form in patch.forms for path in form.files}

"""Checks a drafted patch against its change, and saves it into the catalog."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.authoring.change import Change, listed
from vllm_patchkit.authoring.drafting import Draft, draft, wrong_paths
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import read_back
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations.planning import Request, error_report, local_overlay, refuse_conflicts
from vllm_patchkit.planner import prebuilt
from vllm_patchkit.planner.plan import Plan, Rules, make_plan
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Layered, Tree


@dataclass(frozen=True)
class CheckedPatch:
    """A patch that gives exactly its change, and is ready to be saved."""

    patch: Patch
    drafted: Draft
    change: Change
    result: PatchResult  # its warnings say what would stop `apply`


def checked_patch(
    patch_id: str, change: Change, request: Request, identity: Identity
) -> CheckedPatch:
    """Drafts the patch for a change. Raises ConflictError unless it gives exactly those files."""
    drafted = draft(change)
    patch = read_back(patch_id, drafted.files)
    rules = request.rules(identity)
    alone = replace(patch, requires=())  # `change.before` has what it requires
    plan = plan_on(change.before, [alone], replace(rules, link_check=False))
    report = replace(request.report(), target=identity, patches=plan.results)
    refuse_conflicts(report)
    if wrong := wrong_paths(plan.files, change.files):
        message = f"no patch was found that gives the same result for {listed(wrong)}"
        with error_report(report):
            raise ConflictError(Problem(message, "write this patch by hand"))

    # A finding is no reason to lose the work, since the patch may be meant to follow another.
    [hidden] = prebuilt.checked([alone], plan.results, change.before)
    warnings = [f"it is a conflict as it is: {p.message}; {p.remedy}" for p in hidden.problems]
    if rules.link_check:
        for problem in plan_on(change.before, [alone], rules).results[0].problems:
            place = f"{problem.file}:{problem.line}"
            warnings.append(f"alone, it fails the link check: {place}: {problem.message}")
    return CheckedPatch(patch, drafted, change, replace(plan.results[0], warnings=tuple(warnings)))


def save_all(
    writes: Transaction,
    patches: Sequence[CheckedPatch],
    folder: Path,
    request: Request,
    identity: Identity,
) -> Report:
    """Saves the patches into a catalog's `patches` folder, and reports on them."""
    report = replace(request.report(), target=identity)
    notes = list(report.notes)
    results = []
    for each in patches:
        warnings = list(each.result.warnings)
        for other in _duplicates_of(each, request.catalog, request.rules(identity), identity):
            warnings.append(f"the catalog's {other} makes the same change")
        results.append(replace(each.result, warnings=tuple(warnings)))
        prefix = f"{each.patch.id}: " if len(patches) > 1 else ""
        notes += [prefix + note for note in _notes_on(each, request.catalog)]
    report = replace(report, patches=tuple(results))
    for each in patches:
        writes.save_folder(folder / each.patch.id, each.drafted.files)
    changed = sorted({path for each in patches for path in each.change.files})
    saved = folder
    if len(patches) == 1:
        saved = folder / patches[0].patch.id / "patch.toml"
    return replace(report, changed=tuple(changed), notes=notes, saved=str(saved))


def plan_on(tree: Tree, patches: Sequence[Patch], rules: Rules) -> Plan:
    """The plan for these patches on a tree. It downloads nothing."""
    return make_plan(tree, Record(tree), patches, rules, local_overlay)


def _duplicates_of(
    new: CheckedPatch, catalog: Catalog, rules: Rules, identity: Identity
) -> Iterator[str]:
    """The ids of the catalog's patches that the new patch makes unnecessary on this target."""
    rules = replace(rules, link_check=False, ignore_fixed=True)
    before = new.change.before
    after = Layered(before, new.change.files)
    for patch in catalog.patches.values():
        if patch.id == new.patch.id or _files_of(patch).isdisjoint(new.change.files):
            continue
        forms = [each.for_build(identity) for each in with_required(catalog, [patch.id])]
        state_before = plan_on(before, forms, rules).results[-1].state
        state_after = plan_on(after, forms, rules).results[-1].state
        if state_before is State.APPLIES and state_after in (State.APPLIED, State.FIXED):
            yield patch.id


def _files_of(patch: Patch) -> set[str]:
    """The files that the patch or any of its variants edits."""
    paths: set[str] = set()
    for form in patch.forms:
        for edit in form.edits:
            paths.update(edit.files)
    return paths


def _notes_on(new: CheckedPatch, catalog: Catalog) -> list[str]:
    """The report's notes on one new patch."""
    notes = [*_notes_on_kinds(new.drafted), *new.change.notes]
    if replaced := catalog.patches.get(new.patch.id):
        notes.append(f"it replaces {replaced.origin}")
    return notes


def _notes_on_kinds(drafted: Draft) -> list[str]:
    """For each kind of edit, a note that names its files, such as "as a rewrite: vllm/a.py"."""
    paths_by_kind: dict[str, list[str]] = {}
    for path, kind in drafted.kinds.items():
        paths_by_kind.setdefault(kind, []).append(path)
    return [f"as {kind}: {listed(paths)}" for kind, paths in paths_by_kind.items()]

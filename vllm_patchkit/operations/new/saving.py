"""Checks a drafted patch against its change, and saves it into the catalog."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.writing import read_back, save_folder
from vllm_patchkit.edits.editor import named_files
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations.new.change import Change, listed
from vllm_patchkit.operations.new.drafting import Draft, draft, wrong_paths
from vllm_patchkit.operations.planning import Request, error_report, local_overlay, refuse_conflicts
from vllm_patchkit.planner.plan import Plan, Rules, make_plan
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Layered, Tree


@dataclass(frozen=True)
class Checked:
    """A patch that gives exactly its change, and is ready to be saved."""

    patch: Patch
    drafted: Draft
    change: Change
    result: PatchResult  # its warnings are the link check's findings


def checked(patch_id: str, change: Change, request: Request, identity: Identity) -> Checked:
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
    warnings = []
    if rules.link_check:
        for problem in plan_on(change.before, [alone], rules).results[0].problems:
            place = f"{problem.file}:{problem.line}"
            warnings.append(f"alone, it fails the link check: {place}: {problem.message}")
    return Checked(patch, drafted, change, replace(plan.results[0], warnings=tuple(warnings)))


def save_all(
    patches: Sequence[Checked], folder: Path, request: Request, identity: Identity
) -> Report:
    """Saves the patches into a catalog's `patches` folder, and reports on them."""
    report = replace(request.report(), target=identity)
    notes = list(report.notes)
    results = []
    for each in patches:
        name = each.patch.id
        twins = [
            f"the catalog's {twin} makes the same change"
            for twin in _twins_of(each, request.catalog, request.rules(identity), identity)
        ]
        results.append(replace(each.result, warnings=(*each.result.warnings, *twins)))
        own = [*_notes_on_kinds(each.drafted), *each.change.notes]
        if name in request.catalog.patches:
            own.append(f"it replaces {request.catalog.patches[name].origin}")
        notes += own if len(patches) == 1 else [f"{name}: {note}" for note in own]
    report = replace(report, patches=tuple(results))
    with error_report(report):
        for each in patches:
            save_folder(each.drafted.files, folder / each.patch.id)
    changed = sorted({path for each in patches for path in each.change.files})
    saved = folder / patches[0].patch.id / "patch.toml" if len(patches) == 1 else folder
    return replace(report, changed=tuple(changed), notes=notes, saved=str(saved))


def plan_on(tree: Tree, patches: Sequence[Patch], rules: Rules) -> Plan:
    """The plan for these patches on a tree. It downloads nothing."""
    return make_plan(tree, Record(tree), patches, rules, local_overlay)


def _twins_of(new: Checked, catalog: Catalog, rules: Rules, identity: Identity) -> Iterator[str]:
    """The catalog's patches that apply to the target, and are there once the change is made."""
    rules = replace(rules, link_check=False, ignore_fixed=True)
    before = new.change.before
    after = Layered(before, new.change.files)
    for patch in catalog.patches.values():
        paths = {path for form in patch.forms for edit in form.edits for path in named_files(edit)}
        if patch.id == new.patch.id or not paths & new.change.files.keys():
            continue
        forms = [each.for_build(identity) for each in with_required(catalog, [patch.id])]
        states = [plan_on(tree, forms, rules).results[-1].state for tree in (before, after)]
        if states[0] is State.APPLIES and states[1] in (State.APPLIED, State.FIXED):
            yield patch.id


def _notes_on_kinds(drafted: Draft) -> list[str]:
    """For each kind of edit, a note that names its files, such as "as a rewrite: vllm/a.py"."""
    paths_by_kind: dict[str, list[str]] = {}
    for path, kind in drafted.kinds.items():
        paths_by_kind.setdefault(kind, []).append(path)
    return [f"as {kind}: {listed(paths)}" for kind, paths in paths_by_kind.items()]

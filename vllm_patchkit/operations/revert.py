"""`revert`: takes every patch out of an installed vLLM."""

from __future__ import annotations

from dataclasses import replace

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import (
    LoadedTarget,
    Outcome,
    Request,
    error_report,
    installed_request,
    plan_installed,
    with_edited_files,
)
from vllm_patchkit.planner.plan import Plan
from vllm_patchkit.planner.selection import Selection, with_required
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import GUARD_PTH
from vllm_patchkit.runtime.guard.files import starters_of
from vllm_patchkit.runtime.guard.starters import remove_starters
from vllm_patchkit.runtime.store.access import converge
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.store.step_log import patches_with_steps_in_effect
from vllm_patchkit.runtime.trees import Directory


def revert(options: Options = DEFAULT_OPTIONS) -> Report:
    """Restores the baseline of every file that patchkit has written, and takes the guard out."""
    request = installed_request(options)
    with error_report(request.report()):
        starters = starters_of(Directory(request.location).read(GUARD_PTH))
    report = plan_installed(request, converge, _plan_revert).report
    remove_starters(starters)
    return report


def _plan_revert(request: Request, baseline: Baseline) -> Outcome:
    """The outcome of selecting no patch at all."""
    selection = Selection(request.identify(baseline))
    baseline = with_edited_files(request, selection, baseline)
    with error_report(request.report(selection)):
        update = baseline.update_to({}, {}, None)
        _refuse_partial_revert(request, update.removed)
        differing = _differing_from_record(request.catalog, baseline)
        unguarded = baseline.with_guard(update, {})
    report = request.report(selection, update=update)
    report = replace(report, differs_from_record=differing, guard=unguarded.guard)
    if with_steps := patches_with_steps_in_effect(baseline):
        note = f"steps are not undone: what {', '.join(with_steps)} installed or set up stays"
        report = replace(report, notes=[*report.notes, note])
    return Outcome(selection, Plan((), {}, {}, {}), unguarded, report, LoadedTarget(baseline, {}))


def _refuse_partial_revert(request: Request, removed: list[str]) -> None:
    """Refuses options that ask to keep one of the patches that would be `removed`."""
    options = request.options
    named = {patch.id for patch in with_required(request.catalog, options.patches)}
    named |= set(options.with_patches)
    to_keep = []
    for name in removed:
        if name in options.without_patches or (options.patches and name not in named):
            to_keep.append(name)
    if to_keep:
        message = f"revert takes out every patch, so it would also take out {', '.join(to_keep)}"
        remedy = "drop --patch and --without; to take out one patch, run `apply --without ID`"
        raise UsageError(Problem(message, remedy))


def _differing_from_record(catalog: Catalog, baseline: Baseline) -> tuple[str, ...]:
    """The catalog's files that will still not be what RECORD lists once the revert is done."""
    paths = set(baseline.patched_entries)
    for patch in catalog.patches.values():
        for form in patch.forms:
            for edit in form.edits:
                paths.update(edit.files)
    record = baseline.record
    return tuple(path for path in sorted(paths) if record.shows_change(path, baseline.read(path)))

"""`verify`: judges every patch of the catalog, on targets that need not be installed.

It plans as `apply` does, through `planning`, and caches only the planner's `make_plan`. So the
build, the selection, the lock and the setup script are checked afresh on every run.

    history.py    the commits of a range that change each patch's state
    workers.py    the processes that share out the targets
    plans.py      the cached `make_plan`
    toolkit.py    the digest of the code that made a plan
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.overview import Verification
from vllm_patchkit.model.results import PatchResult, Report, State
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    error_report,
    judge,
    plan,
)
from vllm_patchkit.operations.setup_script import SetupScript, read_setup_script, refuse_unused_name
from vllm_patchkit.operations.sources import (
    FrontendOnly,
    TargetSource,
    sources_of,
    with_recipes_catalogs,
    work_on,
)
from vllm_patchkit.operations.verify.history import CommitRange, histories
from vllm_patchkit.operations.verify.plans import PlanCache
from vllm_patchkit.operations.verify.workers import map_in_workers
from vllm_patchkit.runtime.errors import (
    ConflictError,
    PatchkitError,
    Problem,
    UsageError,
    as_patchkit_error,
)
from vllm_patchkit.runtime.files import hash_file
from vllm_patchkit.runtime.receipts import UNMATCHED
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.targets.base import GIT_PREFIX, shown_name
from vllm_patchkit.targets.git.names import path_and_revision, range_ends


def verify(
    targets: Sequence[StrPath],
    options: Options = DEFAULT_OPTIONS,
    *,
    fail_on_fixed: bool = False,
    setup_script: str | None = None,
    strict: bool = False,
    progress: Progress = silent,
) -> Verification:
    """A report on each target, and on each image of a recipe and each release of a range.

    One that fails has its error there, and does not stop the others.
    """
    if isinstance(targets, str | os.PathLike) or not targets:
        message = "targets is not a list of one or more targets"
        raise UsageError(Problem(message, "put them in a list"))
    refuse_unused_name(setup_script, targets)
    sources: list[TargetSource | Report] = []  # a report stands for a target that cannot be read
    spans: dict[str, CommitRange] = {}
    for target in targets:
        name = os.fspath(target)
        try:
            if name.startswith(GIT_PREFIX) and (ends := range_ends(name)):
                path, _ = path_and_revision(name)
                spans[name] = CommitRange.read(path, *ends)
                sources += _ends_of(spans[name], ends)
            else:
                sources += _sources_with_releases(name)
        except PatchkitError as error:
            sources.append(Report(location=shown_name(name), error=error))
    if len(spans) > 1:
        message = "a patch has one history, so `verify` takes one range of commits"
        raise UsageError(Problem(message, "verify the ranges one by one"))

    readable = [source for source in sources if isinstance(source, TargetSource)]
    options = with_recipes_catalogs(options, readable)
    run = _VerifyRun(catalog_for(options), options, setup_script, strict, fail_on_fixed)
    results = map_in_workers(partial(_verify_source, run), sources, progress)
    reports = []
    for source, result in zip(sources, results, strict=True):
        if isinstance(result, PatchkitError):
            result = Report(location=source.location, error=result)
        reports.append(result)
    history = {}
    for name, span in spans.items():
        selected = {each.id for report in reports for each in report.patches if each.selected}
        try:
            history = histories(span, run.catalog, options, selected, progress)
        except PatchkitError as error:
            reports.append(Report(location=name, error=error))
    return Verification(tuple(reports), history)


def _ends_of(span: CommitRange, names: Sequence[str]) -> list[TargetSource]:
    """The first and the last commit of a range, under the names that the user gave them."""
    first, last = (f"{GIT_PREFIX}{span.path}@{name}" for name in names)
    sources = [TargetSource(span.target_at(0), first)]
    if len(span.commits) > 1:
        sources.append(TargetSource(span.target_at(-1), last))
    return sources


def _sources_with_releases(name: str) -> list[TargetSource]:
    """The sources that a TARGET stands for, where `pypi:A..B` is each release from A to B."""
    kind, _, rest = name.partition(":")
    if kind != "pypi" or ".." not in rest:
        return sources_of(name)
    from vllm_patchkit.targets.wheel.published import releases  # late, since it loads requests

    names = [f"pypi:{version}" for version in releases(rest.strip())]
    return [TargetSource(each, each) for each in names]


@dataclass(frozen=True)
class _VerifyRun:
    """What all the targets of one run share."""

    catalog: Catalog
    options: Options
    script_name: str | None
    strict: bool
    fail_on_fixed: bool


def _verify_source(run: _VerifyRun, source: TargetSource | Report, progress: Progress) -> Report:
    """The report on one source, with any error in it."""
    if isinstance(source, Report):
        return source
    script = SetupScript(source, run.options)

    def judge_all(request: Request, baseline: Baseline) -> Report:
        patches = run.catalog.patches.values()
        request.target.expect_reads({path for patch in patches for path in patch.files})
        plans = PlanCache(request.target.fingerprint)
        report = _judge_all(script.with_image(request), baseline, script, plans, run.strict)
        plans.save()
        return report

    try:
        script = read_setup_script(source, run.script_name, run.catalog, run.options)
        found = work_on(source, run.catalog, script.options, progress, judge_all, script.notes)
        if isinstance(found, FrontendOnly):
            return _with_problems(found.report, script.mismatches_without_vllm(found.python))
    except Exception as caught:  # noqa: BLE001 (it becomes this target's result)
        error = as_patchkit_error(caught)
        report = error.report or Report(location=source.location)
        return replace(report, error=type(error)(*error.problems, *script.problems))
    if run.fail_on_fixed and not found.error:
        return _with_problems(found, _fixed_problems(found, run.catalog))
    return found


def _judge_all(
    request: Request, baseline: Baseline, script: SetupScript, plans: PlanCache, strict: bool
) -> Report:
    """The report on every patch of the catalog. Only the selected ones can make it fail."""
    request = replace(request, make_plan=plans.maker(wants_files=True))
    for_results = replace(request, make_plan=plans.maker(wants_files=False))

    def judge_alone(name: str) -> PatchResult:
        """Judges a patch with only those that it requires, since others may clash with it."""
        return replace(judge(for_results, baseline, [name])[name], selected=False)

    def with_unselected(report: Report) -> Report:
        """The report, with a result for each patch of the catalog that it lacks."""
        others = sorted(request.catalog.patches.keys() - {result.id for result in report.patches})
        results = [*report.patches, *map(judge_alone, others)]
        return replace(report, patches=tuple(sorted(results, key=lambda result: result.id)))

    try:
        if script.needs_submit and not script.problems:
            outcome = plan(request, baseline)  # which raises for an unknown build, as `submit` does
        else:
            outcome = _plan_any(request, baseline)
    except PatchkitError as error:
        with suppress(PatchkitError):  # the first error is the one to report
            error.report = with_unselected(error.report or request.report())
        raise
    with error_report(outcome.report):
        report = with_unselected(outcome.report)
    if not (outcome.selection.unmatched or outcome.plan.has_conflict):
        files = sorted(outcome.plan.files.items())
        report = replace(report, planned={path: hash_file(file) for path, file in files})
    mismatches = script.mismatches(request, outcome, baseline)
    if strict:
        mismatches += script.strict_problems(outcome)
    return _with_problems(report, [*report.conflicts, *script.problems, *mismatches])


def _plan_any(request: Request, baseline: Baseline) -> Outcome:
    """The plan of what is selected. A new image has no manifest yet, and that is no failure."""
    options = replace(request.options, allow_unmatched=True)
    outcome = plan(replace(request, options=options), baseline)
    if outcome.selection.unmatched and options.with_patches:
        options = replace(options, patches=options.with_patches, profiles=())
        notes = (*request.notes, UNMATCHED)
        outcome = plan(replace(request, options=options, notes=notes), baseline)
        return replace(outcome, report=replace(outcome.report, unmatched=True))
    return outcome


def _fixed_problems(report: Report, catalog: Catalog) -> list[Problem]:
    """A problem for each selected patch that upstream has fixed, and that the user can retire.

    The shipped manifests list patches that `fixed_when` leaves out on most builds.
    """
    is_own_manifest = report.manifest not in (None, *catalog.shipped_manifests)
    problems = []
    for patch in report.patches:
        is_own = is_own_manifest or patch.id not in catalog.shipped_patches
        if not (is_own and patch.selected and patch.state is State.FIXED):
            continue
        if patch.is_fixed_in_part:
            message, remedy = patch.warnings[0], "correct its `fixed_when`"
        else:
            message = f"is selected, but upstream has the fix: {patch.reason}"
            remedy = f"take it out of {report.manifest if is_own_manifest else 'your catalog'}"
        problems.append(Problem(message, remedy, patch=patch.id))
    return problems


def _with_problems(report: Report, problems: Sequence[Problem]) -> Report:
    """The report, with these problems as its error if there are any."""
    if problems:
        return replace(report, error=ConflictError(*problems))
    return report

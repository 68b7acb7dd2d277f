"""`diff`: shows what `apply` would change."""

from __future__ import annotations

import os
from dataclasses import replace

from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    installed_request,
    plan_installed,
    plan_or_refuse,
    refuse_unknown,
)
from vllm_patchkit.operations.sources import open_request, sources_of, with_recipes_catalogs
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.other_packages import AsLoaded
from vllm_patchkit.runtime.store.access import preview
from vllm_patchkit.runtime.store.baseline import Baseline


def diff(options: Options = DEFAULT_OPTIONS, progress: Progress = silent) -> Report:
    """Like `status`, with what `apply` would change in `Report.diff`. A conflict is raised.

    The target may be of any kind.
    """
    if options.target is None or os.path.isdir(os.path.expanduser(options.target)):
        return plan_installed(installed_request(options), preview, _plan_with_diff).report
    name = os.fspath(options.target)
    workers = [source for source in sources_of(name) if not source.may_lack_vllm]
    options = with_recipes_catalogs(options, workers)
    options, *others = [source.with_variables(options) for source in workers]
    if any(other != options for other in others):
        remedy = "pick an override with RECIPE:OVERRIDE, or name the image itself"
        raise UsageError(
            Problem("this recipe's workers select different patches", remedy, file=name)
        )
    with open_request(name, catalog_for(options), options, progress) as (request, tree):
        report = _plan_with_diff(request, Baseline(tree)).report
    remedy = "name the image, or leave that patch out with --without"
    refuse_unknown(replace(report, diff=None), remedy)
    return report


def _plan_with_diff(request: Request, baseline: Baseline) -> Outcome:
    """The outcome with its diff, made while the store ensures that the files have not changed."""
    outcome = plan_or_refuse(request, baseline)
    update = outcome.update
    current = AsLoaded(baseline.current, update.elsewhere)
    text = git_diff(current, update.files | update.files_elsewhere)
    return replace(outcome, report=replace(outcome.report, diff=text))

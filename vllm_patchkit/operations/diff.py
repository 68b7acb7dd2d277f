"""`diff`: shows what `apply` would change."""

from __future__ import annotations

from dataclasses import replace

from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    plan_or_refuse,
    refuse_unknown,
)
from vllm_patchkit.operations.status import report_on_target
from vllm_patchkit.runtime.other_packages import AsLoaded
from vllm_patchkit.runtime.store.baseline import Baseline


def diff(options: Options = DEFAULT_OPTIONS, progress: Progress = silent) -> Report:
    """Like `status`, with what `apply` would change in `Report.diff`. A conflict is raised.

    The target may be of any kind.
    """
    report = report_on_target(options, _plan_with_diff, progress)
    remedy = "name the image, or leave that patch out with --without"
    refuse_unknown(replace(report, diff=None), remedy)
    return report


def _plan_with_diff(request: Request, baseline: Baseline) -> Outcome:
    """The outcome with its diff, made while the store ensures that the files have not changed."""
    outcome = plan_or_refuse(request, baseline)
    update = outcome.update
    current = AsLoaded(outcome.loaded.baseline.current, update.elsewhere)
    text = git_diff(current, update.files | update.files_elsewhere)
    return replace(outcome, report=replace(outcome.report, diff=text))

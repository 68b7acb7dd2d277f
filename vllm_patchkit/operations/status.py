"""`status`: says how each selected patch stands on a target."""

from __future__ import annotations

import os
from collections.abc import Callable

from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    installed_request,
    plan,
    plan_installed,
)
from vllm_patchkit.operations.sources import open_request, sources_of, with_recipes_catalogs
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.store.access import preview
from vllm_patchkit.runtime.store.baseline import Baseline


def status(options: Options = DEFAULT_OPTIONS, progress: Progress = silent) -> Report:
    """Says how each selected patch stands. A conflict is in the report, and is not raised."""
    return report_on_target(options, plan, progress)


def report_on_target(
    options: Options, planner: Callable[[Request, Baseline], Outcome], progress: Progress
) -> Report:
    """The planner's report on `options.target`, which may be of any kind and is only read."""
    if options.target is None or os.path.isdir(os.path.expanduser(options.target)):
        return plan_installed(installed_request(options), preview, planner).report
    name = os.fspath(options.target)
    workers = [source for source in sources_of(name) if not source.may_lack_vllm]
    options = with_recipes_catalogs(options, workers)
    options, *others = [source.with_variables(options) for source in workers]
    if any(other != options for other in others):
        message = "this recipe's workers select different patches"
        remedy = "pick an override with RECIPE:OVERRIDE, or name the image itself"
        raise UsageError(Problem(message, remedy, file=name))
    with open_request(name, catalog_for(options), options, progress) as request:
        return planner(request, Baseline(request.target.tree, allow_edited=True)).report

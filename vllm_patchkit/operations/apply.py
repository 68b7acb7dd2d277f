"""`apply`: makes an installed vLLM its baseline plus the selected patches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, StrPath
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    error_report,
    installed_target,
    plan_installed,
    plan_or_refuse,
)
from vllm_patchkit.planner.selection import servers_for
from vllm_patchkit.runtime.choices import refuse_empty
from vllm_patchkit.runtime.errors import PatchkitError, Problem, UsageError, as_patchkit_error
from vllm_patchkit.runtime.hook.deployment import Deployment
from vllm_patchkit.runtime.receipts import check_receipts_folder, failure_report, leave_receipt
from vllm_patchkit.runtime.store.baseline import Baseline


def apply(
    options: Options = DEFAULT_OPTIONS,
    *,
    shadow: StrPath | None = None,
    receipts: StrPath | None = None,
    guard: bool | None = None,
    command: Sequence[StrPath] = (),
    allow_no_vllm: bool = False,
) -> Report:
    """Makes the target *baseline + the selected patches*, or changes nothing.

    With `shadow`, the target stays as it is, and that folder gets patched copies of its packages.
    `command` is the server's: it is not run, but it must load the vLLM that is patched.
    The guard is added unless `guard` is False.
    """
    if isinstance(command, str):
        raise UsageError(Problem("command is one string, not a list", "put its words in a list"))
    refuse_empty("shadow", shadow)
    refuse_empty("receipts", receipts)
    deployment = Deployment(
        command=command, shadow=shadow, guard=guard, receipts=receipts, allow_no_vllm=allow_no_vllm
    )
    return apply_with_deployment(deployment, options)


def apply_with_deployment(
    deployment: Deployment,
    options: Options,
    locate_quickly: Callable[[], str | None] = lambda: None,
) -> Report:
    """Finds the target, patches it and leaves the receipt.

    `locate_quickly` returns vLLM's folder, if that is known without starting a Python.
    """
    check_receipts_folder(deployment.receipts)
    with receipt_on_failure(deployment.receipts):
        catalog = catalog_for(options)
        with error_report(Report(notes=list(catalog.notes))):
            servers = servers_for(catalog, options)
            root = deployment.find_root(options.target, servers, locate_quickly)
        if root is None:
            notes = [*catalog.notes, *deployment.finish_without_vllm(servers)]
            report = Report(notes=notes, no_vllm=True)
        else:
            target = installed_target(root, deployment.pythons(options.target, root))
            request = Request(options, catalog, target, root, tuple(catalog.notes))
            report = deploy(request, deployment)
    try:
        leave_receipt(deployment.receipts, report.to_json())
    except PatchkitError as error:
        error.report = report
        raise
    return report


def deploy(request: Request, deployment: Deployment) -> Report:
    """Plans the request, runs its steps, and writes the result where the server will load it."""
    plan = partial(_prepared_plan, deployment)
    if request.dynamo or any(patch.has_steps for patch in request.catalog.patches.values()):
        from vllm_patchkit.operations.steps.running import StepRunner

        outcome = StepRunner(request, deployment, plan).run()
    else:
        outcome = plan_installed(request, deployment.access, plan)
    report = outcome.report if deployment.dry_run else outcome.report.applied()
    # In place, the patches are written by now. A shadow is written only by `finish`.
    report_on_failure = outcome.report if deployment.shadow else report
    with error_report(report_on_failure):
        deployed = deployment.finish(outcome.update, report.to_json(), request.options.lock_timeout)
    return replace(report, notes=deployed.notes, guard=deployed.guard, shadow=deployed.shadow)


def _prepared_plan(deployment: Deployment, request: Request, baseline: Baseline) -> Outcome:
    """The plan with its guard. Raises if it has a conflict, or would not reach the server."""
    outcome = plan_or_refuse(request, baseline)
    report = outcome.report.applied().to_json()
    with error_report(outcome.report):
        if deployment.shadow and outcome.steps:
            from vllm_patchkit.runtime.hook.shadowing import refuse_pth_files

            refuse_pth_files(request.location, outcome.steps.facts.brought, outcome.update)
        update = deployment.prepare(outcome.loaded.baseline, outcome.update, report)
    return replace(outcome, update=update)


@contextmanager
def receipt_on_failure(folder: StrPath | None) -> Iterator[None]:
    """Leaves a receipt in `folder`, if one is given, of any error that the block raises."""
    try:
        yield
    except Exception as error:
        leave_receipt(folder, failure_report(as_patchkit_error(error)))
        raise

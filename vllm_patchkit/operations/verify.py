"""Judges every patch of the catalog on targets that need not be installed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.results import Report, State, Verification
from vllm_patchkit.operations.judging import judge_unselected
from vllm_patchkit.operations.opening import opened_as_it_is
from vllm_patchkit.operations.run import Run
from vllm_patchkit.operations.setup_script import SetupScript
from vllm_patchkit.operations.turns import my_turn
from vllm_patchkit.planner.selection import catalog_for
from vllm_patchkit.runtime.errors import (
    ConflictError,
    PatchkitError,
    Problem,
    UsageError,
    as_patchkit_error,
)
from vllm_patchkit.runtime.files import digest_of
from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.store.baseline import Baseline

_AT_ONCE = 4


def verify(
    targets: Sequence[StrPath],
    options: Options = Options(),  # noqa: B008 (immutable)
    *,
    fail_on_fixed: bool = False,
    setup_script: str | None = None,
    progress: Progress = silent,
) -> Verification:
    """A target that fails has the error in its report, and does not stop the others."""
    if isinstance(targets, str | os.PathLike) or not targets:
        raise UsageError(Problem("targets is not a list of one or more", "put them in a list"))
    catalog = catalog_for(options)

    def verify_one(target: StrPath) -> Report:
        report = Report(location=without_login(os.fspath(target)))
        try:
            _verify(os.fspath(target), catalog, options, report, setup_script, progress)
            if fail_on_fixed:
                _refuse_fixed(report)
        except Exception as error:  # noqa: BLE001 (it becomes this target's result)
            report.error = as_patchkit_error(error)
        return report

    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        return Verification(tuple(pool.map(verify_one, targets)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for a download


def _verify(
    name: str,
    catalog: Catalog,
    options: Options,
    report: Report,
    setup_script: str | None,
    progress: Progress,
) -> None:
    script = SetupScript(name, setup_script, report.notes)
    options = script.with_its_choices(options, catalog)
    try:
        with (
            opened_as_it_is(name, catalog, options, report, progress) as (run, unguarded),
            my_turn(unguarded) as tree,
        ):
            baseline = Baseline(tree)
            script.lend_its_image(run)
            _judge_all(run, baseline)
            script.check_fit(run, baseline)
    except PatchkitError as error:
        raise type(error)(*error.problems, *script.problems) from error
    if problems := [*report.conflicts, *script.problems]:
        raise ConflictError(*problems)


def _judge_all(run: Run, baseline: Baseline) -> None:
    try:
        _judge_selected(run, baseline)
    except PatchkitError:
        with suppress(PatchkitError):  # the first error is the one to report
            judge_unselected(run, baseline)
        raise
    judge_unselected(run, baseline)
    if run.planned and not run.planned.has_conflict:
        files = sorted(run.planned.files.items())
        run.report.planned = {path: digest_of(file) for path, file in files}


def _judge_selected(run: Run, baseline: Baseline) -> None:
    """A new image has no manifest yet, and that is no failure; a moved tag still is."""
    options = run.options = replace(run.options, allow_unmatched=True)
    run.plan(baseline)
    if run.planned is None and options.with_patches:
        run.options = replace(options, patches=options.with_patches, profiles=())
        run.plan(baseline)


def _refuse_fixed(report: Report) -> None:
    remedy = f"take it out of {report.manifest or 'the selection'}"
    problems = [
        Problem(f"is selected, but upstream has the fix: {patch.reason}", remedy, patch=patch.id)
        for patch in report.patches
        if patch.selected and patch.state is State.FIXED
    ]
    if problems:
        raise ConflictError(*problems)

"""The operations on an installed vLLM. Each returns a Report, or raises a PatchkitError."""

from __future__ import annotations

import os

from vllm_patchkit.edits.naming import named_files
from vllm_patchkit.model.options import Options, StrPath
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.reporting import reporting
from vllm_patchkit.operations.run import Run
from vllm_patchkit.planner.selection import catalog_for, with_required
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.locate import locate
from vllm_patchkit.runtime.store.access import converge, preview
from vllm_patchkit.runtime.store.baseline import Baseline, Update

_DEFAULTS = Options()


def apply(
    options: Options = _DEFAULTS, *, shadow: StrPath | None = None, receipts: StrPath | None = None
) -> Report:
    """Makes the target *baseline + the selected patches*, or changes nothing.

    With `shadow`, the target stays as it is, and that folder gets patched copies of its packages.
    """
    with reporting(receipts) as report:
        run, root = _start(options, report)
        if shadow is None:
            run.apply(root)
        else:
            _apply_to_shadow(run, root, os.path.abspath(os.path.expanduser(shadow)))
        return report


def status(options: Options = _DEFAULTS) -> Report:
    """Says how each selected patch stands. A conflict is in the report, and is not raised."""
    with reporting() as report:
        run, root = _start(options, report)
        preview(root, run.plan, options.lock_timeout)
        return report


def diff(options: Options = _DEFAULTS) -> Report:
    """Like `status`, with what `apply` would change in `Report.diff`. A conflict is raised."""
    from vllm_patchkit.edits.diff.writing import git_diff

    def plan(baseline: Baseline) -> Update:
        update = run.plan_or_refuse(baseline)
        report.diff = git_diff(baseline.current, update.files)
        return update

    with reporting() as report:
        run, root = _start(options, report)
        preview(root, plan, options.lock_timeout)
        return report


def revert(options: Options = _DEFAULTS) -> Report:
    """Restores the baseline of every file that patchkit has written."""

    def plan(baseline: Baseline) -> Update:
        run.identify(baseline)
        update = baseline.update_to({}, {}, None)
        _refuse_partial_revert(run, update)
        report.differs_from_record = _differing_from_record(run, baseline)
        return run.announce(update)

    with reporting() as report:
        run, root = _start(options, report)
        converge(root, plan, options.lock_timeout)
        return report


def _start(options: Options, report: Report) -> tuple[Run, str]:
    catalog = catalog_for(options)
    report.notes += catalog.notes
    report.location = locate(options.target)
    return Run(options, catalog, report), report.location


def _apply_to_shadow(run: Run, root: str, folder: str) -> None:
    from vllm_patchkit.runtime.store.shadow import source_of, write_shadow

    # Where PYTHONPATH already leads with a shadow, that is what was found.
    run.report.location = root = source_of(root)
    update = preview(root, run.plan_or_refuse, run.options.lock_timeout)
    if run.planned is not None:
        write_shadow(root, folder, update.files, run.options.lock_timeout)
        run.report.shadow = folder
        run.mark_applied()


def _refuse_partial_revert(run: Run, update: Update) -> None:
    options = run.options
    named = {patch.id for patch in with_required(run.catalog, options.patches)}
    named |= set(options.with_patches)
    spared = [
        name
        for name in update.removed
        if name in options.without_patches or (options.patches and name not in named)
    ]
    if spared:
        message = f"revert takes out every patch, so it would also take out {', '.join(spared)}"
        remedy = "drop --patch and --without; to take out one patch, run `apply --without ID`"
        raise UsageError(Problem(message, remedy))


def _differing_from_record(run: Run, baseline: Baseline) -> tuple[str, ...]:
    edits = (edit for patch in run.catalog.patches.values() for edit in patch.edits)
    paths = {*baseline.entries, *(path for edit in edits for path in named_files(edit))}
    covered = filter(baseline.record.covers, sorted(paths))
    return tuple(path for path in covered if not baseline.record.agrees(path, baseline.read(path)))

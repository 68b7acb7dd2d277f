"""`verify`: judges every patch of the catalog, on targets that need not be installed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

from packaging.version import InvalidVersion, Version

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.results import Report, State, Verification
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    error_report,
    judge,
    plan,
)
from vllm_patchkit.operations.setup_script import SetupScript, read_setup_script
from vllm_patchkit.operations.sources import Source, open_source, sources_of
from vllm_patchkit.runtime.errors import (
    ConflictError,
    NoVllmError,
    PatchkitError,
    Problem,
    UsageError,
    as_patchkit_error,
)
from vllm_patchkit.runtime.files import File, digest_of
from vllm_patchkit.runtime.receipts import UNMATCHED
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Tree

_Item = TypeVar("_Item")
_TARGETS_AT_ONCE = 4
# Threads wait for the network together, but plan one at a time: `ast.parse` is not safe in threads
# on Python 3.11, and neither is `warnings.catch_warnings`.
_PLANNING_LOCK = threading.Lock()


def verify(
    targets: Sequence[StrPath],
    options: Options = DEFAULT_OPTIONS,
    *,
    fail_on_fixed: bool = False,
    setup_script: str | None = None,
    strict: bool = False,
    progress: Progress = silent,
) -> Verification:
    """A report on each target, and on each image of a recipe.

    One that fails has its error there, and does not stop the others.
    """
    if isinstance(targets, str | os.PathLike) or not targets:
        raise UsageError(Problem("targets is not a list of one or more", "put them in a list"))
    catalog = catalog_for(options)

    def verify_one(source: Source | Report) -> Report:
        if isinstance(source, Report):
            return source
        report = _verify_source(source, catalog, options, setup_script, strict, progress)
        if fail_on_fixed and not report.error:
            return replace(report, error=_fixed_error(report))
        return report

    sources: list[Source | Report] = []  # a report stands for a recipe that cannot be read
    for target in targets:
        name = os.fspath(target)
        try:
            sources += sources_of(name)
        except PatchkitError as error:
            sources.append(Report(location=name, error=error))
    return Verification(_map_in_threads(verify_one, sources))


def fixed_from(verification: Verification) -> dict[str, Version]:
    """For each patch that can go: the release from which it is fixed in all that were verified.

    Only releases are in order: a development build with a higher version may be older code.
    """
    needed_in: dict[Version, set[str]] = {}
    for report in verification.results:
        if report.patches and (version := _release_of(report)):
            needed = {patch.id for patch in report.patches if patch.state is not State.FIXED}
            needed_in.setdefault(version, set()).update(needed)
    if len(needed_in) < 2:
        return {}
    ids = {patch.id for report in verification.results for patch in report.patches}
    first_fixed = {}
    for name in sorted(ids):
        for version in sorted(needed_in, reverse=True):
            if name in needed_in[version]:
                break
            first_fixed[name] = version
    return first_fixed


def _release_of(report: Report) -> Version | None:
    """The target's version, if it is that of a release."""
    if report.target is None:
        return None
    try:
        version = Version(report.target.version or "")
    except InvalidVersion:
        return None
    return None if version.is_prerelease else version


def _verify_source(
    source: Source,
    catalog: Catalog,
    options: Options,
    script_name: str | None,
    strict: bool,
    progress: Progress,
) -> Report:
    """The report on one source, with any error in it."""
    script = SetupScript(source, options)
    try:
        script = read_setup_script(source, script_name, catalog, options)
        opened = open_source(source, catalog, script.options, progress, script.notes)
        with opened as (request, target), _PLANNING_LOCK:
            baseline = Baseline(_UnlockingTree(target.tree))
            return _judge_all(script.with_image(request), baseline, script, strict)
    except Exception as caught:  # noqa: BLE001 (it becomes this target's result)
        error = as_patchkit_error(caught)
        if isinstance(error, NoVllmError) and source.may_lack_vllm:
            problems = script.misfits_without_vllm()
            return replace(
                source.report_without_vllm(), error=ConflictError(*problems) if problems else None
            )
        report = error.report or Report(location=source.location)
        return replace(report, error=type(error)(*error.problems, *script.problems))


def _judge_all(request: Request, baseline: Baseline, script: SetupScript, strict: bool) -> Report:
    """The report on every patch of the catalog. Only the selected ones can make it fail."""
    try:
        outcome = _plan_selected(request, baseline)
    except PatchkitError as error:
        with suppress(PatchkitError):  # the first error is the one to report
            error.report = _with_unselected(error.report or request.report(), request, baseline)
        raise
    with error_report(outcome.report):
        report = _with_unselected(outcome.report, request, baseline)
    if not (outcome.selection.unmatched or outcome.plan.has_conflict):
        files = sorted(outcome.plan.files.items())
        report = replace(report, planned={path: digest_of(file) for path, file in files})
    misfits = script.misfits(request, outcome, baseline)
    if strict:
        misfits += script.shortfalls(outcome)
    if problems := [*report.conflicts, *script.problems, *misfits]:
        return replace(report, error=ConflictError(*problems))
    return report


def _plan_selected(request: Request, baseline: Baseline) -> Outcome:
    """The plan of what is selected. A new image has no manifest yet, and that is no failure."""
    options = replace(request.options, allow_unmatched=True)
    outcome = plan(replace(request, options=options), baseline)
    if outcome.selection.unmatched and options.with_patches:
        options = replace(options, patches=options.with_patches, profiles=())
        return plan(replace(request, options=options, notes=(*request.notes, UNMATCHED)), baseline)
    return outcome


def _with_unselected(report: Report, request: Request, baseline: Baseline) -> Report:
    """The report with the catalog's other patches too.

    Each is judged alone, with what it requires: patches for different images need not fit together.
    """
    results = {result.id: result for result in report.patches}
    for name in request.catalog.patches.keys() - results.keys():
        results[name] = replace(judge(request, baseline, [name])[name], selected=False)
    return replace(report, patches=tuple(results[name] for name in sorted(results)))


def _fixed_error(report: Report) -> ConflictError | None:
    """The error for the selected patches that upstream has fixed, if there are any."""
    remedy = f"take it out of {report.manifest or 'the selection'}"
    problems = [
        Problem(f"is selected, but upstream has the fix: {patch.reason}", remedy, patch=patch.id)
        for patch in report.patches
        if patch.selected and patch.state is State.FIXED
    ]
    return ConflictError(*problems) if problems else None


class _UnlockingTree:
    """A tree that lets another thread plan while it is being read."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def read(self, path: str) -> File | None:
        with _planning_lock_released():
            return self._tree.read(path)

    def names(self, folder: str) -> list[str]:
        with _planning_lock_released():
            return self._tree.names(folder)


@contextmanager
def _planning_lock_released() -> Iterator[None]:
    _PLANNING_LOCK.release()
    try:
        yield
    finally:
        _PLANNING_LOCK.acquire()


def _map_in_threads(function: Callable[[_Item], Report], names: list[_Item]) -> tuple[Report, ...]:
    """Calls the function on each name, a few at a time, and gives the results in order.

    The threads are daemons. Python waits for a ThreadPoolExecutor's at exit, so that Ctrl-C would
    have to wait for a download.
    """
    futures: list[Future[Report]] = [Future() for _ in names]

    def work(share: Iterator[tuple[_Item, Future[Report]]]) -> None:
        for name, future in share:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(name))
                except BaseException as error:  # noqa: BLE001 (the caller raises it)
                    future.set_exception(error)

    queue = iter(list(zip(names, futures, strict=True)))  # a list's iterator is safe to share
    for _ in range(min(_TARGETS_AT_ONCE, len(names))):
        threading.Thread(target=work, args=(queue,), daemon=True).start()
    try:
        return tuple(future.result() for future in futures)
    finally:
        for future in futures:
            future.cancel()

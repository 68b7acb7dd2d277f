"""`port`: carries patches to another build. What the old build gets never changes.

    trial      plans one patch on both builds
    carrying   decides its outcome
    merging    merges it where it does not fit, and `revising` writes its variant
    relapse    asks whether a patch that was recorded as fixed is needed again
    review     asks whether one that fits needs a look: `upstream` compares the definitions that
               `outline` finds, and `importers` whether its files are still in use
    needless   what the user says that the new build does not need

Conflicts are left in a work folder, from which `continue_port` takes them up.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from vllm_patchkit.authoring.work_folder import Work, exact_target, stored_options, stored_target
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import catalog_so_far, last_catalog, save_patch
from vllm_patchkit.model.options import Options, Progress, StrPath, filled_in, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.lock import lock_path, update_entry
from vllm_patchkit.operations.new import continue_new
from vllm_patchkit.operations.planning import catalog_for, error_report
from vllm_patchkit.operations.port.carrying import Carrier
from vllm_patchkit.operations.port.needless import Needless
from vllm_patchkit.operations.port.results import CONFLICT, MERGED, Port, PortedPatch
from vllm_patchkit.operations.port.trial import Build
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.lock_check import catalog_problems
from vllm_patchkit.planner.selection import (
    check_options,
    for_build,
    select,
    servers_for,
    servers_of_patches,
    with_required,
)
from vllm_patchkit.runtime.errors import NoManifestError, Problem, UsageError, did_you_mean

__all__ = ["Port", "PortedPatch", "continue_port", "port"]


def port(
    ids: Sequence[str],
    options: Options,
    *,
    source: StrPath,
    target: StrPath,
    work: StrPath | None = None,
    fixed: Sequence[str] = (),
    why: str | None = None,
    drop: Sequence[str] = (),
    dry_run: bool = False,
    progress: Progress = silent,
) -> Port:
    """Carries patches from `source` to `target`; by default, those selected for `source`.

    Variants go into the last of `options.catalogs`, and conflicts into `work`. The patches in
    `fixed` are recorded as no longer needed, for the reason `why`. `drop` names edits to give up,
    each as `ID:N`. A `dry_run` writes nothing.
    """
    names = os.fspath(source), os.fspath(target)
    needless = Needless.of(fixed, why, drop)
    folder = Work(work)
    with error_report(Report()):
        if dry_run:
            return _port(ids, options, names, folder, needless, progress, None)
        with Transaction(last_catalog(options), "port") as writes:
            return _port(ids, options, names, folder, needless, progress, writes)


def continue_port(
    work: StrPath | None = None,
    *,
    fixed: Sequence[str] = (),
    why: str | None = None,
    drop: Sequence[str] = (),
    options: Options | None = None,
    progress: Progress = silent,
) -> Port:
    """Takes up the conflicts that `port` or `new` has left in `work`, once they are resolved.

    It keeps the first run's options. `options` may repeat them, and must not differ.
    """
    folder = Work(work)
    folder.resume()
    first = Options(**folder.task["options"])
    if options and _as_json(filled_in(options, first)) != _as_json(first):
        message = "--continue keeps the first run's catalogs and selection, and these are others"
        raise UsageError(Problem(message, f"leave them out: run {folder.next_command}"))
    with error_report(Report()), Transaction(last_catalog(first), folder.job) as writes:
        folder.resume()  # Another run may have changed it while this one waited.
        return _continue(folder, Needless.of(fixed, why, drop), progress, writes)


def _as_json(options: Options) -> str:
    return json.dumps(stored_options(options))


def _continue(folder: Work, needless: Needless, progress: Progress, writes: Transaction) -> Port:
    task = folder.task
    options = Options(**task["options"])
    if task["command"] == "new":
        if needless.ids:
            flag = "--fixed" if needless.fixed else "--drop"
            message = f"{flag} is for a patch of the catalog, and this one is not written yet"
            raise UsageError(Problem(message, f"delete {folder.folder}"))
        if not folder.has_files_of(task["id"]):  # The last run died after it had saved the patch.
            folder.tidy()
            return Port(None, None, (PortedPatch(task["id"], MERGED, "it is written"),))
        report = continue_new(folder, options, progress, writes)
        patch = PortedPatch(
            task["id"], MERGED, "it is written", diff=report.diff or b"", saved=report.saved
        )
        return Port(None, report.target, (patch,), tuple(report.notes))
    names = task["from"], task["to"]
    needless = needless.with_earlier_drops(task.get("dropped", {}))
    result = _port(task["ids"], options, names, folder, needless, progress, writes)
    open_ids = {*task["open"], *needless.ids}
    shown = [
        each for each in result.patches if each.id in open_ids or each.needs_a_look or each.saved
    ]
    return replace(result, patches=tuple(shown))


def _port(
    ids: Sequence[str],
    options: Options,
    names: tuple[str, str],
    work: Work,
    needless: Needless,
    progress: Progress,
    writes: Transaction | None,
) -> Port:
    """Carries the patches from the first of `names` to the second. No `writes` is a dry run."""
    catalog = catalog_so_far(options) if writes else catalog_for(options)
    check_options(catalog, options)
    # The options that select, and the image's name, are about the old build alone.
    new_options = Options(arch=options.arch, link_check=options.link_check)
    servers = [*servers_for(catalog, options), *servers_of_patches(catalog, ids)]
    with ExitStack() as stack:
        request = stack.enter_context(open_request(names[0], catalog, options, progress, servers))
        old = Build(request)
        opened = open_request(names[1], catalog, new_options, progress, [old.identity.package])
        new = Build(replace(stack.enter_context(opened), takes_given_image=False))
        # A patch with files in the work folder is finished, even if it is no longer selected.
        held = [name for name in work.task.get("open", []) if name in catalog.patches]
        patches = with_required(catalog, [*_chosen_ids(ids, catalog, old), *held])
        needless.check(for_build(patches, old.identity))
        carrier = Carrier(catalog, old, new, work, dry_run=writes is None)
        carrier.carry_all(patches, needless.fixed, needless.dropped)
        _refuse_changing_other_builds(catalog, carrier.catalog, new)
        if writes is None:
            results = tuple(carrier.results.values())
            return Port(old.identity, new.identity, results, tuple(catalog.notes), dry_run=True)

        results, notes = _save_revisions(writes, carrier, last_catalog(options))
        open_ids = [result.id for result in results if result.outcome == CONFLICT]
        revised = sorted({*work.task.get("revised", []), *carrier.revisions})
        if not open_ids:
            request = replace(new.request, catalog=carrier.catalog)
            notes += update_entry(writes, lock_path(options), request, new.baseline, revised)
    task = {
        "command": "port",
        "from": stored_target(exact_target(names[0], old.identity)),
        "to": stored_target(exact_target(names[1], new.identity)),
        "ids": [result.id for result in results] if ids else [],
        "open": open_ids,
        "revised": revised,
        "edits": carrier.edits_digests,
        "options": stored_options(options),
    }
    if dropped := {name: each for name, each in needless.dropped.items() if name in open_ids}:
        task["dropped"] = dropped
    work.commit(writes, task if open_ids else None)
    folder = str(work.folder) if open_ids else None
    return Port(old.identity, new.identity, results, tuple(notes), folder)


def _save_revisions(
    writes: Transaction, carrier: Carrier, folder: Path
) -> tuple[tuple[PortedPatch, ...], list[str]]:
    """Writes the revised patches into a catalog's folder. Returns all outcomes, and the notes."""
    notes = list(carrier.catalog.notes)
    results = dict(carrier.results)
    for name, revision in carrier.revisions.items():
        place = folder / "patches" / name
        if not place.exists():
            notes.append(f"{name} is copied into {folder}, where it replaces the original")
        save_patch(writes, place, revision.files)
        results[name] = replace(results[name], saved=str(place / "patch.toml"))
    return tuple(results.values()), notes


def _chosen_ids(ids: Sequence[str], catalog: Catalog, old: Build) -> Sequence[str]:
    """The patches that the user names, or else those that are selected for the old build."""
    if isinstance(ids, str):
        raise UsageError(Problem("ids is one string, not a list", "put it in a list"))
    for name in ids:
        if name not in catalog.patches:
            message = f"there is no patch {name!r} to port"
            raise UsageError(Problem(message, did_you_mean(name, catalog.patches)))
    if ids:
        return ids
    try:
        return [patch.id for patch in select(catalog, old.identity, old.request.options).patches]
    except NoManifestError as error:
        remedy = "name the patches to port, or the old build's manifest with --manifest"
        raise NoManifestError(*(each.changed(remedy=remedy) for each in error.problems)) from None


def _refuse_changing_other_builds(before: Catalog, after: Catalog, new: Build) -> None:
    """Refuses variants that would also match another locked build, of any architecture."""
    locks = {key: each for key, each in before.locks.items() if not each.is_for(new.identity)}
    known = {problem.message for problem in catalog_problems(replace(before, locks=locks))}
    remedy = (
        "a variant cannot tell the two builds apart: write a second patch for the new one, or, if "
        "both are meant, delete that entry from the lock and lock it again afterwards"
    )
    for problem in catalog_problems(replace(after, locks=locks)):
        if problem.message not in known:
            raise UsageError(problem.changed(remedy=remedy))

"""`port`: carries patches to another build. What the old build gets never changes.

`trial` plans and merges a patch, `carrying` decides its outcome, and `revising` writes its variant.
Conflicts are left in a work folder, from which `continue_port` takes them up.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from vllm_patchkit.authoring.work_folder import Work, stored_options, stored_target
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import catalog_so_far, last_catalog
from vllm_patchkit.model.options import Options, Progress, StrPath, filled_in, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.lock import lock_path, update_entry
from vllm_patchkit.operations.new import continue_new
from vllm_patchkit.operations.planning import error_report
from vllm_patchkit.operations.port.carrying import Carrier
from vllm_patchkit.operations.port.results import CONFLICT, MERGED, Port, PortedPatch
from vllm_patchkit.operations.port.trial import Build
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.lock_check import catalog_problems
from vllm_patchkit.planner.selection import (
    check_options,
    select,
    servers_for,
    servers_of_patches,
    with_required,
)
from vllm_patchkit.runtime.errors import (
    NoManifestError,
    PatchkitError,
    Problem,
    UsageError,
    did_you_mean,
)
from vllm_patchkit.runtime.store.baseline import Baseline

__all__ = ["Port", "PortedPatch", "continue_port", "port"]

_DEFAULT_REASON = "upstream has fixed this in its own way"


def port(
    ids: Sequence[str],
    options: Options,
    *,
    source: StrPath,
    target: StrPath,
    work: StrPath | None = None,
    fixed: Sequence[str] = (),
    why: str | None = None,
    progress: Progress = silent,
) -> Port:
    """Carries patches from `source` to `target`; by default, those selected for `source`.

    Variants go into the last of `options.catalogs`, and conflicts into `work`. The patches in
    `fixed` are recorded as no longer needed, for the reason `why`.
    """
    names = os.fspath(source), os.fspath(target)
    reasons = _reasons(fixed, why)
    folder = Work(work)
    with error_report(Report()), Transaction(last_catalog(options), "port") as writes:
        return _port(ids, options, names, folder, reasons, progress, writes)


def continue_port(
    work: StrPath | None = None,
    *,
    fixed: Sequence[str] = (),
    why: str | None = None,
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
        return _continue(folder, fixed, why, progress, writes)


def _as_json(options: Options) -> str:
    return json.dumps(stored_options(options))


def _continue(
    folder: Work, fixed: Sequence[str], why: str | None, progress: Progress, writes: Transaction
) -> Port:
    task = folder.task
    options = Options(**task["options"])
    if task["command"] == "new":
        if fixed:
            message = "--fixed is for a patch of the catalog, and this one is not written yet"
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
    result = _port(task["ids"], options, names, folder, _reasons(fixed, why), progress, writes)
    open_ids = {*task["open"], *fixed}
    shown = [
        each
        for each in result.patches
        if each.id in open_ids or each.outcome == CONFLICT or each.saved
    ]
    return replace(result, patches=tuple(shown))


def _reasons(fixed: Sequence[str], why: str | None) -> dict[str, str]:
    """The reason to record for each patch that the user calls fixed."""
    if isinstance(fixed, str):
        raise UsageError(Problem("fixed is one string, not a list", "put it in a list"))
    if why and not fixed:
        raise UsageError(Problem("--why needs --fixed", "name the patch with --fixed ID"))
    return dict.fromkeys(fixed, (why or "").strip() or _DEFAULT_REASON)


def _port(
    ids: Sequence[str],
    options: Options,
    names: tuple[str, str],
    work: Work,
    fixed: dict[str, str],
    progress: Progress,
    writes: Transaction,
) -> Port:
    """Carries the patches from the first of `names` to the second, and saves the result."""
    catalog = catalog_so_far(options)
    check_options(catalog, options)
    # The options that select, and the image's name, are about the old build alone.
    new_options = Options(arch=options.arch, link_check=options.link_check)
    servers = [*servers_for(catalog, options), *servers_of_patches(catalog, ids)]
    with (
        _opened(names[0], catalog, options, progress, servers) as old,
        _opened(names[1], catalog, new_options, progress, [old.identity.package]) as new,
    ):
        # A patch with files in the work folder is finished, even if it is no longer selected.
        held = [name for name in work.task.get("open", []) if name in catalog.patches]
        patches = with_required(catalog, [*_chosen_ids(ids, catalog, old), *held])
        _check_fixed_ids(fixed, [patch.id for patch in patches])
        carrier = Carrier(catalog, old, new, work)
        carrier.carry_all(patches, fixed)
        _refuse_changing_other_builds(catalog, carrier.catalog, new)

        results, notes = _save_revisions(writes, carrier, last_catalog(options))
        open_ids = [result.id for result in results if result.outcome == CONFLICT]
        revised = sorted({*work.task.get("revised", []), *carrier.revisions})
        if not open_ids:
            request = replace(new.request, catalog=carrier.catalog)
            notes += update_entry(writes, lock_path(options), request, new.baseline, revised)
    task = {
        "command": "port",
        "from": stored_target(names[0]),
        "to": stored_target(names[1]),
        "ids": [result.id for result in results] if ids else [],
        "open": open_ids,
        "revised": revised,
        "edits": carrier.edits_digests,
        "options": stored_options(options),
    }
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
        revision.save(writes, place)
        results[name] = replace(results[name], saved=str(place / "patch.toml"))
    return tuple(results.values()), notes


@contextmanager
def _opened(
    name: str, catalog: Catalog, options: Options, progress: Progress, servers: Sequence[str]
) -> Iterator[Build]:
    """The build that a TARGET names."""
    with open_request(name, catalog, options, progress, servers) as (request, tree):
        baseline = Baseline(tree)
        identity = request.identify(baseline)
        selected = []
        with suppress(PatchkitError):  # A new build may have no manifest yet.
            selected = [patch.id for patch in select(catalog, identity, options).patches]
        yield Build(request, baseline, identity, selected)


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


def _check_fixed_ids(fixed: Iterable[str], ids: Sequence[str]) -> None:
    """Raises UsageError if --fixed names a patch that is not among those being ported."""
    for name in sorted(fixed):
        if name not in ids:
            message = f"--fixed names {name}, which is not being ported"
            raise UsageError(Problem(message, did_you_mean(name, ids)))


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

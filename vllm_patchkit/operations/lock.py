"""`lock`: writes down what each build gets, so that an edit for one build cannot break another."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.lock_file import lock_text
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import catalog_so_far, last_catalog
from vllm_patchkit.model.lock import LOCK_FILE, LockedBuild, LockedSelection
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.results import JSON_FORMAT, Report, State
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    plan_or_refuse,
    refuse_unknown,
)
from vllm_patchkit.operations.sources import FrontendOnly, sources_of_builds, work_on
from vllm_patchkit.planner.lock_check import catalog_problems, digests_of, manifest_now
from vllm_patchkit.runtime.errors import (
    ConflictError,
    NoManifestError,
    PatchkitError,
    Problem,
    SystemFailureError,
    UsageError,
)
from vllm_patchkit.runtime.files import hash_file
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Layered


@dataclass(frozen=True)
class Lock:
    """A catalog's lock, as it was written or checked.

    `builds` names each entry. `results` has a report for each target that was locked, and
    `problems` what a check has found.
    """

    path: str
    builds: tuple[str, ...]
    results: tuple[Report, ...] = ()
    problems: tuple[Problem, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether no edit of the catalog changes a locked build."""
        return not self.problems

    def to_json(self) -> dict[str, object]:
        document: dict[str, object] = {
            "format": JSON_FORMAT,
            "path": self.path,
            "builds": list(self.builds),
            "results": [report.to_json() for report in self.results],
            "passed": self.passed,
        }
        if self.problems:
            document["error"] = ConflictError(*self.problems).to_json()
        return document


def lock(targets: Sequence[StrPath], options: Options, *, progress: Progress = silent) -> Lock:
    """Writes these targets' entries into the lock of the last of `options.catalogs`."""
    if isinstance(targets, str | os.PathLike):
        raise UsageError(Problem("targets is one value, not a list", "put it in a list"))
    if not targets:
        raise UsageError(Problem("there is no target to lock", "name one, or give --check"))
    _refuse_adjustments(options)
    path = lock_path(options)
    with Transaction(last_catalog(options), "lock") as writes:
        catalog = catalog_so_far(options)
        builds, reports = _entries_for(targets, catalog, options, progress)
        _refuse_lookalikes(builds)
        entries = _save_entries(writes, path, catalog, builds)
        writes.commit()
    return Lock(str(path), _names(entries), tuple(reports))


def _entries_for(
    targets: Sequence[StrPath], catalog: Catalog, options: Options, progress: Progress
) -> tuple[list[LockedBuild], list[Report]]:
    """The entry of each build that the targets name, and the report on it."""
    builds = []
    reports = []
    sources = sources_of_builds(targets)
    for source in sources:
        found = work_on(source, catalog, options, progress, _entry_for)
        if not isinstance(found, FrontendOnly):
            build, report = found
            builds.append(build)
            reports.append(report)
    return builds, reports


def check_lock(options: Options = DEFAULT_OPTIONS) -> Lock:
    """Says whether an edit of the catalog changes a locked build. It reads no target."""
    path = lock_path(options)
    catalog = catalog_for(options)
    if not catalog.locks:
        remedy = "write one with `vllm-patchkit lock TARGET`"
        raise UsageError(Problem("there is no locked build to check", remedy, file=str(path)))
    return Lock(str(path), _names(catalog.locks.values()), (), tuple(catalog_problems(catalog)))


def lock_path(options: Options) -> Path:
    """The lock of the catalog that is written to. It need not exist."""
    return last_catalog(options) / LOCK_FILE


def _entry_for(request: Request, baseline: Baseline) -> tuple[LockedBuild, Report]:
    """A target's entry as the catalog now is, and the report on its manifest's own patches.

    It raises an error unless those patches, and each profile's, can be planned.
    """
    given = request.options
    options = Options(
        image=given.image, arch=given.arch, manifest=given.manifest, link_check=given.link_check
    )
    request = replace(request, options=options, catalog=replace(request.catalog, locks={}))
    outcome = plan_or_refuse(request, baseline)
    selection = outcome.selection
    assert selection.manifest and selection.matched_by
    profiles = {}
    for name in selection.manifest.profiles:
        with_profile = replace(request, options=replace(options, profiles=[name]))
        profiles[name] = _locked_selection(plan_or_refuse(with_profile, baseline))
    identity = selection.identity
    build = LockedBuild(
        manifest=selection.manifest.name,
        version=identity.version,
        commit=identity.commit,
        arch=identity.arch,
        image=selection.matching_image,
        by_name=selection.matched_by == "name",
        own=_locked_selection(outcome),
        profiles=profiles,
        package=identity.package,
    )
    return build, outcome.report


def update_entry(
    writes: Transaction,
    path: Path,
    request: Request,
    baseline: Baseline,
    revised: Sequence[str] | None = None,
) -> list[str]:
    """Writes one target's entry if there is a lock at `path`, and returns a note that says so.

    With `revised`, an entry that is there already may change only in those patches.
    """
    if not path.exists():
        return []
    try:
        build, _ = _entry_for(request, baseline)
    except NoManifestError:
        return ["the build has no manifest yet: `pin` writes one, and its entry in the lock"]
    except SystemFailureError:  # such as a failed download, which a rerun may get
        raise
    except PatchkitError as error:
        why = error.problems[0].changed(excerpt=None, remedy="fix that, and run `lock` on it")
        return [f"the build's entry in {path} is not written: {why}"]
    old = request.catalog.locks.get(build.key)
    if old and revised is not None:
        others = sorted(_changed_patches(old, build) - set(revised))
        if others:
            return [
                f"the build's entry in {path} is not written, since an edit that this run did not "
                f"make changes {', '.join(others)}: undo it, or run `lock` on the build"
            ]
    _save_entries(writes, path, request.catalog, [build])
    return [f"the build's entry in {path} is written"]


def _save_entries(
    writes: Transaction, path: Path, catalog: Catalog, builds: Sequence[LockedBuild]
) -> list[LockedBuild]:
    """Puts these entries into the lock at `path`, and returns all the entries that it then has."""
    entries = {}
    for old in catalog.locks.values():
        if Path(old.origin) == path and not _is_replaced(old, builds, catalog):
            entries[old.key] = old
    entries |= {build.key: build for build in builds}
    writes.save(path, lock_text(entries.values()).encode())
    return list(entries.values())


def _is_replaced(old: LockedBuild, builds: Sequence[LockedBuild], catalog: Catalog) -> bool:
    """Whether an old entry's build is locked again, and it now selects a new entry's manifest.

    It is also replaced if it selects no manifest any more.
    """
    new_manifests = [new.manifest for new in builds if new.is_for(old.identity)]
    if not new_manifests:
        return False
    manifest = manifest_now(catalog, old)
    return manifest is None or manifest in new_manifests


def _changed_patches(old: LockedBuild, new: LockedBuild) -> set[str]:
    """The ids of the patches that only one entry has, or that differ between the two."""
    return {name for name, _ in _ids_and_digests(old) ^ _ids_and_digests(new)}


def _ids_and_digests(build: LockedBuild) -> set[tuple[str, str]]:
    return {pair for selection in build.selections for pair in selection.patches.items()}


def _locked_selection(outcome: Outcome) -> LockedSelection:
    """What the lock keeps of a plan."""
    refuse_unknown(outcome.report, "lock the image itself, or an install of it")
    fixed = []
    paths: set[str] = set()
    for result in outcome.plan.results:
        if result.state is State.FIXED:
            fixed.append(result.id)
        else:
            paths.update(result.files)
    patches = outcome.selection.patches
    patched = Layered(outcome.loaded.tree, outcome.plan.files)
    return LockedSelection(
        patches=digests_of(patches),
        files={path: hash_file(patched.read(path)) for path in paths},
        fixed=tuple(fixed),
        requires={patch.id: patch.requires for patch in patches if patch.requires},
        link_check_allows={p.id: p.link_check_allows for p in patches if p.link_check_allows},
    )


def _refuse_adjustments(options: Options) -> None:
    if options.patches or options.with_patches or options.without_patches or options.ignore_fixed:
        message = "a lock holds what the manifest gives, so it takes no option that changes that"
        raise UsageError(Problem(message, "drop --patch, --with, --without and --ignore-fixed"))


def _refuse_lookalikes(builds: Sequence[LockedBuild]) -> None:
    """Refuses two targets that would share an entry, but whose patched files differ."""
    seen: dict[object, LockedBuild] = {}
    for build in builds:
        other = seen.setdefault(build.key, build)
        if (other.own, other.profiles) != (build.own, build.profiles):
            message = f"two targets are {build.identity.label}, but their patched files differ"
            raise UsageError(Problem(message, "give each a manifest of its own with `pin`"))


def _names(builds: Iterable[LockedBuild]) -> tuple[str, ...]:
    ordered = sorted(builds, key=lambda build: build.key)
    return tuple(f"{build.manifest}: {build.identity.label}" for build in ordered)

"""`lock`: records what each build gets, so that an edit for one build cannot break another."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.catalog.lock_file import lock_text
from vllm_patchkit.catalog.writing import catalog_so_far, last_catalog
from vllm_patchkit.model.lock import LOCK_FILE, LockedBuild, LockedSelection
from vllm_patchkit.model.options import DEFAULT_OPTIONS, Options, Progress, StrPath, silent
from vllm_patchkit.model.results import JSON_FORMAT, Report, State
from vllm_patchkit.operations.planning import (
    Outcome,
    Request,
    catalog_for,
    error_report,
    plan_or_refuse,
    refuse_unknown,
)
from vllm_patchkit.operations.sources import open_source, sources_of
from vllm_patchkit.planner.lock_check import catalog_problems, digests_of, manifest_now
from vllm_patchkit.runtime.errors import (
    ConflictError,
    NoManifestError,
    NoVllmError,
    PatchkitError,
    Problem,
    UsageError,
)
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.files import digest_of
from vllm_patchkit.runtime.other_packages import AsLoaded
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
        """Whether no edit of the catalog reaches a locked build."""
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
    if isinstance(targets, str | os.PathLike) or not targets:
        raise UsageError(Problem("there is no target to lock", "name one, or give --check"))
    _refuse_adjustments(options)
    path = lock_path(options)
    catalog = catalog_so_far(options)
    builds = []
    reports = []
    for source in (each for name in targets for each in sources_of(os.fspath(name))):
        try:
            with open_source(source, catalog, options, progress) as (request, target):
                build, report = entry_for(request, Baseline(target.tree))
        except NoVllmError:
            if not source.may_lack_vllm:
                raise
        else:
            builds.append(build)
            reports.append(report)
    _refuse_lookalikes(builds)
    return Lock(str(path), _names(save_entries(path, catalog, builds)), tuple(reports))


def check_lock(options: Options = DEFAULT_OPTIONS) -> Lock:
    """Says whether an edit of the catalog reaches a locked build. It reads no target."""
    path = lock_path(options)
    catalog = catalog_for(options)
    if not catalog.locks:
        remedy = "write one with `vllm-patchkit lock TARGET`"
        raise UsageError(Problem("there is no locked build to check", remedy, file=str(path)))
    return Lock(str(path), _names(catalog.locks.values()), (), tuple(catalog_problems(catalog)))


def lock_path(options: Options) -> Path:
    """The lock of the catalog that is written to. It need not exist."""
    return last_catalog(options) / LOCK_FILE


def entry_for(request: Request, baseline: Baseline) -> tuple[LockedBuild, Report]:
    """A target's entry as the catalog now is, and the report on its manifest's own patches.

    Raises unless those and each profile can be planned.
    """
    given = request.options
    options = Options(image=given.image, arch=given.arch, manifest=given.manifest)
    options = replace(options, link_check=given.link_check)
    request = replace(request, options=options, catalog=replace(request.catalog, locks={}))
    outcome = plan_or_refuse(request, baseline)
    selection = outcome.selection
    assert selection.manifest and selection.matched_by
    profiles = {}
    for name in selection.manifest.profiles:
        with_profile = replace(request, options=replace(options, profiles=[name]))
        profiles[name] = _locked(plan_or_refuse(with_profile, baseline), baseline)
    identity = selection.identity
    build = LockedBuild(
        manifest=selection.manifest.name,
        version=identity.version,
        commit=identity.commit,
        arch=identity.arch,
        image=selection.matching_image,
        by_name=selection.matched_by == "name",
        own=_locked(outcome, baseline),
        profiles=profiles,
        package=identity.package,
    )
    return build, outcome.report


def update_entry(
    path: Path, request: Request, baseline: Baseline, revised: Sequence[str] | None = None
) -> list[str]:
    """Writes one target's entry if there is a lock at `path`, and gives a note on that.

    With `revised`, an entry that is there already may change only in those patches.
    """
    if not path.exists():
        return []
    try:
        build, _ = entry_for(request, baseline)
    except NoManifestError:
        return ["the build has no manifest yet: `pin` writes one, and its entry in the lock"]
    except PatchkitError as error:
        why = error.problems[0].changed(excerpt=None, remedy="mend that, and run `lock` on it")
        return [f"the build's entry in {path} is not written: {why}"]
    old = request.catalog.locks.get(build.key)
    if old and revised is not None and (others := _changed_patches(old, build) - {*revised}):
        return [
            f"the build's entry in {path} is not written, since an edit that this run did not make "
            f"changes {', '.join(sorted(others))}: undo it, or run `lock` on the build"
        ]
    save_entries(path, request.catalog, [build])
    return [f"the build's entry in {path} is written"]


def save_entries(path: Path, catalog: Catalog, builds: Sequence[LockedBuild]) -> list[LockedBuild]:
    """Puts these entries into the lock at `path`, and returns all that it then has.

    An old entry of one of these builds goes if it has lost its manifest, or a new one takes over.
    """
    entries = {}
    for old in catalog.locks.values():
        heirs = [new.manifest for new in builds if new.is_for(old.identity)]
        is_replaced = False
        if heirs:
            manifest = manifest_now(catalog, old)
            is_replaced = manifest is None or manifest in heirs
        if Path(old.origin) == path and not is_replaced:
            entries[old.key] = old
    entries |= {build.key: build for build in builds}
    save(path, lock_text(entries.values()).encode())
    return list(entries.values())


def _changed_patches(old: LockedBuild, new: LockedBuild) -> set[str]:
    """The ids of the patches that only one entry has, or that differ between the two."""
    before, after = (
        {pair for each in (build.own, *build.profiles.values()) for pair in each.patches.items()}
        for build in (old, new)
    )
    return {name for name, _ in before ^ after}


def _locked(outcome: Outcome, baseline: Baseline) -> LockedSelection:
    """The digests of a plan's patches, and the hashes of their files."""
    with error_report(outcome.report):
        refuse_unknown(outcome.report, "lock the image itself, or an install of it")
    patched = Layered(AsLoaded(baseline, outcome.update.elsewhere), outcome.plan.files)
    paths = {
        p for result in outcome.plan.results if result.state != State.FIXED for p in result.files
    }
    files = {path: digest_of(patched.read(path)) for path in paths}
    return LockedSelection(digests_of(outcome.selection.patches), files)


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

"""Checks a catalog, or one plan, against what its lock says that a build gets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.editor import named_files
from vllm_patchkit.model.lock import LockedBuild, LockedSelection
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patch_digest import effect_digest
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.planner.plan import Plan
from vllm_patchkit.planner.selection import Selection, select
from vllm_patchkit.runtime.errors import PatchkitError, Problem
from vllm_patchkit.runtime.files import digest_of
from vllm_patchkit.runtime.trees import Layered, Tree

_REMEDY = (
    "if this was meant for another build, undo it and use `port`, which makes a variant; if it is "
    "meant for this one, run `vllm-patchkit lock` on its image and review the change"
)


def digests_of(patches: Iterable[Patch]) -> dict[str, str]:
    """What the lock keeps of each selected patch."""
    return {patch.id: effect_digest(patch) for patch in patches}


def catalog_problems(catalog: Catalog) -> list[Problem]:
    """A problem for each way in which an edit of the catalog has reached a locked build."""
    return [
        _problem(build, change)
        for build in catalog.locks.values()
        for change in dict.fromkeys(_catalog_changes(catalog, build))
    ]


def manifest_now(catalog: Catalog, build: LockedBuild) -> str | None:
    """The manifest that a locked build selects today, if there is one and no tie."""
    try:
        manifest = _select_for(catalog, build).manifest
    except PatchkitError:
        return None
    return manifest.name if manifest else None


def check_plan(
    catalog: Catalog, selection: Selection, options: Options, plan: Plan, tree: Tree
) -> tuple[list[Problem], list[str]]:
    """The problems of a plan that gives a locked build other bytes, and notes on what was checked.

    `tree` is the baseline that it was planned on.
    """
    builds = [build for build in catalog.locks.values() if build.is_for(selection.identity)]
    manifest = selection.manifest.name if selection.manifest else None
    chose_by_hand = options.patches or options.manifest
    if not chose_by_hand and all(build.manifest != manifest for build in builds):
        # It is another image of the same build, unless an entry has lost its manifest to this one.
        moved = [build for build in builds if manifest_now(catalog, build) == manifest]
        return [_problem(build, _other_manifest(manifest)) for build in moved], []
    if not builds:
        return [], []
    build = next((each for each in builds if each.manifest == manifest), builds[0])
    digests = digests_of(selection.patches)

    reason = _why_only_digests(build, selection, options, plan)
    if reason:
        locked = {
            k: v for each in (build.own, *build.profiles.values()) for k, v in each.patches.items()
        }
        shared = {name: locked[name] for name in digests if name in locked}
        changes = _patch_changes(shared, {name: digests[name] for name in shared})
        note = f"only the digests of the locked patches were checked, since {reason}"
        return [_problem(build, change) for change in changes], [note]

    entry = build.profiles.get(options.profiles[0]) if options.profiles else build.own
    if entry is None:
        return [_problem(build, f"its profile {options.profiles[0]} is not in the lock")], []
    changed = list(_patch_changes(entry.patches, digests))
    if not changed and not plan.has_conflict:
        changed = list(_file_changes(entry, plan, tree))
    return [_problem(build, change) for change in changed], []


def _why_only_digests(
    build: LockedBuild, selection: Selection, options: Options, plan: Plan
) -> str | None:
    """Why the lock does not say which bytes this run should give; None if it does."""
    if options.patches or options.with_patches or options.without_patches or options.ignore_fixed:
        return "options change the selection"
    if len(set(options.profiles)) > 1:
        return "the lock has each profile by itself"
    if selection.manifest is None or selection.manifest.name != build.manifest:
        return f"this build is locked under the manifest {build.manifest}"
    if any(result.state is State.UNKNOWN for result in plan.results):
        return "this target cannot show all the files"
    return None


def _select_for(catalog: Catalog, build: LockedBuild, *profiles: str) -> Selection:
    options = Options(manifest=build.manifest if build.by_name else None, profiles=profiles)
    return select(catalog, build.identity, options)


def _catalog_changes(catalog: Catalog, build: LockedBuild) -> Iterator[str]:
    """How what the catalog selects for a locked build differs from its entry."""
    try:
        selection = _select_for(catalog, build)
        assert selection.manifest
        if selection.manifest.name != build.manifest:
            yield _other_manifest(selection.manifest.name)
            return
        yield from _selection_changes(build.own, selection.patches)
        for name in sorted({*build.profiles, *selection.manifest.profiles}):
            if name not in build.profiles:
                yield f"its profile {name} is not in the lock"
            else:
                patches = _select_for(catalog, build, name).patches
                yield from _selection_changes(build.profiles[name], patches)
    except PatchkitError as error:
        yield f"it would now stop: {error.problems[0].message}"


def _selection_changes(entry: LockedSelection, patches: Sequence[Patch]) -> Iterator[str]:
    """How the patches differ from an entry's: in themselves, or in how they stand to each other."""
    yield from _patch_changes(entry.patches, digests_of(patches))
    places = {name: place for place, name in enumerate(entry.patches)}
    for first, second in combinations([each for each in patches if each.id in places], 2):
        if first.id in second.conflicts or second.id in first.conflicts:
            yield f"it would now stop: {first.id} conflicts with {second.id}"
        if places[first.id] > places[second.id] and _files_of(first) & _files_of(second):
            yield f"it would get {first.id} before {second.id}, and both edit one file"


def _files_of(patch: Patch) -> set[str]:
    return {path for edit in patch.edits for path in named_files(edit)}


def _patch_changes(locked: Mapping[str, str], found: Mapping[str, str]) -> Iterator[str]:
    for name in sorted({*locked, *found}):
        if name not in found:
            yield f"it would no longer get {name}"
        elif name not in locked:
            yield f"it would also get {name}"
        elif locked[name] != found[name]:
            yield f"it would get another version of {name}"


def _file_changes(entry: LockedSelection, plan: Plan, tree: Tree) -> Iterator[str]:
    patched = Layered(tree, plan.files)
    for path in sorted({*entry.files, *plan.files}):
        if path not in entry.files or digest_of(patched.read(path)) != entry.files[path]:
            yield f"it would get other bytes in {path}, although its patches are the same"


def _other_manifest(name: str | None) -> str:
    return f"it would get the manifest {name}" if name else "no manifest would match it"


def _problem(build: LockedBuild, change: str) -> Problem:
    message = f"{build.identity.label} is locked under the manifest {build.manifest}, but {change}"
    return Problem(message, _REMEDY, file=build.origin)

"""Checks a catalog, or one plan, against what its lock says that a build gets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.overlay import Overlay
from vllm_patchkit.model.lock import LockedBuild, LockedSelection
from vllm_patchkit.model.options import Options
from vllm_patchkit.model.patch_digest import effect_digest
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.planner.conditions import declared_conflicts
from vllm_patchkit.planner.plan import Plan, in_working_order
from vllm_patchkit.planner.selection import Selection, pinned_patches, select
from vllm_patchkit.runtime.errors import PatchkitError, Problem
from vllm_patchkit.runtime.files import hash_file
from vllm_patchkit.runtime.images import same_image
from vllm_patchkit.runtime.trees import Layered, Tree

_REMEDY = (
    "if this was meant for another build, undo it and use `port`, which makes a variant; if it is "
    "meant for this one, run `vllm-patchkit lock` on its image and review the change"
)
_LINE_ENDS_REMEDY = (
    "git may have changed them: put `* -text` into the catalog's .gitattributes, and check the "
    "files out again"
)


class _LockChange(NamedTuple):
    """One way in which a build would no longer get what is locked."""

    text: str
    remedy: str = _REMEDY


def digests_of(patches: Iterable[Patch]) -> dict[str, str]:
    """The digest that the lock keeps of each patch, by id."""
    return {patch.id: effect_digest(patch) for patch in patches}


def overlaid_without_base(form: Patch) -> list[str]:
    """The files that the patch overlays, and does not say what they were."""
    overlays = [edit for edit in form.edits if isinstance(edit, Overlay)]
    return [edit.file for edit in overlays if not edit.base_sha256 and not edit.creates]


def catalog_problems(catalog: Catalog) -> list[Problem]:
    """A problem for each way in which an edit of the catalog has changed a locked build."""
    problems = []
    for build in catalog.locks.values():
        problems += _problems(build, _catalog_changes(catalog, build))
    return problems


def manifest_now(catalog: Catalog, build: LockedBuild) -> str | None:
    """The manifest that a locked build selects today, if there is one and no tie."""
    try:
        return _manifest_of(_select_for(catalog, build))
    except PatchkitError:
        return None


def check_plan(
    catalog: Catalog, selection: Selection, options: Options, plan: Plan, tree: Tree
) -> tuple[list[Problem], list[str]]:
    """The problems of a plan that gives a locked build other bytes, and notes on what was checked.

    `tree` is the baseline that it was planned on.
    """
    builds = [build for build in catalog.locks.values() if build.is_for(selection.identity)]
    manifest = _manifest_of(selection)
    is_chosen_by_hand = bool(options.patches or options.manifest)
    if not is_chosen_by_hand and (problems := _manifest_problems(catalog, builds, selection)):
        return problems, []

    to_check = [build for build in builds if build.manifest == manifest]
    if is_chosen_by_hand and not to_check:
        to_check = builds
    problems = []
    notes = []
    for build in to_check:
        if reason := _why_only_digests(build, selection, options, plan):
            changes = _digest_changes(build, selection.patches)
            notes = [f"only the digests of the locked patches were checked, since {reason}"]
        else:
            patches = _to_compare(catalog, build, selection)
            changes = _plan_changes(build, patches, options.profiles, plan, tree)
        problems += _problems(build, changes)
    return problems, notes


# One plan against the lock


def _manifest_problems(
    catalog: Catalog, builds: Sequence[LockedBuild], selection: Selection
) -> list[Problem]:
    """A problem for each entry of this build that is locked under another manifest."""
    manifest = _manifest_of(selection)
    if any(build.manifest == manifest for build in builds):
        # Another image's entry must not stop the image that is locked under this manifest.
        builds = _entries_for_image(builds, selection.identity.image)
    problems = []
    for build in builds:
        if build.manifest != manifest and manifest_now(catalog, build) == manifest:
            problems += _problems(build, [_other_manifest(manifest)])
    return problems


def _entries_for_image(builds: Sequence[LockedBuild], image: str | None) -> list[LockedBuild]:
    """The entries that name this image, or else those that name no image."""
    named = [build for build in builds if image and build.image and same_image(image, build.image)]
    return named or [build for build in builds if not build.image]


def _why_only_digests(
    build: LockedBuild, selection: Selection, options: Options, plan: Plan
) -> str | None:
    """Why the lock does not say which bytes this run should give; None if it does."""
    if options.patches or options.with_patches or options.without_patches or options.ignore_fixed:
        return "options change the selection"
    if len(set(options.profiles)) > 1:
        return "the lock has each profile by itself"
    if _manifest_of(selection) != build.manifest:
        return f"this build is locked under the manifest {build.manifest}"
    if any(result.state is State.UNKNOWN for result in plan.results):
        return "this target cannot show all the files"
    return None


def _digest_changes(build: LockedBuild, patches: Sequence[Patch]) -> Iterator[_LockChange]:
    """How those of the patches that the entry has differ from their locked versions."""
    locked: dict[str, str] = {}
    for entry in build.selections:
        locked.update(entry.patches)
    found = [patch for patch in patches if patch.id in locked]
    return _patch_changes({patch.id: locked[patch.id] for patch in found}, found)


def _plan_changes(
    build: LockedBuild, patches: Sequence[Patch], profiles: Sequence[str], plan: Plan, tree: Tree
) -> Iterator[_LockChange]:
    """How a plan differs from the entry: in its patches, or else in its files."""
    entry = build.own
    if profiles:
        if profiles[0] not in build.profiles:
            yield _unlocked_profile(profiles[0])
            return
        entry = build.profiles[profiles[0]]
    changes = list(_patch_changes(entry.patches, patches))
    yield from changes
    if not changes and not plan.has_conflict:
        yield from _file_changes(entry, plan, tree)


def _file_changes(entry: LockedSelection, plan: Plan, tree: Tree) -> Iterator[_LockChange]:
    patched = Layered(tree, plan.files)
    for path in sorted({*entry.files, *plan.files}):
        if path not in entry.files or hash_file(patched.read(path)) != entry.files[path]:
            yield _LockChange(
                f"it would get other bytes in {path}, although its patches are the same"
            )


# The catalog against the lock


def _options_for(build: LockedBuild, *profiles: str) -> Options:
    return Options(manifest=build.manifest if build.by_name else None, profiles=profiles)


def _select_for(catalog: Catalog, build: LockedBuild, *profiles: str) -> Selection:
    return select(catalog, build.identity, _options_for(build, *profiles))


def _catalog_changes(catalog: Catalog, build: LockedBuild) -> Iterator[_LockChange]:
    """How what the catalog selects for a locked build differs from its entry."""
    try:
        selection = _select_for(catalog, build)
        assert selection.manifest
        if selection.manifest.name != build.manifest:
            yield _other_manifest(selection.manifest.name)
            return
        pinned = pinned_patches(catalog, build.identity, _options_for(build))
        yield from _selection_changes(build.own, _to_compare(catalog, build, selection), pinned)
        for name in sorted({*build.profiles, *selection.manifest.profiles}):
            if name not in build.profiles:
                yield _unlocked_profile(name)
            else:
                patches = _to_compare(catalog, build, _select_for(catalog, build, name))
                yield from _selection_changes(build.profiles[name], patches, pinned)
    except PatchkitError as error:
        yield _LockChange(f"it would now stop: {error.problems[0].message}")


def _selection_changes(
    entry: LockedSelection, patches: Sequence[Patch], pinned: Sequence[str]
) -> Iterator[_LockChange]:
    """How the patches differ from an entry's: in their edits, their order or their other keys."""
    yield from _patch_changes(entry.patches, patches)
    locked = [patch for patch in patches if patch.id in entry.patches]

    yield from _order_changes(entry, locked)

    active = [patch for patch in locked if not patch.fixed and patch.id not in entry.fixed]
    for name, other in declared_conflicts(active):
        yield _LockChange(f"it would now stop: {name} conflicts with {other}")
    for patch in active:
        if patch.id not in pinned and (paths := overlaid_without_base(patch)):
            yield _LockChange(
                f"it would now stop: the overlay of {paths[0]} in {patch.id} needs base_sha256"
            )

    for patch in locked:
        yield from _lost_names(patch, "requires", entry.requires)
        yield from _lost_names(patch, "link_check_allows", entry.link_check_allows)


def _order_changes(entry: LockedSelection, patches: Sequence[Patch]) -> Iterator[_LockChange]:
    """A change for each two patches of one file that the planner would now take in other order."""
    by_id = {patch.id: patch for patch in patches}
    as_locked = [
        replace(by_id[name], requires=entry.requires.get(name, ()))
        for name in entry.patches
        if name in by_id
    ]
    places = {patch.id: place for place, patch in enumerate(in_working_order(as_locked))}
    for first, second in combinations(in_working_order(patches), 2):
        if places[first.id] > places[second.id] and set(first.files) & set(second.files):
            yield _LockChange(f"it would get {first.id} before {second.id}, and both edit one file")


def _lost_names(
    patch: Patch, key: str, locked: Mapping[str, Sequence[str]]
) -> Iterator[_LockChange]:
    """A change for each name that the patch had under `key` when it was locked, and lacks now."""
    for name in locked.get(patch.id, ()):
        if name not in getattr(patch, key):
            yield _LockChange(f"it may now stop: {patch.id} no longer has {name} in its {key}")


# What both checks use


def _to_compare(catalog: Catalog, build: LockedBuild, selection: Selection) -> list[Patch]:
    """The selected patches, less those that a shipped manifest has gained since the lock.

    Their `fixed_when` leaves them out of most builds. If one does change a file, the run stops.
    """
    gained = set()
    if build.manifest in catalog.shipped_manifests:
        locked = {name for entry in build.selections for name in entry.patches}
        gained = set(catalog.shipped_patches) - locked
    return [patch for patch in selection.patches if patch.id not in gained]


def _manifest_of(selection: Selection) -> str | None:
    return selection.manifest.name if selection.manifest else None


def _patch_changes(locked: Mapping[str, str], patches: Sequence[Patch]) -> Iterator[_LockChange]:
    found = {patch.id: patch for patch in patches}
    for name in sorted({*locked, *found}):
        if name not in found:
            yield _LockChange(f"it would no longer get {name}")
        elif name not in locked:
            yield _LockChange(f"it would also get {name}")
        elif locked[name] == effect_digest(found[name]):
            continue
        elif locked[name] in _digests_with_other_line_ends(found[name]):
            text = f"the files of {name} have other line ends (CRLF or LF) than when it was locked"
            yield _LockChange(text, _LINE_ENDS_REMEDY)
        else:
            yield _LockChange(f"it would get another version of {name}")
    # No file's hash shows this order, which decides what the scripts and the wheels leave.
    with_steps = [patch.id for patch in patches if patch.has_steps and patch.id in locked]
    if with_steps != [name for name in locked if name in with_steps]:
        yield _LockChange(f"it would run the steps of {', '.join(with_steps)} in another order")


def _digests_with_other_line_ends(patch: Patch) -> Iterator[str]:
    """The patch's digest with LF in all its diffs and overlays, and then with CRLF."""
    for end in (b"\n", b"\r\n"):
        edits = []
        for edit in patch.edits:
            files = {name: data for name, data in vars(edit).items() if isinstance(data, bytes)}
            changes = {name: _with_line_end(data, end) for name, data in files.items()}
            edits.append(replace(edit, **changes))
        yield effect_digest(replace(patch, edits=tuple(edits)))


def _with_line_end(data: bytes, end: bytes) -> bytes:
    if b"\0" in data:  # git leaves a binary file as it is
        return data
    return data.replace(b"\r\n", b"\n").replace(b"\n", end)


def _other_manifest(name: str | None) -> _LockChange:
    return _LockChange(
        f"it would get the manifest {name}" if name else "no manifest would match it"
    )


def _unlocked_profile(name: str) -> _LockChange:
    return _LockChange(f"its profile {name} is not in the lock")


def _problems(build: LockedBuild, changes: Iterable[_LockChange]) -> list[Problem]:
    """A problem for each change to a locked build, without repeats."""
    locked = f"{build.identity.label} is locked under the manifest {build.manifest}"
    return [
        Problem(f"{locked}, but {change.text}", change.remedy, file=build.origin)
        for change in dict.fromkeys(changes)
    ]

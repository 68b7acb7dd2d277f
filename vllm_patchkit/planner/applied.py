"""Finds the catalog's patches in files that someone has edited in place.

`new --from-edits` leaves those patches out of a new one. `apply` and `revert` take an edited file
as it is if they give its very bytes, since the catalog then holds all of the edit.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.edits.diff.comparing import changed_ranges
from vllm_patchkit.edits.overlay import OverlaySource, downloads_of
from vllm_patchkit.edits.undoing import as_shipped
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.planner.plan import Plan, Rules, make_plan
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import File, hash_file
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Layered, Tree


class Replay:
    """Plans any of a catalog's patches for the build whose `baseline` this is."""

    def __init__(
        self,
        baseline: Baseline,
        catalog: Catalog,
        identity: Identity,
        rules: Rules,
        fetch: OverlaySource,
    ) -> None:
        self.baseline = baseline
        self.catalog = catalog
        self.identity = identity
        self.rules = rules
        self._fetch = fetch
        self.written_ids = _written_ids(baseline)

    def patches(self, ids: Iterable[str]) -> list[Patch]:
        """Those of these patches that the catalog has, each after those that it requires."""
        known = [name for name in ids if name in self.catalog.patches]
        patches = []
        for patch in with_required(self.catalog, known):
            form = patch.for_build(self.identity)
            if patch.id in self.written_ids:  # perhaps with --ignore-fixed
                form = replace(form, fixed_when=())
            patches.append(form)
        return patches

    def plan(self, tree: Tree, patches: Sequence[Patch]) -> Plan:
        """The plan for these patches on a tree, without the link check."""
        rules = replace(self.rules, link_check=False)
        return make_plan(tree, Record(tree), patches, rules, self._fetch)

    def result(self, tree: Tree, patches: Sequence[Patch]) -> Tree:
        """The tree with these patches. One that has a conflict changes nothing."""
        return Layered(tree, self.plan(tree, patches).files)

    def patches_in(
        self, paths: Collection[str], originals: Tree, known_ids: Iterable[str]
    ) -> list[Patch]:
        """The patches that are known to be applied, and then those whose changes `paths` hold.

        An edit by hand that equals a shipped patch stays the user's: no job need select that one.
        """
        ids = list(known_ids)
        candidates = [
            patch.id
            for patch in self.catalog.patches.values()
            if not set(patch.for_build(self.identity).files).isdisjoint(paths)
            and not downloads_of(patch)
            and patch.id not in self.catalog.shipped_patches
        ]
        while True:
            patches = self.patches(ids)
            taken = {patch.id for patch in patches}
            so_far = self.result(originals, patches)
            gains = {
                name: self._lines_explained(originals, so_far, [*ids, name])
                for name in candidates
                if name not in taken
            }
            candidates = [name for name, gain in gains.items() if gain]
            if not candidates:
                return patches
            # The largest comes first, since a patch that is a part of it would stand in its way.
            ids.append(max(candidates, key=gains.__getitem__))

    def _lines_explained(self, originals: Tree, so_far: Tree, ids: Sequence[str]) -> int:
        """How many lines these patches change beyond `so_far`; 0 unless the files have them all."""
        plan = self.plan(originals, self.patches(ids))
        lines = 0
        for path, file in plan.files.items():
            before = so_far.read(path)
            if not lies_between(before, file, self.baseline.current.read(path)):
                return 0
            lines += _distance(before, file)
        return lines


def lies_between(start: File | None, middle: File | None, end: File | None) -> bool:
    """Whether the change from `start` to `middle` is a part of that from `start` to `end`."""
    return _distance(start, middle) + _distance(middle, end) <= _distance(start, end)


def with_saved_edits(replay: Replay, selected_ids: Sequence[str]) -> Baseline:
    """The baseline, with the edited files taken as the result of the patches that give them.

    Raises ConflictError for an edited file that no patches of the catalog give.
    """
    baseline = replay.baseline
    edited = baseline.edited.keys()
    patches, saved = _saved_in(replay, baseline, selected_ids)
    # A stored original may itself hold an edit by hand, which has been changed again since.
    if shipped := _shipped_files(replay, edited - saved.keys()):
        patches, saved = _saved_in(replay, Layered(baseline, shipped), selected_ids)
    if unsaved := [problem for path, problem in baseline.edited.items() if path not in saved]:
        raise ConflictError(*unsaved)

    # Their other files are taken too, or `revert` would leave a half of each patch behind.
    ids = {name for names in saved.values() for name in names}
    others = {path for patch in patches if patch.id in ids for path in patch.files}
    unwritten = others - baseline.entries.keys()
    originals = _recovered_originals(baseline, baseline.record, patches, unwritten)
    originals |= shipped
    saved |= _paths_given(replay, Layered(baseline, originals), patches, originals)
    return baseline.adopting(saved, originals)


def _saved_in(
    replay: Replay, originals: Tree, selected_ids: Sequence[str]
) -> tuple[list[Patch], dict[str, list[str]]]:
    """The patches that the edited files hold, and those files that they make of the `originals`."""
    edited = replay.baseline.edited.keys()
    patches = replay.patches(selected_ids)
    saved = _paths_given(replay, originals, patches, edited)
    if saved.keys() != edited:
        patches = replay.patches_in(edited, originals, replay.written_ids)
        saved = _paths_given(replay, originals, patches, edited)
    return patches, saved


def _shipped_files(replay: Replay, paths: Iterable[str]) -> dict[str, File | None]:
    """The edited files as shipped, where the stored original is not, and RECORD proves them."""
    baseline = replay.baseline
    files: dict[str, File | None] = {}
    for path in paths:
        if baseline.record.shows_change(path, baseline.read(path)):
            patches = replay.patches([*replay.written_ids, *replay.catalog.patches])
            files |= _recovered_originals(baseline.current, baseline.record, patches, [path])
    return files


def _paths_given(
    replay: Replay, tree: Tree, patches: Sequence[Patch], paths: Iterable[str]
) -> dict[str, list[str]]:
    """Those of the paths that the patches make as they are now, each with its patches' ids."""
    plan = replay.plan(tree, patches)
    current = replay.baseline.current
    return {
        path: plan.patches_by_file[path]
        for path in paths
        if path in plan.files and hash_file(plan.files[path]) == hash_file(current.read(path))
    }


def _recovered_originals(
    tree: Tree, record: Record, patches: Sequence[Patch], paths: Iterable[str]
) -> dict[str, File | None]:
    """The originals of files that were patched by hand, where RECORD can prove them."""
    originals: dict[str, File | None] = {}
    for path in paths:
        file = tree.read(path)
        if file is None or not record.shows_change(path, file):
            continue
        shipped = record.shipped(path)
        edits = [edit for patch in patches for edit in patch.edits if path in edit.files]
        if shipped is None:
            originals[path] = None
        elif (data := as_shipped(edits, path, file.data, shipped)) is not None:
            originals[path] = file.with_data(data)
    return originals


def _written_ids(baseline: Baseline) -> list[str]:
    """The ids of the patches that patchkit has written, in the order of their edits."""
    earlier: dict[str, list[str]] = {}
    for entry in baseline.patched_entries.values():
        for number, name in enumerate(entry["patches"]):
            earlier.setdefault(name, []).extend(entry["patches"][:number])
    return list(TopologicalSorter(earlier).static_order())


def _distance(old: File | None, new: File | None) -> int:
    """How many lines must be deleted and added to turn one file into the other."""
    if hash_file(old) == hash_file(new):
        return 0
    changes = changed_ranges(_lines(old), _lines(new))
    return sum(each.stop - each.start + each.new_stop - each.new_start for each in changes)


def _lines(file: File | None) -> list[bytes]:
    """The file's lines. An empty file has one, so that it differs from an absent one."""
    return file.data.split(b"\n") if file else []

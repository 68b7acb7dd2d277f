"""--from-diff with a folder: a patch for each diff, chained where one rests on another."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vllm_patchkit.authoring.change import ChangeSource, Description, listed
from vllm_patchkit.authoring.checking import CheckedPatch, checked_patch, plan_edits
from vllm_patchkit.authoring.drafting import wrong_paths
from vllm_patchkit.authoring.from_diff import AlreadyThereError, FromDiff
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.file_io import read_bytes
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.progress import progress_log, with_progress
from vllm_patchkit.planner.plan import Rules
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Layered, Tree

_SUFFIXES = (".diff", ".patch")
_LARGEST_SERIES = 1 << 20


class DiffFolder(NamedTuple):
    """The diffs that a folder holds."""

    path: Path
    diffs: dict[str, FromDiff]  # in order, by the ids of their patches
    notes: list[str]  # on its other files


def folder_of(source: ChangeSource, prefix: str) -> DiffFolder | None:
    """The folder of diffs that the source names, if it names one. Each id starts with `prefix`.

    The order is that of quilt's `series` file, or else that of the names.
    """
    if not isinstance(source, FromDiff) or not os.path.isdir(source.from_diff):
        return None
    if source.base:
        remedy = "give that vLLM to --target, and then carry the patches over with `port`"
        raise UsageError(Problem("a folder of diffs takes no --base", remedy))
    folder = Path(source.from_diff)
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    series = folder / "series"
    if series in entries:
        entries.remove(series)
        files = _read_series(series, source.strip)
        reason = "not in series"
    else:
        paths = [path for path in entries if path.suffix.lower() in _SUFFIXES and path.is_file()]
        files = [(path, source.strip) for path in paths]
        reason = "no .diff or .patch"
    if not files:
        remedy = "name a diff, or a folder of them"
        raise UsageError(Problem("has no .diff or .patch file to take", remedy, file=str(folder)))

    diffs: dict[str, FromDiff] = {}
    for path, strip in files:
        stem = path.stem if path.suffix.lower() in _SUFFIXES else path.name
        name = f"{prefix}-{re.sub(r'[^A-Za-z0-9._+-]+', '-', stem)}"
        if name in diffs:
            message = f"would get the same id as {Path(diffs[name].from_diff).name}, {name}"
            raise UsageError(Problem(message, "rename one of them", file=str(path)))
        diffs[name] = replace(source, from_diff=path, strip=strip)
    taken = {each for path, _ in files for each in (path, *path.parents)}
    if others := [path.name for path in entries if path not in taken]:
        return DiffFolder(folder, diffs, [f"{reason}, so left out: {', '.join(others)}"])
    return DiffFolder(folder, diffs, [])


def _read_series(series: Path, strip: int | None) -> list[tuple[Path, int | None]]:
    """The diffs that a quilt series file names, each with its -pN, or else with `strip`."""
    try:
        text = read_bytes(series, _LARGEST_SERIES).decode("utf-8-sig")
    except ValueError as error:
        raise UsageError(Problem(str(error), "correct or remove it", file=str(series))) from None
    files = []
    for number, line in enumerate(text.splitlines(), 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if not line:
            continue
        entry = re.fullmatch(r"(\S+)(?:\s+-p(\d+))?", line)
        if entry is None:
            message = "has more than a diff's name and -pN in this line"
            remedy = "take the rest out; for -R, reverse the diff itself"
            raise UsageError(Problem(message, remedy, file=str(series), line=number))
        files.append((series.parent / entry[1], int(entry[2]) if entry[2] else strip))
    return files


def patches_from_folder(
    folder: DiffFolder, description: Description, tree: Tree, identity: Identity, rules: Rules
) -> tuple[list[CheckedPatch], list[str]]:
    """Patches that together give what the folder's diffs give in turn, and the report's notes."""
    series = _Series(Baseline(tree), rules, identity, description)
    for name in with_progress("making", folder.diffs):
        try:
            series.add(name, folder.diffs[name])
        except ConflictError as error:
            raise ConflictError(*(each.changed(patch=name) for each in error.problems)) from None

    if not series.patches:
        remedy = "give --target a vLLM without them"
        message = "each of its diffs is already in the target"
        raise ConflictError(Problem(message, remedy, file=str(folder.path)))
    series.check_together()
    skipped = [f"the target has {name} already, so skipped" for name in series.skipped]
    return list(series.patches.values()), [*folder.notes, *skipped]


class _Series:
    """The patches made from a folder so far."""

    def __init__(
        self, baseline: Tree, rules: Rules, identity: Identity, description: Description
    ) -> None:
        self.patches: dict[str, CheckedPatch] = {}  # in order, by id
        self.skipped: list[str] = []  # the names of the diffs that the target has already
        self._baseline = baseline
        self._rules = rules
        self._identity = identity
        self._description = description
        self._files: dict[str, File | None] = {}  # as the diffs so far leave them

    def add(self, name: str, diff: FromDiff) -> None:
        """Adds the patch of the next diff. Raises ConflictError if that does not fit.

        Unless it is independent of them, it requires the earlier patches of its files. If the link
        check fails, it also requires those of the modules that it names, provided that they help.
        """
        try:
            files = diff.change_to(Layered(self._baseline, self._files), self._identity).files
        except AlreadyThereError:
            self.skipped.append(Path(diff.from_diff).name)
            return
        sharing = [key for key, each in self.patches.items() if each.change.files.keys() & files]
        patch = self._independent_patch(name, diff, sharing, files) if sharing else None
        if patch is None:
            patch = self._patch_after(sharing, name, diff)
        if patch.result.warnings and (providers := self._patches_of_modules_named_in(files)):
            linked = self._patch_after([*sharing, *providers], name, diff)
            if len(linked.result.warnings) < len(patch.result.warnings):
                patch = linked
        self.patches[name] = patch
        self._files.update(files)

    def check_together(self) -> None:
        """Raises ConflictError unless all patches together give what their diffs give in turn."""
        progress_log.info("checking all patches together")
        self._check(self._with_required(self.patches), self._files)

    def _independent_patch(
        self, name: str, diff: FromDiff, others: Sequence[str], files: Mapping[str, File | None]
    ) -> CheckedPatch | None:
        """The diff's patch if it works alone, and gives these files after `others`; else None."""
        try:
            alone = self._patch_after([], name, diff)
            self._check([*self._with_required(others), alone.patch], files)
        except ConflictError:
            return None
        return alone

    def _patch_after(self, ids: Collection[str], name: str, diff: FromDiff) -> CheckedPatch:
        """The patch for a diff on top of only these earlier patches, which it requires."""
        earlier = self._with_required(ids)
        files = plan_edits(self._baseline, earlier, self._rules).files
        change = diff.change_to(Layered(self._baseline, files), self._identity)
        implied = {required for patch in earlier for required in patch.requires}
        requires = tuple(patch.id for patch in earlier if patch.id not in implied)
        change = self._description.added_to(replace(change, requires=requires))
        return checked_patch(name, change, self._rules)

    def _with_required(self, ids: Collection[str]) -> Sequence[Patch]:
        """These patches in the folder's order, each after those that it requires."""
        catalog = Catalog({name: each.patch for name, each in self.patches.items()})
        return with_required(catalog, [name for name in self.patches if name in ids])

    def _check(self, patches: Sequence[Patch], files: Mapping[str, File | None]) -> None:
        """Raises ConflictError unless these patches, selected together, give these files."""
        remedy = "join the diffs that change the same lines, or convert them one by one"
        plan = plan_edits(self._baseline, patches, self._rules)
        if problems := [each for result in plan.results for each in result.problems]:
            raise ConflictError(*(each.changed(remedy=remedy) for each in problems))
        after = Layered(self._baseline, plan.files)
        if wrong := wrong_paths({path: after.read(path) for path in files}, files):
            message = f"the patches give other bytes than their diffs for {listed(wrong)}"
            raise ConflictError(Problem(message, remedy))

    def _patches_of_modules_named_in(self, files: Mapping[str, File | None]) -> list[str]:
        """The ids of the patches that change a module whose name is a word of these files."""
        text = b"\n".join(file.data for file in files.values() if file)
        words = set(re.findall(r"\w+", text.decode(errors="replace")))
        return [
            name
            for name, each in self.patches.items()
            if not words.isdisjoint(map(_module_name, each.change.files))
        ]


def _module_name(path: str) -> str:
    """The last part of a module's name: "envs" for vllm/envs.py, and "vllm" for its __init__.py."""
    return PurePosixPath(path.removesuffix("/__init__.py")).stem

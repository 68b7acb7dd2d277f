"""--from-diff with a folder: a patch for each diff, chained where one rests on another."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.drafting import wrong_paths
from vllm_patchkit.authoring.from_diff import AlreadyThereError
from vllm_patchkit.catalog import Catalog
from vllm_patchkit.operations.new.saving import CheckedPatch, plan_on
from vllm_patchkit.planner.plan import Rules
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Layered, Tree

_SUFFIXES = (".diff", ".patch")
_LARGEST_SERIES = 1 << 20


class DiffFile(NamedTuple):
    """A diff in a folder. `strip` is set if the folder's series file gives it."""

    path: Path
    strip: int | None = None


def diffs_in(folder: Path, prefix: str) -> tuple[dict[str, DiffFile], list[str]]:
    """The folder's diffs in order, by the ids of their patches, and a note on other files.

    The order is that of quilt's `series` file, or else that of the names.
    """
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    series = folder / "series"
    if series in entries:
        entries.remove(series)
        files = _read_series(series)
        reason = "not in series"
    else:
        paths = [path for path in entries if path.suffix.lower() in _SUFFIXES and path.is_file()]
        files = [DiffFile(path) for path in paths]
        reason = "no .diff or .patch"
    if not files:
        remedy = "name a diff, or a folder of them"
        raise UsageError(Problem("has no .diff or .patch file to take", remedy, file=str(folder)))

    diffs: dict[str, DiffFile] = {}
    for file in files:
        stem = file.path.stem if file.path.suffix.lower() in _SUFFIXES else file.path.name
        name = f"{prefix}-{re.sub(r'[^A-Za-z0-9._+-]+', '-', stem)}"
        if name in diffs:
            message = f"would get the same id as {diffs[name].path.name}, {name}"
            raise UsageError(Problem(message, "rename one of them", file=str(file.path)))
        diffs[name] = file
    taken = {path for file in files for path in (file.path, *file.path.parents)}
    if others := [path.name for path in entries if path not in taken]:
        return diffs, [f"{reason}, so left out: {', '.join(others)}"]
    return diffs, []


def _read_series(series: Path) -> list[DiffFile]:
    """The diffs that a quilt series file names."""
    try:
        text = os.fsdecode(read_bytes(series, _LARGEST_SERIES))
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
        files.append(DiffFile(series.parent / entry[1], int(entry[2]) if entry[2] else None))
    return files


class Series:
    """The patches made from a folder so far. Together they give what their diffs give in turn.

    `read` returns the change that a diff makes to a tree, and `check` the patch for a change.
    """

    def __init__(
        self,
        baseline: Tree,
        rules: Rules,
        read: Callable[[DiffFile, Tree], Change],
        check: Callable[[str, Change], CheckedPatch],
    ) -> None:
        self.patches: list[CheckedPatch] = []
        self.skipped: list[str] = []  # the names of the diffs that the target has already
        self._baseline = baseline
        self._rules = replace(rules, link_check=False)
        self._read = read
        self._check = check
        self._files: dict[str, File | None] = {}

    def add(self, name: str, file: DiffFile) -> None:
        """Adds the patch of the next diff, which requires as few of the earlier ones as it can."""
        try:
            after_all = self._read(file, Layered(self._baseline, self._files))
        except AlreadyThereError:
            self.skipped.append(file.path.name)
            return
        except ConflictError as error:
            raise ConflictError(*(each.changed(patch=name) for each in error.problems)) from None
        wanted = {**self._files, **after_all.files}
        fitting = []
        for requires in self._possible_requirements(after_all):
            candidate = self._patch_with(name, file, requires)
            if candidate and self._gives_files(candidate, wanted):
                fitting.append(candidate)
                if not candidate.result.warnings:  # A warning may mean a name from another patch.
                    break
        if not fitting:
            message = "no chain of patches gives what this diff gives after the earlier ones"
            remedy = "join it with the diff whose lines it changes, or convert them one by one"
            raise ConflictError(Problem(message, remedy, patch=name, file=str(file.path)))
        self.patches.append(min(fitting, key=lambda each: len(each.result.warnings)))
        self._files = wanted

    def _possible_requirements(self, change: Change) -> Iterator[tuple[str, ...]]:
        """The sets of earlier patches that this one may require, the smallest first."""
        ids = [each.patch.id for each in self.patches]
        touching = [
            each.patch.id for each in self.patches if each.change.files.keys() & change.files
        ]
        singles = [(name,) for name in (*reversed(touching), *reversed(ids))]
        yield from dict.fromkeys([(), *singles, tuple(touching), tuple(ids)])

    def _patch_with(
        self, name: str, file: DiffFile, requires: Sequence[str]
    ) -> CheckedPatch | None:
        """The patch for a diff on top of only the required patches; None if it does not fit."""
        catalog = Catalog({each.patch.id: each.patch for each in self.patches})
        files = plan_on(self._baseline, with_required(catalog, requires), self._rules).files
        try:
            change = self._read(file, Layered(self._baseline, files))
            return self._check(name, replace(change, requires=tuple(requires)))
        except ConflictError:
            return None

    def _gives_files(self, candidate: CheckedPatch, wanted: dict[str, File | None]) -> bool:
        """Whether the patches so far and this one, selected together, give these files."""
        patches = [each.patch for each in (*self.patches, candidate)]
        plan = plan_on(self._baseline, patches, self._rules)
        changed = {path: file for path, file in wanted.items() if file != self._baseline.read(path)}
        return not plan.has_conflict and not wrong_paths(plan.files, changed)

"""--from-diff with a folder: a patch for each diff, chained where one rests on another."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from vllm_patchkit.catalog import Catalog
from vllm_patchkit.operations.new.change import Change
from vllm_patchkit.operations.new.drafting import wrong_paths
from vllm_patchkit.operations.new.saving import CheckedPatch, plan_on
from vllm_patchkit.planner.plan import Rules
from vllm_patchkit.planner.selection import with_required
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Layered, Tree

_SUFFIXES = (".diff", ".patch")


def diffs_in(folder: Path, prefix: str) -> tuple[dict[str, Path], list[str]]:
    """The folder's diffs in name order, by the ids of their patches, and a note on other files."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    diffs: dict[str, Path] = {}
    for path in entries:
        if path.suffix.lower() in _SUFFIXES and path.is_file():
            name = f"{prefix}-{re.sub(r'[^A-Za-z0-9._+-]+', '-', path.stem)}"
            if name in diffs:
                message = f"would get the same id as {diffs[name].name}, {name}"
                raise UsageError(Problem(message, "rename one of them", file=str(path)))
            diffs[name] = path
    if not diffs:
        remedy = "name a diff, or a folder of them"
        raise UsageError(Problem("has no .diff or .patch file", remedy, file=str(folder)))
    others = [path.name for path in entries if path not in diffs.values()]
    if not others:
        return diffs, []
    return diffs, [f"no .diff or .patch, so left out: {', '.join(others)}"]


class Series:
    """The patches made from a folder so far. Together they give what their diffs give in turn.

    `read` returns the change that a diff makes to a tree, and `check` the patch for a change.
    """

    def __init__(
        self,
        baseline: Tree,
        rules: Rules,
        read: Callable[[Path, Tree], Change],
        check: Callable[[str, Change], CheckedPatch],
    ) -> None:
        self.patches: list[CheckedPatch] = []
        self._baseline = baseline
        self._rules = replace(rules, link_check=False)
        self._read = read
        self._check = check
        self._files: dict[str, File | None] = {}

    def add(self, name: str, path: Path) -> None:
        """Adds the patch of the next diff, which requires as few of the earlier ones as it can."""
        try:
            after_all = self._read(path, Layered(self._baseline, self._files))
        except ConflictError as error:
            raise ConflictError(*(each.changed(patch=name) for each in error.problems)) from None
        wanted = {**self._files, **after_all.files}
        fitting = []
        for requires in self._possible_requirements(after_all):
            candidate = self._patch_with(name, path, requires)
            if candidate and self._gives_files(candidate, wanted):
                fitting.append(candidate)
                if not candidate.result.warnings:  # A warning may mean a name from another patch.
                    break
        if not fitting:
            message = "no chain of patches gives what this diff gives after the earlier ones"
            remedy = "join it with the diff whose lines it changes, or convert them one by one"
            raise ConflictError(Problem(message, remedy, patch=name, file=str(path)))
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

    def _patch_with(self, name: str, path: Path, requires: Sequence[str]) -> CheckedPatch | None:
        """The patch for a diff on top of only the required patches; None if it does not fit."""
        catalog = Catalog({each.patch.id: each.patch for each in self.patches})
        files = plan_on(self._baseline, with_required(catalog, requires), self._rules).files
        try:
            change = self._read(path, Layered(self._baseline, files))
            return self._check(name, replace(change, requires=tuple(requires)))
        except ConflictError:
            return None

    def _gives_files(self, candidate: CheckedPatch, wanted: dict[str, File | None]) -> bool:
        """Whether the patches so far and this one, selected together, give these files."""
        patches = [each.patch for each in (*self.patches, candidate)]
        plan = plan_on(self._baseline, patches, self._rules)
        changed = {path: file for path, file in wanted.items() if file != self._baseline.read(path)}
        return not plan.has_conflict and not wrong_paths(plan.files, changed)

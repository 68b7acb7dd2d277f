"""`new`: makes a patch from a diff, a pull request, edits by hand or an old script.

Each source gives a `Change`, and `drafting` turns that into the files of a patch. The patch is
saved only if planning it gives exactly the changed files.
"""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.catalog import load_catalog, overlays
from vllm_patchkit.catalog.writing import catalog_so_far, destination
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report
from vllm_patchkit.operations.new.change import Change, listed
from vllm_patchkit.operations.new.drafting import Draft, draft
from vllm_patchkit.operations.new.from_diff import change_from_diff, change_from_pr
from vllm_patchkit.operations.new.from_edits import change_from_edits
from vllm_patchkit.operations.new.from_script import change_from_script
from vllm_patchkit.operations.planning import error_report, refuse_conflicts
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.plan import Plan, Rules, make_plan
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.file_io import save
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.locate import locate
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Directory, Tree


def new_patch(
    patch_id: str,
    options: Options,
    *,
    from_diff: StrPath | None = None,
    from_pr: int | str | None = None,
    from_edits: bool = False,
    from_script: StrPath | None = None,
    base: StrPath | None = None,
    packages: Sequence[str] = (),
    exclude: Sequence[str] = (),
    summary: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Saves a patch from one of the four sources in the last of `options.catalogs`.

    The report's `saved` is the new patch.toml. `from_script` runs the user's code.
    """
    source = _Source(from_diff, from_pr, from_edits, from_script, base, packages, exclude)
    with error_report(Report()):
        source.require_exactly_one()
        folder = destination(options, "patches", patch_id)
        catalog = catalog_so_far(options)
        target = os.fspath(options.target or locate(None))

    with open_request(target, catalog, options, progress) as (request, tree):
        identity = request.identify(tree)
        report = replace(request.report(), target=identity)
        with error_report(report):
            change = source.read(tree, identity, progress)
            if summary and summary.strip():
                change = replace(change, summary=summary.strip())
            drafted = draft(change)
            result = _check(_read_back(drafted, patch_id), change, request.rules(identity), report)

    result = replace(result, warnings=(*source.warnings(), *result.warnings))
    report = replace(report, patches=(result,))
    with error_report(report):
        _save_by_rename(drafted, folder)

    notes = [*report.notes, *_notes_on_kinds(drafted), *change.notes]
    if patch_id in catalog.patches:
        notes.append(f"it replaces {catalog.patches[patch_id].origin}")
    changed = tuple(sorted(change.files))
    return replace(report, changed=changed, notes=notes, saved=str(folder / "patch.toml"))


@dataclass(frozen=True)
class _Source:
    """The options of `new` that say where the change comes from."""

    diff: StrPath | None
    pull_request: int | str | None
    edits: bool
    script: StrPath | None
    base: StrPath | None
    packages: Sequence[str]
    exclude: Sequence[str]

    def require_exactly_one(self) -> None:
        """Raises UsageError if no source is given, or several are."""
        given = [
            self.diff is not None,
            self.pull_request is not None,
            bool(self.edits),
            self.script is not None,
        ]
        if given.count(True) != 1:
            remedy = "give one of --from-diff, --from-pr, --from-edits and --from-script"
            raise UsageError(Problem("a new patch needs exactly one source", remedy))

    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        """The change that this source makes to the target `tree`."""
        packages = ["vllm", *self.packages]
        if self.edits:
            base = os.fspath(self.base or f"pypi:{identity.version}")
            return change_from_edits(
                tree, packages, self.exclude, base=base, arch=identity.arch, progress=progress
            )
        baseline = Baseline(tree)
        if self.script is not None:
            root = tree.root if isinstance(tree, Directory) else None
            return change_from_script(Path(self.script), baseline, root, packages, self.exclude)
        if self.diff is not None:
            return change_from_diff(os.fspath(self.diff), baseline, self.exclude)
        return change_from_pr(str(self.pull_request), baseline, self.exclude)

    def warnings(self) -> list[str]:
        """A warning for each option that is given, but that this source does not use."""
        warnings = []
        if self.base and not self.edits:
            warnings.append("--base has no effect without --from-edits")
        if self.packages and not self.edits and self.script is None:
            warnings.append("--package has no effect with --from-diff or --from-pr")
        return warnings


def _read_back(drafted: Draft, patch_id: str) -> Patch:
    """The draft as `apply` will see it: written to a temporary catalog, and loaded from there."""
    with tempfile.TemporaryDirectory(prefix="vllm-patchkit-") as catalog:
        _write(drafted, Path(catalog, "patches", patch_id))
        [patch] = load_catalog([catalog], builtin=False).patches.values()
    return patch


def _check(patch: Patch, change: Change, rules: Rules, report: Report) -> PatchResult:
    """The result of planning the patch, whose warnings are the link check's findings.

    Raises ConflictError, with a copy of `report`, unless it gives exactly the changed files.
    """
    plan = _plan_alone(patch, change.before, replace(rules, link_check=False))
    report = replace(report, patches=plan.results)
    refuse_conflicts(report)
    if wrong := _wrong_paths(plan, change):
        message = f"no patch was found that gives the same result for {listed(wrong)}"
        with error_report(report):
            raise ConflictError(Problem(message, "write this patch by hand"))

    # A finding is no reason to lose the work, since the patch may be meant to follow another.
    warnings = []
    if rules.link_check:
        [linked] = _plan_alone(patch, change.before, rules).results
        for problem in linked.problems:
            place = f"{problem.file}:{problem.line}"
            warnings.append(f"alone, it fails the link check: {place}: {problem.message}")
    [result] = plan.results
    return replace(result, warnings=tuple(warnings))


def _plan_alone(patch: Patch, tree: Tree, rules: Rules) -> Plan:
    return make_plan(tree, Record(tree), [patch], rules, overlays.content)


def _wrong_paths(plan: Plan, change: Change) -> list[str]:
    """The paths that only one of the two changes, or that they change differently."""
    wrong = plan.files.keys() ^ change.files.keys()
    for path in plan.files.keys() & change.files.keys():
        if not _is_same_file(plan.files[path], change.files[path]):
            wrong.add(path)
    return sorted(wrong)


def _is_same_file(left: File | None, right: File | None) -> bool:
    """Whether both are absent, or agree in all that a patch carries: bytes and the execute bit."""
    if left is None or right is None:
        return left is right
    return left.data == right.data and left.mode & stat.S_IXUSR == right.mode & stat.S_IXUSR


def _save_by_rename(drafted: Draft, folder: Path) -> None:
    """Writes the patch's folder under a hidden name first, so that it appears whole or never."""
    partial = folder.with_name(f".{folder.name}.{os.urandom(6).hex()}")
    try:
        _write(drafted, partial)
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write(drafted: Draft, folder: Path) -> None:
    for name, data in drafted.files.items():
        save(folder / name, data)


def _notes_on_kinds(drafted: Draft) -> list[str]:
    """For each kind of edit, a note that names its files, such as "as a rewrite: vllm/a.py"."""
    paths_by_kind: dict[str, list[str]] = {}
    for path, kind in drafted.kinds.items():
        paths_by_kind.setdefault(kind, []).append(path)
    return [f"as {kind}: {listed(paths)}" for kind, paths in paths_by_kind.items()]

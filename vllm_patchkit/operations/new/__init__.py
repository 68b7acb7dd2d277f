"""`new`: makes a patch from a diff, a pull request, edits by hand or an old script.

Each source gives a `Change`, and `drafting` turns that into the files of a patch. The patch is
saved only if planning it gives exactly the changed files.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.catalog import overlays
from vllm_patchkit.catalog.writing import catalog_so_far, destination, read_back, save_folder
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import PatchResult, Report
from vllm_patchkit.operations.new.change import Change, listed
from vllm_patchkit.operations.new.drafting import Draft, draft, wrong_paths
from vllm_patchkit.operations.new.from_diff import change_from_diff, change_from_pr
from vllm_patchkit.operations.new.from_edits import change_from_edits
from vllm_patchkit.operations.new.from_script import change_from_script
from vllm_patchkit.operations.new.work import Work, stored_options
from vllm_patchkit.operations.planning import Request, error_report, refuse_conflicts
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.plan import Plan, Rules, make_plan
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.locate import locate
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Directory, Tree
from vllm_patchkit.targets import open_target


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
    work: StrPath | None = None,
    progress: Progress = silent,
) -> Report:
    """Saves a patch from one of the four sources in the last of `options.catalogs`.

    The report's `saved` is the new patch.toml. `from_script` runs the user's code. A diff that was
    made on `base` is merged, and its conflicts are left in `work`.
    """
    source = _Source(from_diff, from_pr, from_edits, from_script, base, packages, exclude)
    with error_report(Report()):
        source.require_exactly_one()
        folder = destination(options, "patches", patch_id)
        catalog = catalog_so_far(options)
        target = os.fspath(options.target or locate(None))

    with open_request(target, catalog, options, progress) as (request, tree):
        identity = request.identify(tree)
        with error_report(replace(request.report(), target=identity)):
            change = source.read(tree, identity, progress)
            if summary and summary.strip():
                change = replace(change, summary=summary.strip())
            _leave_conflicts(patch_id, change, replace(options, target=target), Work(work))
        report = _save(patch_id, change, request, identity, folder)
    [result] = report.patches
    result = replace(result, warnings=(*source.warnings(), *result.warnings))
    return replace(report, patches=(result,))


def continue_new(work: Work, options: Options, progress: Progress) -> Report:
    """Saves the patch whose conflicts `new` has left in a work folder. The report has its diff."""
    task = work.task
    folder = destination(options, "patches", task["id"])
    target = os.fspath(options.target or "")
    with open_request(target, catalog_so_far(options), options, progress) as (request, tree):
        baseline = Baseline(tree)
        files = work.mended(task["id"], baseline)
        if not files:
            message = "the mended files are the target's own, so there is no patch to write"
            raise ConflictError(Problem(message, f"delete {work.folder}"))
        change = Change(baseline, files, task["summary"], tuple(task["upstream"]))
        report = _save(task["id"], change, request, request.identify(tree), folder)
        report = replace(report, diff=git_diff(baseline, files))
    work.finish(task["id"], files)
    work.save(None)
    return replace(report, notes=[*report.notes, *report.patches[0].warnings])


def _leave_conflicts(patch_id: str, change: Change, options: Options, work: Work) -> None:
    """Raises ConflictError if the change was merged with conflicts, and leaves those in `work`."""
    conflicted = {part.new_file for part in change.merged if part.outcome == "conflict"}
    if not conflicted:
        return
    work.leave(patch_id, change.files, conflicted, change.before)
    task = {"command": "new", "id": patch_id, "summary": change.summary}
    work.save({**task, "upstream": change.upstream, "options": stored_options(options)})
    raise ConflictError(*work.problems_of(patch_id, change.merged))


def _save(
    patch_id: str, change: Change, request: Request, identity: Identity, folder: Path
) -> Report:
    """Drafts the patch, checks that it makes the change, and saves it as `folder`."""
    report = replace(request.report(), target=identity)
    with error_report(report):
        drafted = draft(change)
        patch = read_back(patch_id, drafted.files)
        report = replace(report, patches=(_check(patch, change, request.rules(identity), report),))
    with error_report(report):
        save_folder(drafted.files, folder)

    notes = [*report.notes, *_notes_on_kinds(drafted), *change.notes]
    if patch_id in request.catalog.patches:
        notes.append(f"it replaces {request.catalog.patches[patch_id].origin}")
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
        with ExitStack() as stack:
            made_on = None
            if self.base:
                opened = open_target(os.fspath(self.base), identity.arch, progress)
                made_on = Baseline(stack.enter_context(opened).tree)
            if self.diff is not None:
                return change_from_diff(os.fspath(self.diff), baseline, self.exclude, made_on)
            return change_from_pr(str(self.pull_request), baseline, self.exclude, made_on)

    def warnings(self) -> list[str]:
        """A warning for each option that is given, but that this source does not use."""
        warnings = []
        if self.base and self.script is not None:
            warnings.append("--base has no effect with --from-script")
        if self.packages and not self.edits and self.script is None:
            warnings.append("--package has no effect with --from-diff or --from-pr")
        return warnings


def _check(patch: Patch, change: Change, rules: Rules, report: Report) -> PatchResult:
    """The result of planning the patch, whose warnings are the link check's findings.

    Raises ConflictError, with a copy of `report`, unless it gives exactly the changed files.
    """
    plan = _plan_alone(patch, change.before, replace(rules, link_check=False))
    report = replace(report, patches=plan.results)
    refuse_conflicts(report)
    if wrong := wrong_paths(plan.files, change.files):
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


def _notes_on_kinds(drafted: Draft) -> list[str]:
    """For each kind of edit, a note that names its files, such as "as a rewrite: vllm/a.py"."""
    paths_by_kind: dict[str, list[str]] = {}
    for path, kind in drafted.kinds.items():
        paths_by_kind.setdefault(kind, []).append(path)
    return [f"as {kind}: {listed(paths)}" for kind, paths in paths_by_kind.items()]

"""`new`: makes a patch from a diff, a pull request, edits by hand or an old script.

Each source gives a `Change`, and `drafting` turns that into the files of a patch. `saving` keeps
it only if planning it gives exactly the changed files.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_patchkit.catalog.writing import catalog_so_far, destination
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.new.adding import ManifestAddition
from vllm_patchkit.operations.new.change import Change
from vllm_patchkit.operations.new.from_diff import Reading, change_from_diff, change_from_pr
from vllm_patchkit.operations.new.from_edits import change_from_edits
from vllm_patchkit.operations.new.from_folder import Series, diffs_in
from vllm_patchkit.operations.new.from_script import change_from_script
from vllm_patchkit.operations.new.saving import Checked, checked, save_all
from vllm_patchkit.operations.new.work import Work, stored_options
from vllm_patchkit.operations.planning import Request, error_report
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.selection import servers_for
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import package_of, path_fault
from vllm_patchkit.runtime.locate import locate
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
    root: str | None = None,
    strip: int | None = None,
    summary: str | None = None,
    why: str | None = None,
    removal: str | None = None,
    upstream: Sequence[str] = (),
    add_to: str | None = None,
    work: StrPath | None = None,
    progress: Progress = silent,
) -> Report:
    """Saves a patch from one of the four sources in the last of `options.catalogs`.

    The report's `saved` is the new patch.toml. `from_script` runs the user's code. A diff that was
    made on `base` is merged, and its conflicts are left in `work`. A folder of diffs gives a patch
    for each, whose id starts with `patch_id`.
    """
    words = _Words(summary, why, removal, [upstream] if isinstance(upstream, str) else upstream)
    with error_report(Report()):
        reading = Reading(exclude, _checked_root(root, strip), strip, packages)
        source = _Source(from_diff, from_pr, from_edits, from_script, base, reading, progress)
        source.require_exactly_one()
        diffs, notes = diffs_in(source.folder, patch_id) if source.folder else ({}, [])
        [folder] = {destination(options, "patches", name).parent for name in diffs or [patch_id]}
        catalog = catalog_so_far(options)
        addition = ManifestAddition(catalog, add_to, options) if add_to else None
        servers = [*servers_for(catalog, Options()), *packages]
        target = os.fspath(options.target or locate(None, servers))

    with open_request(target, catalog, options, progress, servers) as (request, tree):
        identity = request.identify(tree)
        with error_report(replace(request.report(), target=identity)):
            if diffs:
                patches = _series(diffs, source, words, request, Baseline(tree), identity)
            else:
                change = words.added_to(source.read(tree, identity))
                task = {"id": patch_id, "add_to": add_to, "servers": servers}
                _leave_conflicts(task, change, replace(options, target=target), Work(work))
                patches = [checked(patch_id, change, request, identity)]
        report = save_all(patches, folder, request, identity)
    if addition:
        notes += addition.save([each.patch.id for each in patches])
    first, *others = report.patches
    unused = source.warnings([each.change for each in patches])
    first = replace(first, warnings=(*unused, *first.warnings))
    return replace(report, patches=(first, *others), notes=[*report.notes, *notes])


def continue_new(work: Work, options: Options, progress: Progress) -> Report:
    """Saves the patch whose conflicts `new` has left in a work folder. The report has its diff."""
    task = work.task
    folder = destination(options, "patches", task["id"]).parent
    catalog = catalog_so_far(options)
    addition = ManifestAddition(catalog, task["add_to"], options) if task["add_to"] else None
    target = os.fspath(options.target or "")
    with open_request(target, catalog, options, progress, task["servers"]) as (request, tree):
        baseline = Baseline(tree)
        files = work.mended(task["id"], baseline)
        if not files:
            message = "the mended files are the target's own, so there is no patch to write"
            raise ConflictError(Problem(message, f"delete {work.folder}"))
        identity = request.identify(tree)
        change = _Words(*task["words"]).added_to(Change(baseline, files, ""))
        patch = checked(task["id"], change, request, identity)
        report = replace(
            save_all([patch], folder, request, identity), diff=git_diff(baseline, files)
        )
    added = addition.save([task["id"]]) if addition else []
    work.finish(task["id"], files)
    work.save(None)
    return replace(report, notes=[*report.notes, *added, *report.patches[0].warnings])


@dataclass(frozen=True)
class _Words:
    """What the user says of the patch. It wins over what a source knows."""

    summary: str | None
    why: str | None
    removal: str | None
    upstream: Sequence[str]

    def added_to(self, change: Change) -> Change:
        links = (link.strip() for link in (*self.upstream, *change.upstream))
        return replace(
            change,
            summary=(self.summary or "").strip() or change.summary,
            why=(self.why or "").strip() or change.why,
            removal=(self.removal or "").strip() or change.removal,
            upstream=tuple(dict.fromkeys(filter(None, links))),
        )


@dataclass(frozen=True)
class _Source:
    """The options of `new` that say where the change comes from."""

    diff: StrPath | None
    pull_request: int | str | None
    edits: bool
    script: StrPath | None
    base: StrPath | None
    reading: Reading
    progress: Progress

    @property
    def folder(self) -> Path | None:
        """The folder of diffs, if that is the source."""
        return Path(self.diff) if self.diff and os.path.isdir(self.diff) else None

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
        if self.folder and self.base:
            remedy = "give that vLLM to --target, and then carry the patches over with `port`"
            raise UsageError(Problem("a folder of diffs takes no --base", remedy))

    def reading_for(self, identity: Identity) -> Reading:
        """The reading, with the target's own server first among its packages."""
        packages = dict.fromkeys([identity.package, *self.reading.packages])
        return self.reading._replace(packages=list(packages))

    def read(self, tree: Tree, identity: Identity) -> Change:
        """The change that this source makes to the target `tree`."""
        reading = self.reading_for(identity)
        packages, exclude = list(reading.packages), reading.exclude
        if self.edits:
            base = os.fspath(self.base or f"pypi:{identity.version}")
            if not self.base and identity.package != "vllm":
                remedy = f"give --base the wheel that {identity.package} was installed from"
                raise UsageError(Problem("the original files are not known", remedy))
            return change_from_edits(
                tree, packages, exclude, base=base, arch=identity.arch, progress=self.progress
            )
        baseline = Baseline(tree)
        if self.script is not None:
            root = tree.root if isinstance(tree, Directory) else None
            return change_from_script(Path(self.script), baseline, root, packages, exclude)
        with ExitStack() as cleanup:
            bases = self._bases(identity, cleanup)
            if self.diff is not None:
                return change_from_diff(os.fspath(self.diff), baseline, reading, bases)
            return change_from_pr(str(self.pull_request), baseline, reading, bases)

    def warnings(self, changes: Sequence[Change]) -> list[str]:
        """A warning for each option that is given, but that these changes have not needed."""
        is_diff = not self.edits and self.script is None
        changed = {package_of(path) for change in changes for path in change.files}
        warnings = []
        if self.base and not self.edits and not any(change.merged for change in changes):
            warnings.append("--base has no effect without --from-edits, or a diff to merge")
        if is_diff and self.reading.packages and changed.isdisjoint(self.reading.packages):
            warnings.append("--package has no effect: the diff changes no such package")
        if not is_diff and (self.reading.root or self.reading.strip is not None):
            warnings.append("--root and --strip have no effect without --from-diff or --from-pr")
        return warnings

    def _bases(self, identity: Identity, cleanup: ExitStack) -> Iterator[Tree]:
        """The target that --base names, opened only when a diff needs it."""
        if self.base:
            name, servers = os.fspath(self.base), [identity.package]
            opened = open_target(name, identity.arch, self.progress, servers=servers)
            yield Baseline(cleanup.enter_context(opened).tree)


def _checked_root(root: str | None, strip: int | None) -> str | None:
    """The value of --root, without a slash at its end."""
    if strip is not None and strip < 0:
        raise UsageError(Problem(f"--strip {strip} is below 0", "count as for `patch -p`"))
    if root is None:
        return None
    tidy = root.strip().removeprefix("./").rstrip("/") or root.strip()[:1]
    if tidy != "." and (fault := path_fault(tidy)):
        raise UsageError(Problem(f"--root {root!r} {fault}", "name a folder such as vllm"))
    return tidy


def _series(
    diffs: dict[str, Path],
    source: _Source,
    words: _Words,
    request: Request,
    baseline: Baseline,
    identity: Identity,
) -> list[Checked]:
    """The patches for a folder's diffs."""
    reading = source.reading_for(identity)
    series = Series(
        baseline,
        request.rules(identity),
        read=lambda path, tree: words.added_to(change_from_diff(str(path), tree, reading, ())),
        check=lambda name, change: checked(name, change, request, identity),
    )
    for name, path in diffs.items():
        series.add(name, path)
    return series.patches


def _leave_conflicts(task: dict[str, Any], change: Change, options: Options, work: Work) -> None:
    """Raises ConflictError if the change was merged with conflicts, and leaves those in `work`."""
    conflicted = {part.new_file for part in change.merged if part.outcome == "conflict"}
    if not conflicted:
        return
    work.leave(task["id"], change.files, conflicted, change.before)
    words = [change.summary, change.why, change.removal, change.upstream]
    work.save({"command": "new", **task, "words": words, "options": stored_options(options)})
    raise ConflictError(*work.problems_of(task["id"], change.merged))

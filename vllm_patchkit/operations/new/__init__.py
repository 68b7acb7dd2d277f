"""`new`: makes a patch from a diff, a pull request, edits by hand or an old script.

Each source gives a `Change`, and `drafting` turns that into the files of a patch. `saving` keeps
it only if planning it gives exactly the changed files.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.diff_paths import path_options
from vllm_patchkit.authoring.from_diff import change_from_diff
from vllm_patchkit.authoring.work_folder import Work, stored_options
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import catalog_so_far, destination, last_catalog
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.new.adding import ManifestAddition
from vllm_patchkit.operations.new.from_folder import DiffFile, Series, diffs_in
from vllm_patchkit.operations.new.saving import checked_patch, save_all
from vllm_patchkit.operations.new.source import Source
from vllm_patchkit.operations.planning import Request, error_report
from vllm_patchkit.operations.sources import open_request
from vllm_patchkit.planner.selection import servers_for
from vllm_patchkit.runtime.errors import ConflictError, NoVllmError, Problem
from vllm_patchkit.runtime.locate import locate
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Tree


def new_patch(
    patch_id: str,
    options: Options,
    *,
    from_diff: StrPath | None = None,
    from_pr: int | str | None = None,
    from_edits: bool = False,
    from_script: StrPath | None = None,
    no_sandbox: bool = False,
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

    The report's `saved` is the new patch.toml. `from_script` runs the user's code, in a sandbox
    unless `no_sandbox` is set. A diff that was made on `base` is merged, and its conflicts are left
    in `work`. A folder of diffs gives a patch for each, whose id starts with `patch_id`.
    """
    if isinstance(upstream, str):
        upstream = [upstream]
    description = _Description(summary, why, removal, upstream)
    with _suggesting_package(packages), error_report(Report()), ExitStack() as stack:
        paths = path_options(exclude, root, strip, packages)
        source = Source(
            from_diff, from_pr, from_edits, from_script, base, work, paths, progress, no_sandbox
        )
        source.validate()
        diffs: dict[str, DiffFile] = {}
        notes: list[str] = []
        if source.folder:
            diffs, notes = diffs_in(source.folder, patch_id)
        writes = stack.enter_context(Transaction(last_catalog(options), f"new {patch_id}"))
        folder = _patches_folder(options, list(diffs) or [patch_id])
        catalog = catalog_so_far(options)
        addition = ManifestAddition(catalog, add_to, options) if add_to else None
        servers = [*servers_for(catalog, Options()), *packages]
        target = os.fspath(options.target or locate(None, servers))

        opened = open_request(target, catalog, options, progress, servers)
        request, tree = stack.enter_context(opened)
        identity = request.identify(tree)
        with error_report(replace(request.report(), target=identity)):
            if diffs:
                series = _series(diffs, source, description, request, Baseline(tree), identity)
                patches = series.patches
                notes += [f"the target has {name} already, so skipped" for name in series.skipped]
            else:
                change = description.added_to(source.read(tree, identity))
                task = {"id": patch_id, "add_to": add_to, "servers": servers}
                options = replace(options, target=target)
                _stop_on_conflicts(writes, task, change, options, Work(work))
                patches = [checked_patch(patch_id, change, request, identity)]
            report = save_all(writes, patches, folder, request, identity)
            if addition:
                notes += addition.save(writes, [each.patch.id for each in patches])
            writes.commit()
    first, *others = report.patches
    unused = source.warnings([each.change for each in patches])
    first = replace(first, warnings=(*unused, *first.warnings))
    return replace(report, patches=(first, *others), notes=[*report.notes, *notes])


def continue_new(work: Work, options: Options, progress: Progress, writes: Transaction) -> Report:
    """Saves the patch whose conflicts `new` has left in a work folder. The report has its diff."""
    task = work.task
    folder = _patches_folder(options, [task["id"]])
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
        change = Change(baseline, files, summary="", comment=tuple(task.get("comment", ())))
        change = _Description(*task["words"]).added_to(change)
        patch = checked_patch(task["id"], change, request, identity)
        report = save_all(writes, [patch], folder, request, identity)
        report = replace(report, diff=git_diff(baseline, files))
    added = addition.save(writes, [task["id"]]) if addition else []
    work.finish(task["id"], files)
    work.commit(writes, None)
    return replace(report, notes=[*report.notes, *added, *report.patches[0].warnings])


@dataclass(frozen=True)
class _Description:
    """The keys of patch.toml that the user has given as options."""

    summary: str | None
    why: str | None
    removal: str | None
    upstream: Sequence[str]

    def added_to(self, change: Change) -> Change:
        """The change with these keys in place of its own. The links of both are kept."""
        links = (link.strip() for link in (*self.upstream, *change.upstream))
        return replace(
            change,
            summary=(self.summary or "").strip() or change.summary,
            why=(self.why or "").strip() or change.why,
            removal=(self.removal or "").strip() or change.removal,
            upstream=tuple(dict.fromkeys(filter(None, links))),
        )


@contextmanager
def _suggesting_package(packages: Sequence[str]) -> Iterator[None]:
    """Names --package in the remedy for a target without vLLM, unless that option was given."""
    try:
        yield
    except NoVllmError as error:
        if not packages:
            hint = "for another server, such as SGLang, add --package sglang"
            problems = [each.changed(remedy=f"{each.remedy}; {hint}") for each in error.problems]
            error.problems = tuple(problems)
        raise


def _patches_folder(options: Options, ids: Sequence[str]) -> Path:
    """The folder for new patches. Raises UsageError if one of the ids is invalid or taken."""
    for patch_id in ids:
        destination(options, "patches", patch_id)
    return last_catalog(options) / "patches"


def _series(
    diffs: dict[str, DiffFile],
    source: Source,
    description: _Description,
    request: Request,
    baseline: Baseline,
    identity: Identity,
) -> Series:
    """The patches for a folder's diffs. Raises ConflictError if the target needs none."""
    paths = source.paths_for(identity)

    def read(file: DiffFile, tree: Tree) -> Change:
        options = paths if file.strip is None else paths._replace(strip=file.strip)
        return description.added_to(change_from_diff(str(file.path), tree, options))

    series = Series(
        baseline,
        request.rules(identity),
        read=read,
        check=lambda name, change: checked_patch(name, change, request, identity),
    )
    for name, file in diffs.items():
        series.add(name, file)
    if not series.patches:
        message = "each of its diffs is already in the target"
        remedy = "give --target a vLLM without them"
        raise ConflictError(Problem(message, remedy, file=str(source.folder)))
    return series


def _stop_on_conflicts(
    writes: Transaction, task: dict[str, Any], change: Change, options: Options, work: Work
) -> None:
    """Raises ConflictError if the change was merged with conflicts, and leaves those in `work`."""
    conflicted = {part.new_file for part in change.merged if part.outcome == "conflict"}
    if not conflicted:
        return
    work.leave(task["id"], change.files, conflicted, change.before)
    work.commit(
        writes,
        {
            "command": "new",
            **task,
            "words": [change.summary, change.why, change.removal, change.upstream],
            "comment": change.comment,
            "options": stored_options(options),
        },
    )
    raise ConflictError(*work.problems_of(task["id"], change.merged))

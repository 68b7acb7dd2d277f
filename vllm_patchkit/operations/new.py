"""`new`: makes a patch from a diff, a pull request, a commit, edits by hand or an old script.

The work is done in `authoring/`. One of the `sources` gives a `Change`, `drafting` turns that into
the files of a patch, and `checking` keeps them only if they give exactly the changed files.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from vllm_patchkit.authoring.add_to import ManifestAddition
from vllm_patchkit.authoring.amending import amended_patch
from vllm_patchkit.authoring.backport import conflict_problems
from vllm_patchkit.authoring.change import Change, ChangeSource, Description
from vllm_patchkit.authoring.checking import CheckedPatch, checked_patch, duplicates_of
from vllm_patchkit.authoring.convert import FromScript
from vllm_patchkit.authoring.from_diff import DiffSource
from vllm_patchkit.authoring.from_edits import FromEdits
from vllm_patchkit.authoring.from_folder import folder_of, patches_from_folder
from vllm_patchkit.authoring.on_applied import patch_on_applied
from vllm_patchkit.authoring.sources import source_from
from vllm_patchkit.authoring.work_folder import Work, exact_target, stored_options
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.catalog.writing import (
    catalog_so_far,
    destination,
    files_in,
    last_catalog,
    save_patch,
)
from vllm_patchkit.edits.diff.writing import git_diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, Progress, StrPath, silent
from vllm_patchkit.model.results import Report
from vllm_patchkit.model.steps import Platform
from vllm_patchkit.operations.planning import Request, error_report
from vllm_patchkit.operations.sources import only_source, open_request
from vllm_patchkit.operations.steps.planning import python_for_wheels
from vllm_patchkit.planner.applied import Replay
from vllm_patchkit.planner.selection import servers_for
from vllm_patchkit.runtime.errors import (
    ConflictError,
    NoVllmError,
    Problem,
    UsageError,
    did_you_mean,
)
from vllm_patchkit.runtime.locate import locate
from vllm_patchkit.runtime.store.baseline import Baseline


def new_patch(
    patch_id: str,
    options: Options,
    *,
    from_diff: StrPath | None = None,
    from_pr: int | str | None = None,
    from_commit: str | None = None,
    from_edits: bool = False,
    from_script: StrPath | None = None,
    amend: bool = False,
    keep_diff: bool = False,
    no_sandbox: bool = False,
    base: StrPath | None = None,
    packages: Sequence[str] = (),
    exclude: Sequence[str] = (),
    root: str | None = None,
    strip: int | None = None,
    work: StrPath | None = None,
    summary: str | None = None,
    why: str | None = None,
    removal: str | None = None,
    upstream: Sequence[str] = (),
    symptoms: Sequence[str] = (),
    add_to: str | None = None,
    progress: Progress = silent,
) -> Report:
    """Saves a patch in the last of `options.catalogs`. The report's `saved` is its patch.toml.

    It takes exactly one source. `from_script` runs the user's code, in a sandbox unless
    `no_sandbox` is set. A folder of diffs gives a patch for each, whose id starts with `patch_id`.
    With `amend`, the edits go into the patch of that id.
    """
    if isinstance(upstream, str):
        upstream = [upstream]
    if isinstance(symptoms, str):
        symptoms = [symptoms]
    description = Description(summary, why, removal, upstream, symptoms)
    with _suggesting_package(packages), error_report(Report()):
        if base:
            base = only_source(os.fspath(base), options).target
        source = source_from(
            from_diff=from_diff,
            from_pr=from_pr,
            from_commit=from_commit,
            from_edits=from_edits,
            from_script=from_script,
            amend=amend,
            keep_diff=keep_diff,
            no_sandbox=no_sandbox,
            base=base,
            packages=packages,
            exclude=exclude,
            root=root,
            strip=strip,
            work=work,
        )
        return _new_from(source, patch_id, description, add_to, options, progress)


def _new_from(
    source: ChangeSource,
    patch_id: str,
    description: Description,
    add_to: str | None,
    options: Options,
    progress: Progress,
) -> Report:
    """Makes and saves the source's patch, or a patch for each diff of its folder."""
    folder = folder_of(source, patch_id)
    with ExitStack() as stack:
        writes = stack.enter_context(Transaction(last_catalog(options), f"new {patch_id}"))
        ids = list(folder.diffs) if folder else [patch_id]
        amend = isinstance(source, FromEdits) and source.amend
        writer = _PatchWriter(writes, options, ids, add_to, amend=amend)

        servers = [*servers_for(writer.catalog, Options()), *source.packages]
        target = os.fspath(options.target or locate(None, servers))
        opened = open_request(target, writer.catalog, options, progress, servers)
        request = stack.enter_context(opened)
        tree = request.target.tree
        identity = request.identify(tree)
        rules = request.rules(identity)
        stack.enter_context(error_report(replace(request.report(), target=identity)))

        if folder:
            patches, notes = patches_from_folder(folder, description, tree, identity, rules)
        elif isinstance(source, FromEdits):
            edits = description.added_to(source.read(tree, identity, progress))
            baseline = Baseline(tree, allow_edited=True)
            replay = Replay(baseline, writer.catalog, identity, rules, request.fetch)
            make_patch = amended_patch if amend else patch_on_applied
            patches, notes = [make_patch(patch_id, edits, replay)], []
        elif isinstance(source, FromScript):
            platform = Platform(python_for_wheels(request), identity.arch)
            conversion = source.convert(request.target, identity, platform)
            patches, notes = conversion.patches(patch_id, description, rules), []
            # Only the run has shown whether the id of a patch of steps must be free too.
            writer = _PatchWriter(writes, options, [each.patch.id for each in patches], add_to)
        else:
            assert isinstance(source, DiffSource)
            change = description.added_to(source.read(tree, identity, progress))
            stored = stored_options(replace(options, target=exact_target(target, identity)))
            task = {"id": patch_id, "add_to": add_to, "servers": servers, "options": stored}
            report = replace(request.report(), target=identity)
            _stop_on_conflicts(change, Work(source.work), task, writes, report)
            patches, notes = [checked_patch(patch_id, change, rules)], []
        report = writer.save(patches, request, identity)
        writes.commit()
    first, *others = report.patches
    unused = source.warnings([each.change for each in patches])
    first = replace(first, warnings=(*unused, *first.warnings))
    return replace(report, patches=(first, *others), notes=[*report.notes, *notes])


def continue_new(work: Work, options: Options, progress: Progress, writes: Transaction) -> Report:
    """Saves the patch whose conflicts `new` has left in a work folder. The report has its diff."""
    task = work.task
    writer = _PatchWriter(writes, options, [task["id"]], task["add_to"])
    target = os.fspath(options.target or "")
    opened = open_request(target, writer.catalog, options, progress, task["servers"])
    with opened as request:
        tree = request.target.tree
        baseline = Baseline(tree)
        files = work.resolved_files(task["id"], baseline)
        if not files:
            message = "the resolved files are the target's own, so there is no patch to write"
            raise ConflictError(Problem(message, f"delete {work.folder}"))
        identity = request.identify(tree)
        change = Change(baseline, files, summary="", comment=tuple(task.get("comment", ())))
        change = Description(*task["words"]).added_to(change)
        patch = checked_patch(task["id"], change, request.rules(identity))
        report = writer.save([patch], request, identity)
        diff = git_diff(baseline, files)
    work.finish(task["id"], files)
    work.commit(writes, None)
    return replace(report, diff=diff, notes=[*report.notes, *report.patches[0].warnings])


class _PatchWriter:
    """Saves new patches into the last catalog, and lists them in the manifest `add_to`.

    It is made before the long work, and raises UsageError for a taken id or an unknown manifest.
    """

    def __init__(
        self,
        writes: Transaction,
        options: Options,
        ids: Sequence[str],
        add_to: str | None,
        *,
        amend: bool = False,
    ) -> None:
        self._writes = writes
        self._folders = {name: _folder_of(name, options, amend=amend) for name in ids}
        self.catalog = catalog_so_far(options)
        self._addition = ManifestAddition(self.catalog, add_to, options) if add_to else None

    def save(self, patches: Sequence[CheckedPatch], request: Request, identity: Identity) -> Report:
        """Adds the patches to the transaction, and reports on them."""
        ids = [each.patch.id for each in patches]
        notes = list(request.notes)
        results = []
        for each in patches:
            folder = self._folders[each.patch.id]
            save_patch(self._writes, folder, each.drafted.files)
            if folder.exists():  # An amended patch may need fewer files.
                for name in files_in(folder).keys() - each.drafted.files.keys():
                    self._writes.delete(folder / name)
            warnings = list(each.result.warnings)
            for other in duplicates_of(each, self.catalog, request.rules(identity), identity):
                warnings.append(f"the catalog's {other} makes the same change")
            results.append(replace(each.result, warnings=tuple(warnings)))
            prefix = f"{each.patch.id}: " if len(patches) > 1 else ""
            notes += [prefix + note for note in self._notes_on(each)]
        if self._addition:
            notes += self._addition.save(self._writes, ids)

        folder = self._folders[ids[0]]
        return replace(
            request.report(),
            target=identity,
            patches=tuple(results),
            changed=tuple(sorted({path for each in patches for path in each.change.files})),
            notes=notes,
            saved=str(folder.parent if len(patches) > 1 else folder / "patch.toml"),
        )

    def _notes_on(self, new: CheckedPatch) -> list[str]:
        notes = [*new.drafted.notes(), *new.change.notes]
        replaced = self.catalog.patches.get(new.patch.id)
        if replaced and not self._folders[new.patch.id].exists():
            notes.append(f"it replaces {replaced.origin}")
        return notes


def _folder_of(patch_id: str, options: Options, *, amend: bool) -> Path:
    """The patch's folder in the last catalog, which gets a copy if it amends another's patch.

    Raises UsageError for a new patch whose id is invalid or taken, and an unknown one to amend.
    """
    if not amend:
        remedy = "choose another name, or delete it; to change its edits, use --from-edits --amend"
        return destination(options, "patches", patch_id, if_taken=remedy)
    known = catalog_so_far(options).patches
    if patch_id not in known:
        message = f"--amend names the unknown patch {patch_id!r}"
        raise UsageError(Problem(message, did_you_mean(patch_id, known)))
    return last_catalog(options) / "patches" / patch_id


def _stop_on_conflicts(
    change: Change, work: Work, task: dict[str, Any], writes: Transaction, report: Report
) -> None:
    """Raises ConflictError if the change was merged with conflicts, and leaves those in `work`.

    `task` is stored there for `continue_new`.
    """
    if not change.conflicted:
        return
    work.leave(task["id"], change.files, change.conflicted, change.before)
    words = [change.summary, change.why, change.removal, change.upstream, change.symptoms]
    work.commit(writes, {"command": "new", **task, "words": words, "comment": change.comment})
    with error_report(replace(report, prerequisites=change.prerequisites)):
        raise ConflictError(*conflict_problems(task["id"], change, work))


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

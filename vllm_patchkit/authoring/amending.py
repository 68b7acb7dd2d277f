"""--amend: gives a patch the edits that the installed files now have, and keeps all else of it."""

from __future__ import annotations

import ast
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vllm_patchkit.authoring.change import Change, listed
from vllm_patchkit.authoring.checking import CheckedPatch, check
from vllm_patchkit.authoring.drafting import DraftedEdits, draft_with_hashes
from vllm_patchkit.authoring.merge import merge
from vllm_patchkit.authoring.on_applied import Stack, applied_patches, changed_files
from vllm_patchkit.authoring.patch_text import with_edits, with_keys
from vllm_patchkit.catalog.writing import files_in, read_back
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.edits.diff.applying import apply_entries
from vllm_patchkit.edits.rewrite import Action, Rewrite, is_present
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.planner.applied import Replay
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File, hash_file
from vllm_patchkit.runtime.trees import Layered, Tree

_PATCH_FILE = "patch.toml"


def amended_patch(patch_id: str, edits: Change, replay: Replay) -> CheckedPatch:
    """The patch, with what the `edits` have beyond the other applied patches.

    Only the form that this build gets is changed, and in it only the edits of the edited files.
    """
    stack, old = _stack_around(patch_id, edits, replay)
    before = replay.result(stack.originals, stack.earlier)
    files = _own_files(stack, old, before)
    if not files:
        message = "would have no edit left, since the files no longer hold any of its own"
        raise ConflictError(Problem(message, "delete the patch instead", patch=patch_id))
    change = replace(edits, before=before, files=files)

    patch = replay.catalog.patches[patch_id]
    drafted = _with_new_edits(patch, old, change, replay)
    form = _form_of(patch, drafted, replay)
    requires = stack.requirements_of(form)
    keys = {
        "summary": change.summary or patch.summary,
        "why": change.why or patch.why,
        "removal": change.removal or patch.removal,
        "upstream": tuple(dict.fromkeys([*patch.upstream, *change.upstream])),
        "symptoms": tuple(dict.fromkeys([*patch.symptoms, *change.symptoms])),
        "requires": requires,
    }
    keys = {name: value for name, value in keys.items() if value != getattr(patch, name)}
    text = with_keys(drafted.files[_PATCH_FILE], keys)
    drafted = replace(drafted, files={**drafted.files, _PATCH_FILE: text})
    if drafted.files == files_in(Path(patch.origin).parent):
        raise ConflictError(Problem("has all of the edits already", "edit more", patch=patch_id))

    notes = list(change.notes)
    if dropped := [path for path in dict.fromkeys(old.files) if path not in {*files, *form.files}]:
        notes.append(f"it no longer edits {listed(dropped)}")
    if "requires" in keys:
        notes.append(f"it now requires {', '.join(requires)}")
    if old.variant:
        notes.append(f"only its variant for {old.variant} has changed")
    if replay.catalog.locks:
        notes.append("a locked build that gets this patch stops until `lock` is run on it")
    change = replace(change, notes=tuple(notes))
    return check(_form_of(patch, drafted, replay), drafted, change, replay.rules)


def _stack_around(patch_id: str, edits: Change, replay: Replay) -> tuple[Stack, Patch]:
    """The other applied patches, of which the `later` ones require this one, and its old form."""
    applied = applied_patches(patch_id, edits, replay, is_amended=True)
    [old] = [patch for patch in applied if patch.id == patch_id]
    if old.fixed:
        message = f"has no edits for this build, since its variant for {old.variant} is `fixed`"
        raise ConflictError(Problem(message, "give the edits a new id", patch=patch_id))
    if patch_id not in replay.written_ids and edits.files.keys().isdisjoint(old.files):
        message = "is not applied here, so it would lose all of its edits"
        remedy = "apply it first, or give the edits a new id"
        raise ConflictError(Problem(message, remedy, patch=patch_id))

    earlier, later = [], []
    for patch in applied:
        if patch_id not in (each.id for each in replay.patches([patch.id])):
            earlier.append(patch)
        elif patch is not old:
            later.append(patch)
    # A file of the patch that is the original again is an edit too, though RECORD cannot show it.
    files = dict(edits.files)
    for path in old.files:
        original = edits.before.read(path)
        if hash_file(replay.baseline.current.read(path)) == hash_file(original):
            files[path] = original
    wanted = Layered(replay.result(edits.before, applied), files)
    return Stack(replay, edits.before, earlier, wanted, list(files), later), old


def _own_files(stack: Stack, old: Patch, before: Tree) -> Mapping[str, File | None]:
    """The files as the amended patch must leave them, before any later patch."""
    with_old = stack.replay.plan(stack.originals, [*stack.earlier, old]).files
    paths = list(dict.fromkeys([*with_old, *stack.paths]))
    if not stack.later:
        return changed_files(before, stack.wanted, paths)
    with_all = stack.replay.result(stack.originals, [*stack.earlier, old, *stack.later])
    edited = changed_files(with_all, stack.wanted, stack.paths)
    merged = merge(with_all, edited, Layered(stack.originals, with_old))
    for part in merged.changes:
        if part.outcome == "conflict":
            names = listed([patch.id for patch in stack.later])
            message = f"this edit touches lines of {names}, which comes after {old.id}"
            remedy = "amend that patch, or give the edits a new id"
            raise ConflictError(Problem(message, remedy, file=part.file, line=part.line))
    return changed_files(before, Layered(stack.originals, with_old | merged.files), paths)


def _with_new_edits(patch: Patch, old: Patch, change: Change, replay: Replay) -> DraftedEdits:
    """The patch's folder, with new edits in place of those that no longer give their files."""
    outdated, paths = _outdated_edits(old, change, replay)
    dropped = [old.edits[number] for number in outdated]
    files = files_in(Path(patch.origin).parent)
    kept = [edit for form in patch.forms for edit in form.edits]
    for edit in dropped:
        kept.remove(edit)
    for name in _attachments_of(dropped) - _attachments_of(kept):
        files.pop(name, None)

    # A file that the patch allowed in one version alone stays so.
    hashes = {}
    for edit in dropped:
        for path in paths.intersection(edit.files, change.files):
            original = change.before.read(path)
            if original and original.sha256() in getattr(edit, "base_sha256", ()):
                hashes[path] = original.sha256()
    redone = {path: file for path, file in change.files.items() if path in paths}
    change = replace(change, files=redone, base_sha256=hashes)
    drafted = draft_with_hashes(change)
    number = 1
    while drafted.files.keys() & files.keys():
        number += 1
        drafted = draft_with_hashes(change, f"{number}/")
    variant, _ = patch.variant_for(replay.identity)
    text = with_edits(files[_PATCH_FILE], variant, outdated, drafted.edits)
    return replace(drafted, files={**files, **drafted.files, _PATCH_FILE: text})


def _outdated_edits(old: Patch, change: Change, replay: Replay) -> tuple[list[int], set[str]]:
    """The indexes of the old edits that must go, and the files that then need new ones.

    An edit whose result the build has without it stays: the files cannot show it, and other builds
    may need it.
    """
    old = replace(old, fixed_when=(), requires=())
    plan = replay.plan(change.before, [old])
    [result] = plan.results
    with_old, wanted = Layered(change.before, plan.files), Layered(change.before, change.files)
    paths = set(changed_files(with_old, wanted, sorted({*plan.files, *change.files})))
    if result.problems:  # None of its edits was made, so the files must show each one.
        paths.update(path for edit in result.edits for path in edit.files)
    outdated: list[int] = []
    while True:  # An edit of several files takes the others with it.
        found = [
            number
            for number, edit in enumerate(result.edits)
            if edit.state is State.CONFLICT
            or (edit.state is State.APPLIES and paths.intersection(edit.files))
        ]
        if found == outdated:
            break
        outdated = found
        paths.update(path for number in found for path in result.edits[number].files)

    for number in outdated:
        if result.edits[number].state is State.APPLIES:
            tree = replay.result(change.before, [replace(old, edits=old.edits[:number])])
            if files := _files_with_a_part(old.edits[number], tree):
                message = (
                    f"writing [[edit]] {number + 1} anew would lose a part of it in "
                    f"{listed(files)}, which this build has, but other builds may need"
                )
                remedy = "give that part an [[edit]] of its own, or amend on a build that lacks it"
                raise ConflictError(Problem(message, remedy, patch=old.id))
    return outdated, paths


def _files_with_a_part(edit: Edit, tree: Tree) -> list[str]:
    """The files that have a part of an edit which applies: some hunks, or some imported names."""
    if isinstance(edit, Diff):
        # Only if the tree lacks every hunk does the way back lead to the tree itself.
        changes = edit.apply(tree).changes
        backwards = [entry.reversed() for entry in reversed(edit.parse().installed)]
        undone, _ = apply_entries(backwards, Layered(tree, changes))
        differing = changed_files(tree, Layered(tree, changes | undone), edit.files)
        return [path for path in edit.files if path in differing or path not in changes]
    if isinstance(edit, Rewrite) and edit.action is Action.ADD_IMPORT:
        file = tree.read(edit.file)
        statement: Any = ast.parse(edit.code.strip()).body[0]
        for name in list(statement.names):
            statement.names = [name]
            if file and is_present(replace(edit, code=ast.unparse(statement)), file.data):
                return [edit.file]
    return []


def _form_of(patch: Patch, drafted: DraftedEdits, replay: Replay) -> Patch:
    """The amended patch in its form for this build, whether or not upstream has the fix."""
    try:
        amended = read_back(patch.id, drafted.files)
    except UsageError as error:
        message = f"cannot take other edits: {error.problems[0].message}"
        remedy = "write its edits as [[edit]] sections"
        raise UsageError(Problem(message, remedy, file=patch.origin)) from None
    return replace(amended.for_build(replay.identity), fixed_when=())


def _attachments_of(edits: Sequence[Edit]) -> set[str]:
    return {os.path.normpath(name) for edit in edits for name in edit.attachments}

"""Finds the edits that upstream lacks, where `fixed_when` shows only that it has the others."""

from __future__ import annotations

from vllm_patchkit.edits.editor import Editor, named_files
from vllm_patchkit.edits.undoing import may_hold, undone
from vllm_patchkit.model.patches import Diff, Edit, Overlay, Patch, Probe, Removal, Rewrite
from vllm_patchkit.planner.conditions import probe_matches
from vllm_patchkit.runtime.errors import ConflictError
from vllm_patchkit.runtime.files import File, digest, digest_of
from vllm_patchkit.runtime.trees import Layered, Tree


def lacking_edits(patch: Patch, tree: Tree, editor: Editor) -> list[int]:
    """The numbers, from 1, of the edits that the tree lacks although `fixed_when` holds there.

    There are none if an entry names other code than the edits' own results. Upstream has then
    mended the bug in its own way, and the edits may well still apply.
    """
    probed = {probe.file for probe in patch.fixed_when}
    if not probed <= {path for edit in patch.edits for path in named_files(edit)}:
        return []
    earlier: dict[str, File | None] = {}
    before = Layered(tree, earlier)
    there = []  # the edits that may be there, wholly or in part
    for edit in reversed(patch.edits):  # a later edit may have changed an earlier one's result
        files = {path: file for path in named_files(edit) if (file := before.read(path))}
        if any(may_hold(edit, path, file.data) for path, file in files.items()):
            there.append(edit)
        earlier.update(_without(edit, files))
    for probe in patch.fixed_when:
        if probe_matches(probe, before) and not any(_writes(edit, probe) for edit in there):
            return []
    return [
        number
        for number, edit in enumerate(patch.edits, start=1)
        if _is_lacking(edit, tree, editor, may_be_there=edit in there)
    ]


def _without(edit: Edit, files: dict[str, File]) -> dict[str, File | None]:
    """Those of the files that have a result of the edit, with that taken out."""
    changes: dict[str, File | None] = {}
    for path, file in files.items():
        if isinstance(edit, Overlay) and digest(file.data) == _hash_of(edit):
            changes[path] = None
        elif isinstance(edit, Rewrite | Diff):
            data = undone(edit, path, file.data)
            if data is not None:
                changes[path] = file.with_data(data)
    return changes


def _writes(edit: Edit, probe: Probe) -> bool:
    """Whether the entry quotes the edit's new code. This serves where an edit cannot be undone."""
    if not isinstance(edit, Rewrite) or edit.file != probe.file:
        return False
    quoted = "".join((probe.find or probe.text or "").split())
    return quoted in "".join(edit.code.split())


def _is_lacking(edit: Edit, tree: Tree, editor: Editor, *, may_be_there: bool) -> bool:
    if isinstance(edit, Overlay):  # by its hash, since a fixed patch downloads nothing
        return _hash_of(edit) not in (None, digest_of(tree.read(edit.file)))
    try:
        return bool(editor.effect(edit, tree).changes)
    except ConflictError:
        return not may_be_there and not isinstance(edit, Removal)


def _hash_of(edit: Overlay) -> str | None:
    return edit.sha256 if edit.payload is None else digest(edit.payload)

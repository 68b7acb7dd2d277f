"""Finds the edits that upstream lacks, where `fixed_when` shows only that it has the others."""

from __future__ import annotations

from vllm_patchkit.edits.editor import Editor, named_files
from vllm_patchkit.edits.undoing import leaves_a_sign, undone
from vllm_patchkit.model.patches import Diff, Edit, Overlay, Patch, Rewrite
from vllm_patchkit.planner.conditions import any_probe_matches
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
    found = []  # the edits of which some part is there
    for edit in reversed(patch.edits):
        if changes := _without(edit, before):
            earlier.update(changes)
            found.append(edit)
    if any_probe_matches(patch, before):
        return []
    return [
        number
        for number, edit in enumerate(patch.edits, start=1)
        if _is_lacking(edit, tree, editor, has_sign=edit in found)
    ]


def _without(edit: Edit, tree: Tree) -> dict[str, File | None]:
    """The files that have a result of the edit, with that taken out."""
    changes: dict[str, File | None] = {}
    for path in named_files(edit):
        file = tree.read(path)
        if file is None:
            continue
        if isinstance(edit, Overlay) and digest(file.data) == _hash_of(edit):
            changes[path] = None
        elif isinstance(edit, Rewrite | Diff):
            data = undone(edit, path, file.data)
            if data is not None:
                changes[path] = file.with_data(data)
    return changes


def _is_lacking(edit: Edit, tree: Tree, editor: Editor, *, has_sign: bool) -> bool:
    if isinstance(edit, Overlay):  # by its hash, since a fixed patch downloads nothing
        return _hash_of(edit) not in (None, digest_of(tree.read(edit.file)))
    try:
        return bool(editor.effect(edit, tree).changes)
    except ConflictError:
        return not has_sign and leaves_a_sign(edit)


def _hash_of(edit: Overlay) -> str | None:
    return edit.sha256 if edit.payload is None else digest(edit.payload)

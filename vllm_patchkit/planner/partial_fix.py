"""Finds the edits that upstream lacks, where `fixed_when` shows only that it has the others."""

from __future__ import annotations

from vllm_patchkit.edits.editor import Editor
from vllm_patchkit.edits.rewrite import Rewrite
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.patches import Patch, Probe
from vllm_patchkit.planner.conditions import probe_matches
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Layered, Tree


def lacking_edits(patch: Patch, tree: Tree, editor: Editor) -> list[int]:
    """The numbers, from 1, of the edits that the tree lacks although `fixed_when` holds there.

    There are none if a probe looks for other code than the edits' own results. Upstream has then
    fixed the bug in its own way, and the edits may well still apply.
    """
    if any(probe.file not in patch.files for probe in patch.fixed_when):
        return []
    undone, present = _undo_edits(patch, tree)
    for probe in patch.fixed_when:
        # A probe that still matches without the edits' results is about other code.
        if probe_matches(probe, undone) and not any(_writes(edit, probe) for edit in present):
            return []
    return [
        number
        for number, edit in enumerate(patch.edits, start=1)
        if edit.is_lacking(tree, editor.context_of(edit), may_be_there=edit in present)
    ]


def _undo_edits(patch: Patch, tree: Tree) -> tuple[Tree, list[Edit]]:
    """The tree with the patch's edits undone, and the edits that it may have, wholly or in part."""
    changes: dict[str, File | None] = {}
    undone = Layered(tree, changes)
    present = []
    for edit in reversed(patch.edits):  # a later edit may have changed an earlier one's result
        files = {path: file for path in edit.files if (file := undone.read(path))}
        if any(edit.may_be_in(path, file.data) for path, file in files.items()):
            present.append(edit)
        for path, file in files.items():
            changes[path] = edit.undo(path, file)
    return undone, present


def _writes(edit: Edit, probe: Probe) -> bool:
    """Whether the probe quotes the edit's new code. This serves where an edit cannot be undone."""
    if not isinstance(edit, Rewrite) or edit.file != probe.file:
        return False
    quoted = "".join((probe.find or probe.text or "").split())
    return quoted in "".join(edit.code.split())

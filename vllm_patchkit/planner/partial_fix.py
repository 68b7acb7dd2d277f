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

    There are none if an entry names other code than the edits' own results. Upstream has then
    fixed the bug in its own way, and the edits may well still apply.
    """
    probed = {probe.file for probe in patch.fixed_when}
    if not probed <= {path for edit in patch.edits for path in edit.files}:
        return []
    earlier: dict[str, File | None] = {}
    before = Layered(tree, earlier)
    there = []  # the edits that may be there, wholly or in part
    for edit in reversed(patch.edits):  # a later edit may have changed an earlier one's result
        files = {path: file for path in edit.files if (file := before.read(path))}
        if any(edit.may_be_in(path, file.data) for path, file in files.items()):
            there.append(edit)
        earlier.update((path, edit.undo(path, file)) for path, file in files.items())
    for probe in patch.fixed_when:
        if probe_matches(probe, before) and not any(_writes(edit, probe) for edit in there):
            return []
    return [
        number
        for number, edit in enumerate(patch.edits, start=1)
        if edit.is_lacking(tree, editor.context_of(edit), may_be_there=edit in there)
    ]


def _writes(edit: Edit, probe: Probe) -> bool:
    """Whether the entry quotes the edit's new code. This serves where an edit cannot be undone."""
    if not isinstance(edit, Rewrite) or edit.file != probe.file:
        return False
    quoted = "".join((probe.find or probe.text or "").split())
    return quoted in "".join(edit.code.split())

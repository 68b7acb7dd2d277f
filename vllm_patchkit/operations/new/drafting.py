"""Chooses for each changed file the most durable kind of edit that gives exactly its bytes."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vllm_patchkit.catalog.table import FORMAT
from vllm_patchkit.catalog.writing import to_toml
from vllm_patchkit.edits import diff
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.model.patches import Diff, Rewrite
from vllm_patchkit.operations.new.change import Change
from vllm_patchkit.operations.new.deriving import derive
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.files import File, digest_of
from vllm_patchkit.runtime.trees import Layered

_DIFF_FILE = "change.diff"
_TO_FILL_IN = """
# For `report` and `explain`, say more here:
# why = "What fails without this patch."
# removal = "When it can go."
# symptoms = ["Text that the bug puts in a log"]
"""

# One [[edit]] of patch.toml. A key whose value is None is not written.
_EditTable = dict[str, Any]


@dataclass(frozen=True)
class Draft:
    """A patch that is neither checked nor saved yet."""

    files: Mapping[str, bytes]  # the patch's folder: patch.toml and the files beside it
    kinds: Mapping[str, str]  # by changed path, its kind of edit in words, such as "a rewrite"


def draft(change: Change) -> Draft:
    """A patch for the change: rewrites where possible, else a diff, else overlays and removals."""
    edits: list[_EditTable] = []
    kinds = {}
    for path in change.files:
        if rewrites := _rewrites(change, path):
            edits += [_as_table(rewrite) for rewrite in rewrites]
            kinds[path] = "a rewrite"
    if change.diff and not edits:
        return _draft_of_given_diff(change, change.diff)

    files = dict(change.attachments)
    diffs = []
    for path, file in change.files.items():
        if path in kinds:
            continue
        old = change.before.read(path)
        text = file_diff(path, old, file)
        if _diff_replays(text, change, path):
            diffs.append(text)
            kinds[path] = "a diff"
        elif file is None:
            edits.append({"remove": [glob.escape(path)]})
            kinds[path] = "a removal"
        else:
            files[f"files/{path}"] = file.data
            edits.append(_overlay_table(path, old))
            kinds[path] = "an overlay"
    if diffs:
        files[_DIFF_FILE] = b"".join(diffs)
        edits.append({"diff": _DIFF_FILE})
    files["patch.toml"] = _patch_toml(change, edits)
    return Draft(files, kinds)


def _draft_of_given_diff(change: Change, given: Diff) -> Draft:
    """A patch that is the user's diff as it came, so that its renames and messages are kept."""
    name = _DIFF_FILE
    if given.source in change.attachments:
        name = given.source
    edit = {"diff": name, "exclude": list(given.exclude) or None}
    files = {name: given.text, "patch.toml": _patch_toml(change, [edit])}
    return Draft(files, dict.fromkeys(change.files, "a diff"))


def _rewrites(change: Change, path: str) -> list[Rewrite] | None:
    """The rewrites for a Python file whose text alone changes a little; None for any other."""
    old = change.before.read(path)
    new = change.files[path]
    if not path.endswith(".py") or old is None or new is None or old.mode != new.mode:
        return None
    return derive(path, old.data, new.data)


def _as_table(edit: Rewrite) -> _EditTable:
    table: _EditTable = {
        "file": edit.file,
        "inside": edit.inside,
        "find": edit.find,
        edit.action.value: edit.code,
    }
    if edit.count > 1:
        table["count"] = edit.count
    return table


def _overlay_table(path: str, old: File | None) -> _EditTable:
    """An overlay that names the file that it replaces, or says that it makes a new one."""
    table: _EditTable = {"file": path, "overlay": f"./files/{path}"}
    if old is None:
        table["creates"] = True
    else:
        table["base_sha256"] = digest_of(old)
    return table


def _diff_replays(text: bytes, change: Change, path: str) -> bool:
    """Whether the diff gives the changed file, and changes nothing when it is applied again.

    A binary file has no diff, and some diffs cannot tell their result from the original.
    """
    edit = Diff(_DIFF_FILE, text)
    try:
        first_run = diff.apply(edit, change.before).changes
        second_run = diff.apply(edit, Layered(change.before, first_run)).changes
    except PatchkitError:
        return False
    if second_run or path not in first_run:
        return False
    return digest_of(first_run[path]) == digest_of(change.files[path])


def _patch_toml(change: Change, edits: list[_EditTable]) -> bytes:
    """The text of patch.toml, with a comment that asks for the keys we cannot know."""
    head = {"format": FORMAT, "summary": change.summary, "upstream": change.upstream or None}
    return f"{to_toml(head)}{_TO_FILL_IN}\n{to_toml({'edit': edits})}".encode()

"""Chooses for each changed file the most durable kind of edit that gives its very bytes."""

from __future__ import annotations

import glob
from dataclasses import dataclass, field
from typing import Any

from vllm_patchkit.edits import diff
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.model.patches import Diff, Rewrite
from vllm_patchkit.operations.new.change import Change
from vllm_patchkit.operations.new.deriving import derive
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.files import File, digest_of
from vllm_patchkit.runtime.trees import Layered

_DIFF_FILE = "change.diff"


@dataclass
class Draft:
    """`edits` are patch.toml's tables, `beside` the files that they name, `kinds` is by path."""

    edits: list[dict[str, Any]] = field(default_factory=list)
    beside: dict[str, bytes] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)


def draft(change: Change) -> Draft:
    result = Draft(beside=dict(change.keepsakes))
    for path, file in change.files.items():
        if rewrites := _rewrites(path, change.before.read(path), file):
            result.edits += map(_as_table, rewrites)
            result.kinds[path] = "a rewrite"
    if change.diff and not result.edits:
        return _as_given(change, change.diff)
    for path, file in change.files.items():
        if path not in result.kinds:
            _add_whole_lines(result, change, path, file)
    if _DIFF_FILE in result.beside:
        result.edits.append({"diff": _DIFF_FILE})
    return result


def _rewrites(path: str, old: File | None, new: File | None) -> list[Rewrite] | None:
    edited = path.endswith(".py") and old and new and old.mode == new.mode
    return derive(path, old.data, new.data) if edited and old and new else None


def _as_table(edit: Rewrite) -> dict[str, Any]:
    place = {"file": edit.file, "inside": edit.inside, "find": edit.find}
    return {**place, edit.action.value: edit.code, "count": edit.count if edit.count > 1 else None}


def _as_given(change: Change, given: Diff) -> Draft:
    """The user's own diff keeps its renames and its commit messages."""
    name = given.source if given.source in change.keepsakes else _DIFF_FILE
    edit = {"diff": name, "exclude": list(given.exclude) or None}
    return Draft([edit], {name: given.text}, dict.fromkeys(change.files, "a diff"))


def _add_whole_lines(result: Draft, change: Change, path: str, file: File | None) -> None:
    old = change.before.read(path)
    text = file_diff(path, old, file)
    if _replays(Diff(_DIFF_FILE, text), change, path):
        result.beside[_DIFF_FILE] = result.beside.get(_DIFF_FILE, b"") + text
        result.kinds[path] = "a diff"
    elif file is None:
        result.edits.append({"remove": [glob.escape(path)]})
        result.kinds[path] = "a removal"
    else:
        result.beside[f"files/{path}"] = file.data
        result.edits.append(
            {"file": path, "overlay": f"./files/{path}", "base_sha256": digest_of(old)}
        )
        result.kinds[path] = "an overlay"


def _replays(edit: Diff, change: Change, path: str) -> bool:
    """A binary file has no diff, and some diffs cannot tell their result from the original."""
    try:
        changes = diff.apply(edit, change.before).changes
        settled = not diff.apply(edit, Layered(change.before, changes)).changes
    except PatchkitError:
        return False
    return settled and path in changes and digest_of(changes[path]) == digest_of(change.files[path])

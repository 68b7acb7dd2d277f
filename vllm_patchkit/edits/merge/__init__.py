"""The three-way merge that carries a patch from an old build to a new one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from vllm_patchkit.edits.merge.git import has_markers, merge_text
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree

__all__ = ["Change", "Merge", "has_markers", "merge"]


class Change(NamedTuple):
    """One of the patch's own changes, and what became of it."""

    file: str
    line: int
    outcome: str
    detail: str
    new_file: str
    patch_diff: str = ""
    upstream_diff: str = ""


class Merge(NamedTuple):
    """The files that differ from the new build afterwards, and the outcome of each change."""

    files: dict[str, File | None]
    changes: tuple[Change, ...]


def merge(base: Tree, patched: Mapping[str, File | None], new: Tree) -> Merge:
    """Carries the patch that turns `base` into `patched` over to `new`."""
    files: dict[str, File | None] = {}
    changes = []
    for path, ours in sorted(patched.items()):
        old, theirs = base.read(path), new.read(path)
        if old == ours:
            continue
        if ours == theirs:
            outcome = "upstream"
        elif old == theirs:
            outcome = "unchanged"
            files[path] = ours
        else:
            texts = [file.data if file else b"" for file in (old, ours, theirs)]
            data = merge_text(*texts)
            outcome = "merged"
            if data is None or not ours or not theirs:
                outcome = "conflict"
                data = merge_text(*texts, diff3=True) or b""
            if theirs and data == theirs.data and outcome == "merged":
                outcome = "upstream"
            else:
                files[path] = (theirs or File(b"")).with_data(data)
        changes.append(Change(path, 1, outcome, "", path))
    return Merge(files, tuple(changes))

"""Finds what upstream has done to the definitions that a patch edits, and writes it as a diff."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from vllm_patchkit.edits.diff.comparing import HunkRange, changed_ranges
from vllm_patchkit.edits.diff.writing import excerpt_diff
from vllm_patchkit.edits.python import scope
from vllm_patchkit.edits.rewrite import Action, Rewrite
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.history import Commit
from vllm_patchkit.operations.port.outline import (
    WHOLE_FILE,
    FileOutline,
    Part,
    code_of_definitions,
    edited_definitions,
    outlines,
)
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.git.log import commits_between, parent_of
from vllm_patchkit.targets.git.tree import GitRevision

_NOTHING = Part(None, 0, 0)


class UpstreamChange(NamedTuple):
    """The definitions of one file that a patch edits and upstream has changed, and their diff."""

    path: str
    names: list[str]
    diff: bytes


def upstream_changes(
    old: Tree, on_old: Mapping[str, File | None], new: Tree, on_new: Mapping[str, File | None]
) -> Iterator[UpstreamChange]:
    """The changes between two builds, given the files that the patch changes on each.

    Both count, since a patch may find its code in another definition of the new build.
    """
    for path in sorted({*on_old, *on_new}):
        before, after = _data(old, path), _data(new, path)
        if before == after:
            continue
        edited_old, edited_new = _edited(path, before, on_old), _edited(path, after, on_new)
        first, second = outlines(path, before, after)
        names = _changed(first, second, {WHOLE_FILE, *edited_old, *edited_new})
        if names:
            pairs = _paired(names, edited_old - edited_new, edited_new - edited_old)
            yield UpstreamChange(path, names, _diff(path, first, second, pairs))


def may_meet_changes(edit: Edit, old: Tree, new: Tree) -> bool:
    """Whether the edit may change a definition that differs between the two builds."""
    for path in edit.files:
        changed = _changed_definitions(path, _data(old, path), _data(new, path))
        if any(_may_edit(edit, name) for name in changed):
            return True
    return bool(edit.globs)


def _may_edit(edit: Edit, name: str) -> bool:
    """Whether the edit may change the definition. Most rewrites stay within their `inside`."""
    if not isinstance(edit, Rewrite) or edit.inside is None or name == WHOLE_FILE:
        return True
    is_insertion = edit.action in (Action.INSERT_BEFORE, Action.INSERT_AFTER)
    if is_insertion and parse_pattern(edit.find or "").expression:
        return True  # it may match in the header of `inside`, and so add code beside that
    own, other = scope.path_of(edit.inside), name.split(".")
    return own[: len(other)] == other[: len(own)]  # one of the two holds the other


@lru_cache(maxsize=32)  # many patches may edit one file
def _changed_definitions(path: str, before: bytes, after: bytes) -> list[str]:
    if before == after:
        return []
    first, second = outlines(path, before, after)
    return _changed(first, second, {*first.definitions, *second.definitions})


def commits_behind(changes: Sequence[UpstreamChange], old: Target, new: Target) -> list[Commit]:
    """The commits that made these changes between two revisions, the oldest first."""
    if old.revision is None or new.revision is None:
        return []
    clone = new.revision.clone
    commits = commits_between(old, new, [change.path for change in changes])
    if not commits:
        return []

    def code_at(commit: str) -> list[object]:
        tree = GitRevision(clone, commit)
        return [code_of_definitions(path, _data(tree, path), names) for path, names, _ in changes]

    found = []
    before = code_at(parent_of(clone, commits[0].id) or old.revision.commit)
    for commit in commits:
        after = code_at(commit.id)
        if after != before:
            found.append(commit)
        before = after
    return found


def _data(tree: Tree, path: str) -> bytes:
    file = tree.read(path)
    return file.data if file else b""


def _edited(path: str, data: bytes, changes: Mapping[str, File | None]) -> set[str]:
    """The names of the definitions that a patch with these changes edits in one file."""
    if path not in changes:
        return set()
    patched = changes[path]
    return edited_definitions(path, data, patched.data if patched else b"")


def _changed(old: FileOutline, new: FileOutline, names: set[str]) -> list[str]:
    """Those of the definitions whose code differs, in the order of their lines."""

    def first_line(name: str) -> tuple[int, str]:
        parts = old.definitions.get(name) or new.definitions[name]
        return parts[0].start, name

    changed = [name for name in names if old.code_of(name) != new.code_of(name)]
    return sorted(changed, key=first_line)


def _paired(names: list[str], only_old: set[str], only_new: set[str]) -> list[tuple[str, str]]:
    """The old name and the new name of each definition to compare.

    If the patch edits one only on the old build and another only on the new, its code has moved.
    """
    left = [name for name in names if name in only_old]
    entered = [name for name in names if name in only_new]
    moves = dict(zip(left, entered, strict=False))
    return [(name, moves.get(name, name)) for name in names if name not in moves.values()]


def _diff(path: str, old: FileOutline, new: FileOutline, pairs: list[tuple[str, str]]) -> bytes:
    """A unified diff of these definitions alone, with the line numbers of the two files."""
    # The names that one statement imports share its lines, which are shown once.
    headings: dict[HunkRange, str] = {}
    for old_name, new_name in pairs:
        parts = old.definitions.get(old_name, []), new.definitions.get(new_name, [])
        for before, after in _differing_parts(*parts):
            lines = HunkRange(before.start, before.stop, after.start, after.stop)
            headings.setdefault(lines, new_name)
    output = [os.fsencode(f"--- a/{path}\n+++ b/{path}\n")]
    for (start, stop, new_start, new_stop), name in headings.items():
        heading = name.encode(errors="replace")
        old_lines, new_lines = old.lines[start:stop], new.lines[new_start:new_stop]
        if old_lines == new_lines:  # such as a function that now stands under an `if`
            output.append(
                b"@@ %b has changed in a way that its own lines do not show @@\n" % heading
            )
        output.append(excerpt_diff(old_lines, new_lines, (start, new_start), heading))
    return b"".join(output)


def _differing_parts(old: list[Part], new: list[Part]) -> Iterator[tuple[Part, Part]]:
    """The parts of one definition that differ, each with what stands in its place."""
    for hunk in changed_ranges([part.code for part in old], [part.code for part in new]):
        before, after = old[hunk.start : hunk.stop], new[hunk.new_start : hunk.new_stop]
        yield from zip_longest(before, after, fillvalue=_NOTHING)

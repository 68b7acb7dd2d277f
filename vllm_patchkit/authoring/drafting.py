"""Chooses for each changed file the most durable kind of edit that gives exactly its bytes."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from vllm_patchkit.authoring.change import Change, listed
from vllm_patchkit.authoring.derive import derive
from vllm_patchkit.authoring.merge import is_same_file
from vllm_patchkit.catalog.toml_text import to_toml
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.edits.diff.writing import file_diff
from vllm_patchkit.edits.overlay import Overlay
from vllm_patchkit.edits.removal import Removal
from vllm_patchkit.edits.repeats import MadeEdit, duplicate_problems
from vllm_patchkit.edits.rewrite import Rewrite
from vllm_patchkit.model.progress import with_progress
from vllm_patchkit.model.table import FORMAT
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.files import File, hash_bytes, hash_file
from vllm_patchkit.runtime.trees import Layered, Tree

_DIFF_FILE = "change.diff"
_REWRITE = "a rewrite"
# The keys that `report` and `explain` use, each with the example that asks for it.
_TO_FILL_IN = {
    "why": '"What fails without this patch."',
    "removal": '"When it can go."',
    "symptoms": '["Text that the bug puts in a log"]',
}

# One [[edit]] of patch.toml. A key whose value is None is not written.
_EditTable = dict[str, Any]


@dataclass(frozen=True)
class DraftedEdits:
    """Edits that are neither checked nor saved yet."""

    edits: list[_EditTable]
    files: Mapping[str, bytes]  # for the patch's folder; in a whole patch, with its patch.toml
    kinds: Mapping[str, str]  # by changed path, its kind of edit in words, such as "a rewrite"

    def notes(self) -> list[str]:
        """For each kind of edit, a note that names its files, such as "as a diff: vllm/a.py"."""
        paths_by_kind: dict[str, list[str]] = {}
        for path, kind in self.kinds.items():
            paths_by_kind.setdefault(kind, []).append(path)
        return [f"as {kind}: {listed(paths)}" for kind, paths in paths_by_kind.items()]


def draft(change: Change) -> DraftedEdits:
    """A whole patch for the change, with its patch.toml."""
    if change.diff and change.keep_diff:
        return _draft_of_given_diff(change, change.diff)
    drafted = draft_with_hashes(change)
    if change.diff and _REWRITE not in drafted.kinds.values():
        return _draft_of_given_diff(change, change.diff)
    return with_keys_of(change, replace(drafted, files={**change.attachments, **drafted.files}))


def with_keys_of(change: Change, drafted: DraftedEdits) -> DraftedEdits:
    """The drafted edits as a whole patch, whose other keys are those of the change."""
    files = {**drafted.files, "patch.toml": _patch_toml(change, drafted.edits)}
    return replace(drafted, files=files)


def draft_edits(before: Tree, changed: Mapping[str, File | None], folder: str = "") -> DraftedEdits:
    """Edits that give these files: rewrites where possible, else a diff, overlays and removals.

    The names of the files that they need start with `folder`.
    """
    edits: list[_EditTable] = []
    kinds = {}
    for path in with_progress("drafting the edits of", changed):
        if rewrites := _rewrites(path, before.read(path), changed[path]):
            edits += [rewrite.to_table() for rewrite in rewrites]
            kinds[path] = _REWRITE

    files = {}
    diffs = {}
    for path, file in changed.items():
        if path in kinds:
            continue
        old = before.read(path)
        text = file_diff(path, old, file)
        if _diff_replays(text, before, path, file):
            diffs[path] = text
            kinds[path] = "a diff"
        elif file is None:
            edits.append(Removal((glob.escape(path),)).to_table())
            kinds[path] = "a removal"
        else:
            files[f"{folder}files/{path}"] = file.data
            edits.append(_overlay_table(path, f"./{folder}files/{path}", old))
            kinds[path] = "an overlay"
    if diffs:
        text = files[folder + _DIFF_FILE] = b"".join(diffs.values())
        # A new module beside the packages would otherwise be taken for one of vLLM's own.
        has_top_level = any("/" not in path for path in diffs)
        edit = Diff(folder + _DIFF_FILE, text, root="." if has_top_level else None)
        repeats = _needs_repeats(edit, before, changed) or None
        edits.append({"diff": edit.source, "root": edit.root, "repeats": repeats})
    return DraftedEdits(edits, files, kinds)


def draft_with_hashes(change: Change, folder: str = "") -> DraftedEdits:
    """The change's edits. A file with a `base_sha256` shares no edit with another file."""
    others = {path: file for path, file in change.files.items() if path not in change.base_sha256}
    drafted = draft_edits(change.before, others, folder)
    edits, files, kinds = list(drafted.edits), dict(drafted.files), dict(drafted.kinds)
    for number, (path, sha256) in enumerate(change.base_sha256.items(), 1):
        place = f"{folder}{number}/" if folder + _DIFF_FILE in files else folder
        drafted = draft_edits(change.before, {path: change.files[path]}, place)
        edits += [{**edit, "base_sha256": sha256} for edit in drafted.edits]
        files.update(drafted.files)
        kinds.update(drafted.kinds)
    return DraftedEdits(edits, files, kinds)


def wrong_paths(planned: Mapping[str, File | None], wanted: Mapping[str, File | None]) -> list[str]:
    """The paths that only one of the two changes, or that they change differently."""
    wrong = planned.keys() ^ wanted.keys()
    for path in planned.keys() & wanted.keys():
        if not is_same_file(planned[path], wanted[path]):
            wrong.add(path)
    return sorted(wrong)


def _draft_of_given_diff(change: Change, given: Diff) -> DraftedEdits:
    """A patch that is the user's diff as it came, so that its renames and messages are kept."""
    name = _DIFF_FILE
    if given.source in change.attachments:
        name = given.source
    edit = {
        "diff": name,
        "root": given.root,
        "strip": given.strip,
        "exclude": list(given.exclude) or None,
        "repeats": _needs_repeats(given, change.before, change.files) or None,
    }
    files = {name: given.text, "patch.toml": _patch_toml(change, [edit])}
    return DraftedEdits([edit], files, dict.fromkeys(change.files, "a diff"))


def _needs_repeats(edit: Diff, before: Tree, changed: Mapping[str, File | None]) -> bool:
    """Whether the diff gives one of its files a second definition or key of some name."""
    for path in edit.files:
        old, new = before.read(path), changed.get(path)
        if old and new and duplicate_problems(path, [MadeEdit(edit, old.data, new.data)]):
            return True
    return False


def _rewrites(path: str, old: File | None, new: File | None) -> list[Rewrite] | None:
    """The rewrites for a Python file whose text alone changes a little; None for any other."""
    if not path.endswith(".py") or old is None or new is None or old.mode != new.mode:
        return None
    return derive(path, old.data, new.data)


def _overlay_table(path: str, source: str, old: File | None) -> _EditTable:
    """An overlay that names the file that it replaces, or says that it makes a new one."""
    if old is None:
        return Overlay(path, source, creates=True).to_table()
    return Overlay(path, source, base_sha256=(hash_bytes(old.data),)).to_table()


def _diff_replays(text: bytes, before: Tree, path: str, file: File | None) -> bool:
    """Whether the diff gives the changed file, and changes nothing when it is applied again.

    A binary file has no diff, and a diff of repeated lines may fit its own result again.
    """
    edit = Diff(_DIFF_FILE, text)
    try:
        first_run = edit.apply(before).changes
        second_run = edit.apply(Layered(before, first_run)).changes
    except PatchkitError:
        return False
    if second_run or path not in first_run:
        return False
    return hash_file(first_run[path]) == hash_file(file)


def _patch_toml(change: Change, edits: list[_EditTable]) -> bytes:
    """The text of patch.toml, with a comment that asks for the keys we cannot know."""
    head = {
        "format": FORMAT,
        "summary": change.summary,
        "why": change.why,
        "removal": change.removal,
        "upstream": change.upstream or None,
        "symptoms": change.symptoms or None,
        "requires": change.requires or None,
        **change.keys,
    }
    asked = "".join(f"# {key} = {text}\n" for key, text in _TO_FILL_IN.items() if not head.get(key))
    comment = f"\n# For `report` and `explain`, say more here:\n{asked}" if asked else ""
    if change.comment:
        comment = "\n" + "".join(map(_comment_line, change.comment)) + comment
    return f"{to_toml(head)}{comment}\n{to_toml({'edit': edits or None})}".encode()


def _comment_line(text: str) -> str:
    """The text as one line of comment. A line end or a control character in it is escaped."""
    printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return f"# {printable}".rstrip() + "\n"

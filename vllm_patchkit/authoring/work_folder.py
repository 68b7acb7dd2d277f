"""The work folder, where a merge leaves its conflicts for a person to resolve."""

from __future__ import annotations

import codecs
import json
import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from vllm_patchkit.authoring.change import is_leftover
from vllm_patchkit.authoring.merge import MergedChange, has_markers, lines_outside_markers
from vllm_patchkit.catalog.transaction import Transaction
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.options import Options, StrPath
from vllm_patchkit.runtime.errors import ConflictError, Problem, UsageError
from vllm_patchkit.runtime.files import File, hash_file, path_fault
from vllm_patchkit.runtime.images import without_login
from vllm_patchkit.runtime.store.disk import prune
from vllm_patchkit.runtime.trees import Directory, Tree, walk
from vllm_patchkit.targets.base import GIT_PREFIX
from vllm_patchkit.targets.git.names import one_revision
from vllm_patchkit.targets.wheel.choice import LATEST

DEFAULT_FOLDER = "patchkit-work"
_STATE = ".patchkit-work.json"
_FORMAT = 1
_HAS_MARKERS = "still has conflict markers", "keep the lines that should stay, and delete the rest"
_CUT_SHORT = (
    "is empty or has lost most of its lines, which the patch would take out of the build too",
    "put the whole file back and resolve its conflicts; if this is meant, write the edit by hand",
)
_FEWEST_LINES_TO_JUDGE = 10


class _LeftFile(TypedDict):
    """What the folder's state says of a file that a merge has left. None means an absent file."""

    new: str | None  # its hash in the new build
    left: str | None  # its hash as it was left
    mode: int | None
    conflict: bool
    lines: NotRequired[int]  # how many it has outside the markers


class Work:
    """A work folder. Nothing is written until `commit`.

    `task` says which command left it, with which arguments; it is empty if none has. For
    `port`, its `revised` lists the patches that are saved already, `edits` has the digest of each
    merged patch's edits, and `dropped` the numbers that --drop has named. For `new`, `comment` has
    lines for patch.toml. An earlier release's folder may lack these four.
    """

    def __init__(self, folder: StrPath | None) -> None:
        self.folder = Path(os.path.expanduser(folder or DEFAULT_FOLDER)).absolute()
        self._tree = Directory(str(self.folder))
        self.task: dict[str, Any] = {}
        self._patches: dict[str, dict[str, _LeftFile]] = {}  # by patch and path
        # By path, the hash of each file that is here but belongs to no patch.
        self._ignored: dict[str, str | None] = {}
        self._to_write: dict[str, File] = {}
        self._to_delete: list[str] = []

    @property
    def job(self) -> str:
        """The command that continues this work, for a shell."""
        return f"port --continue --work {shlex.quote(str(self.folder))}"

    @property
    def next_command(self) -> str:
        """That command as a remedy names it."""
        return f"`vllm-patchkit {self.job}`"

    def resume(self) -> None:
        """Reads the state that an earlier run has left. Raises UsageError if there is none."""
        file = self._tree.read(_STATE)
        if file is None:
            message = "holds no conflict to continue"
            remedy = "give --work the folder that `port` or `new` has named"
            raise UsageError(Problem(message, remedy, file=str(self.folder)))
        with suppress(ValueError, LookupError, TypeError):
            state = json.loads(file.data)
            paths = [path for files in state["patches"].values() for path in files]
            if state["format"] == _FORMAT and not any(map(path_fault, paths)):
                self.task, self._patches = state["task"], state["patches"]
                self._ignored = dict(state.get("ignored", {}))
                return
        message = "is damaged, or from a newer vllm-patchkit"
        raise UsageError(Problem(message, "start again in another folder", file=self._at(_STATE)))

    def has_files_of(self, patch: str) -> bool:
        """Whether the folder has files that this patch's merge has left."""
        return patch in self._patches

    def was_left(self, patch: str, files: Mapping[str, File | None]) -> bool:
        """Whether the patch's merge has left exactly these files."""
        left = {path: each["left"] for path, each in self._patches[patch].items()}
        return left == {path: hash_file(file) for path, file in files.items()}

    def changed_files(self, patch: str, new: Tree) -> list[str]:
        """The patch's files that a person has changed here, and any that were added."""
        files = self._patches[patch].items()
        changed = [path for path, left in files if hash_file(self._tree.read(path)) != left["left"]]
        return [self._at(path) for path in (*changed, *self._added_files(new))]

    def holder_of(self, paths: Collection[str]) -> str | None:
        """The id of a patch that already has one of these paths in the folder, or None."""
        for patch, files in self._patches.items():
            if files.keys() & paths:
                return patch
        return None

    def leave(
        self, patch: str, files: Mapping[str, File | None], conflicted: Collection[str], new: Tree
    ) -> None:
        """Puts a merge's files into the folder. `new` is what they were merged into."""
        if self._holds_other_work():
            remedy = f"finish it with {self.next_command}, delete it, or name another with --work"
            raise UsageError(Problem("holds unfinished work", remedy, file=str(self.folder)))
        if not self.task:
            for path in self._added_files(new):  # left from earlier work
                self._ignore(path)
        for path, file in files.items():
            there = hash_file(self._tree.read(path))
            if there not in (None, hash_file(file)) and path not in self._to_delete:
                remedy = "move it away, or name another folder with --work"
                raise UsageError(Problem("is there already", remedy, file=self._at(path)))
            self._patches.setdefault(patch, {})[path] = {
                "new": hash_file(new.read(path)),
                "left": hash_file(file),
                "mode": file.mode if file else None,
                "conflict": path in conflicted,
                "lines": lines_outside_markers(file.data) if file else 0,
            }
        self._to_write |= {path: file for path, file in files.items() if file}

    def resolved_files(self, patch: str, new: Tree) -> dict[str, File | None]:
        """The patch's files that differ from `new`. Raises ConflictError if a conflict is left."""
        files: dict[str, File | None] = {}
        problems = []
        for path, left in self._patches[patch].items():
            file = self._tree.read(path)
            if fault := _fault_of(file, left, new.read(path)):
                problems.append(Problem(*fault, patch=patch, file=self._at(path)))
            elif file:
                data = _without_editor_changes(file.data, new.read(path))
                files[path] = File(data, left["mode"] or 0o644)
            else:
                files[path] = None
        for path in self._added_files(new):
            if len(self._patches) > 1:
                message = "was added while several patches have files here"
                problems.append(Problem(message, "port those one by one", file=self._at(path)))
            elif file := self._tree.read(path):
                if has_markers(file.data):
                    problems.append(Problem(*_HAS_MARKERS, patch=patch, file=self._at(path)))
                old = new.read(path)
                if old and _is_cut_short(file, old, lines_outside_markers(old.data)):
                    problems.append(Problem(*_CUT_SHORT, patch=patch, file=self._at(path)))
                data = _without_editor_changes(file.data, old)
                files[path] = old.with_data(data) if old else File(data)
        if problems:
            raise ConflictError(*problems)
        return {path: file for path, file in files.items() if file != new.read(path)}

    def finish(self, patch: str, used: Collection[str] = ()) -> None:
        """Marks a patch's files for deletion: those that were `used`, and the untouched ones."""
        for path, left in self._patches.pop(patch, {}).items():
            if hash_file(self._tree.read(path)) == left["left"]:
                self._to_delete.append(path)
            elif path not in used:
                self._ignore(path)
        self._to_delete += used

    def commit(self, writes: Transaction, task: dict[str, Any] | None) -> None:
        """Makes the changes here and in the catalog, as one. With no `task`, the work is done."""
        for path in self._to_delete:
            writes.delete(self.folder / path)
        for path, file in self._to_write.items():
            writes.save(self.folder / path, file.data)
        # `leave` refuses a folder with other work, so this run has no file in such a one.
        if (task or self.task) and not self._holds_other_work():
            state = {
                "format": _FORMAT,
                "task": task or self.task,
                "patches": self._patches,
                "ignored": self._ignored,
            }
            writes.save(self.folder / _STATE, json.dumps(state, indent=2).encode())
        writes.commit()
        for path in self._to_delete:
            prune(str(self.folder), os.path.dirname(path))
        if self.task and not task:
            self.tidy()

    def tidy(self) -> None:
        """Deletes the state of finished work, and the folder if it is then empty.

        The state goes late, since only it tells a rerun which catalog the work is for.
        """
        (self.folder / _STATE).unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def problems_of(
        self, patch: str, changes: Iterable[MergedChange], heading: str = "upstream did"
    ) -> list[Problem]:
        """A problem for each marked place, which shows upstream's change beside the patch's."""
        places = dict.fromkeys(
            (change.new_file, change.detail, change.upstream_diff, change.patch_diff)
            for change in changes
            if change.outcome == "conflict"
        )
        return [
            Problem(
                detail or "upstream has changed the same lines",
                f"resolve the conflicts, and run {self.next_command}",
                patch=patch,
                file=self._at(path),
                excerpt=f"{heading}:\n{_indented(upstream_diff)}"
                f"the patch does:\n{_indented(patch_diff)}",
            )
            for path, detail, upstream_diff, patch_diff in places
        ]

    def _holds_other_work(self) -> bool:
        """Whether the folder has the state of a run that this one does not continue."""
        return not self.task and self._tree.read(_STATE) is not None

    def _added_files(self, new: Tree) -> Iterator[str]:
        """The files that a person has put into one of the target's packages here."""
        known = set(self._to_delete)
        for files in self._patches.values():
            known.update(files)
        for name in set(self._tree.names("")) & set(new.names("")):
            for path in walk(self._tree, name.removesuffix("/")):
                if path in known or is_leftover(path):
                    continue
                if self._ignored.get(path) != hash_file(self._tree.read(path)):
                    yield path

    def _ignore(self, path: str) -> None:
        """Leaves a file out of every patch, until a person changes it."""
        self._ignored[path] = hash_file(self._tree.read(path))

    def _at(self, path: str) -> str:
        return str(self.folder / path)


def stored_options(options: Options) -> dict[str, Any]:
    """The options as a work folder stores them: with absolute paths, and without a password."""
    return asdict(options) | {
        "catalogs": [os.path.abspath(os.path.expanduser(each)) for each in options.catalogs],
        "target": stored_target(options.target) if options.target else None,
        "image": without_login(options.image) if options.image else None,
    }


def exact_target(name: str, build: Identity) -> str:
    """A name that stays with this build, for one such as `origin/main` or `pypi:latest`."""
    if name.startswith(GIT_PREFIX):
        path, _ = one_revision(name)
        return f"{GIT_PREFIX}{path}@{build.commit}"
    if name == f"pypi:{LATEST}":
        return f"pypi:{build.version}"
    return name


def stored_target(target: StrPath) -> str:
    """The name of a TARGET as it is stored: an absolute path, or an address without its login."""
    name = os.path.expanduser(target)
    if name.startswith(GIT_PREFIX):
        path, revision = one_revision(name)
        return f"{GIT_PREFIX}{os.path.abspath(path)}@{revision}"
    recipe = name.rpartition(":")[0]  # in RECIPE:OVERRIDE
    if os.path.exists(name) or os.path.exists(recipe):
        return os.path.abspath(name)
    return without_login(name)


def _fault_of(file: File | None, left: _LeftFile, new: File | None) -> tuple[str, str] | None:
    """Why a file of the folder cannot be taken as it is, with the remedy."""
    if hash_file(new) != left["new"]:
        return "was merged into other code than the target now has", "start again in another folder"
    if file is None:
        if new and left["left"]:
            return "is gone", "put it back; to drop the patch's change, keep upstream's lines in it"
        return None
    if new is None and left["conflict"]:  # it holds only the conflicts, and nothing would load it
        return (
            "is gone from the new build, so a change to it would have no effect",
            "delete it, and put the file where the change now belongs into the work folder",
        )
    if has_markers(file.data):
        return _HAS_MARKERS
    if left["conflict"] and hash_file(file) == left["left"]:
        return "has a conflict, which is not resolved", "put the right content there"
    if new and hash_file(file) != left["left"] and _is_cut_short(file, new, left.get("lines", 0)):
        return _CUT_SHORT
    return None


def _is_cut_short(file: File, new: File, lines: int) -> bool:
    """Whether a file was emptied, or lost most of the `lines` that no conflict was about."""
    if not file.data.removeprefix(codecs.BOM_UTF8).strip():
        return bool(new.data.strip())
    return lines >= _FEWEST_LINES_TO_JUDGE and 2 * file.data.count(b"\n") < lines


def _without_editor_changes(data: bytes, original: File | None) -> bytes:
    """The text without a byte order mark or CRLF that an editor has added to the original."""
    before = original.data if original else b""
    if b"\0" in data:
        return data
    if not before.startswith(codecs.BOM_UTF8):
        data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r\n" not in before:
        data = data.replace(b"\r\n", b"\n")
    return data


def _indented(diff: str) -> str:
    return "".join(f"  {line}\n" for line in diff.splitlines())

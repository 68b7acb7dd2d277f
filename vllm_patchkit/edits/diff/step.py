"""Carries out one commit's changes to files that belong together, all at the same moment."""

from __future__ import annotations

from collections.abc import Mapping

from vllm_patchkit.edits.diff import content
from vllm_patchkit.edits.diff.complaints import REBASE
from vllm_patchkit.edits.diff.parts import FileDiff
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File

Files = Mapping[str, File | None]


def after_step(entries: list[FileDiff], before: Files) -> Files:
    step = _Step(entries, before)
    written: dict[str, File | None] = {}
    problems: list[Problem] = []
    for entry in entries:
        try:
            written[entry.name] = step.result_of(entry) or written.get(entry.name)
        except ConflictError as error:
            problems += (p.changed(file=p.file or step.place_of(entry)) for p in error.problems)
    if problems:
        raise ConflictError(*problems)
    return {**before, **dict.fromkeys(step.vacated), **written}


class _Step:
    def __init__(self, entries: list[FileDiff], before: Files) -> None:
        self.entries, self.before = entries, before
        self.vacated = {e.old for e in entries if e.old and (e.move == "rename" or not e.new)}
        self.filled = {e.new for e in entries if e.new and (e.move or not e.old)}
        self.has_moved = any(e.move == "rename" for e in entries) and self._has_moved()

    def place_of(self, entry: FileDiff) -> str:
        return entry.old if entry.old and self.before[entry.old] else entry.name

    def result_of(self, entry: FileDiff) -> File | None:
        if entry.new is None:
            self._check_deleted(entry)
            return None
        if entry.old is None or (entry.move == "" and self._is_implied_creation(entry)):
            file = self._created(entry)
        elif entry.move in ("rename", "copy"):
            file = self._moved(entry, self.before[entry.old])
        else:
            file = _edited(entry, self.before[entry.new])
        return _with_mode(file, entry.executable)

    def _has_moved(self) -> bool:
        """A chain of renames shows by its ends whether it was done, and a swap by its text."""
        renames = [entry for entry in self.entries if entry.move == "rename"]
        if starts := {entry.old or "" for entry in renames} - self.filled:
            return not any(self.before[path] for path in starts)
        if ends := self.filled - self.vacated:
            return all(self.before[path] for path in ends)
        telling = [entry for entry in renames if entry.hunks or entry.new_blob]
        return bool(telling) and all(_holds(entry, self.before[entry.name]) for entry in telling)

    def _occupant(self, path: str) -> File | None:
        return None if path in self.vacated and not self.has_moved else self.before[path]

    def _is_implied_creation(self, entry: FileDiff) -> bool:
        from_nothing = [(hunk.old_start, hunk.side(b"+")) for hunk in entry.hunks] == [(0, [])]
        return from_nothing and not entry.old_blob and self.before[entry.name] is None

    def _created(self, entry: FileDiff) -> File:
        data, existing = content.whole_side(entry, b"-"), self._occupant(entry.name)
        if entry.open_ended:
            content.require_whole(entry, data)
        if existing and not content.is_same_text(existing.data, data):
            raise _in_the_way(entry)
        return existing or File(data)

    def _check_deleted(self, entry: FileDiff) -> None:
        file = self.before[entry.name]
        if file is None or (self.has_moved and entry.name in self.filled):
            return
        if entry.move == "export":
            content.patched(entry, file.data)
        elif not _is_old_text(entry, file.data):
            raise ConflictError(Problem("is not the file that the diff deletes", REBASE))

    def _moved(self, entry: FileDiff, source: File | None) -> File:
        existing = self._occupant(entry.name)
        if entry.move == "rename" and self.has_moved and existing:
            return _edited(entry, existing)
        if entry.move == "copy" and existing and self._is_copy(entry, source, existing):
            return existing
        if source is None:
            raise _missing(entry.old)
        result = _edited(entry, source)
        if existing and existing.data != result.data:
            raise _in_the_way(entry)
        return result

    def _is_copy(self, entry: FileDiff, source: File | None, copy: File) -> bool:
        """A copy has its source's text from before this commit changed or moved that."""
        if entry.hunks:
            return content.is_patched(entry, copy.data)
        for other in self.entries:
            if other.old == entry.old and other.new and other.move != "copy":
                now = self.before[other.new]
                if now and _gives(other, copy.data, now.data):
                    return True
        return source is None and entry.old in self.vacated


def _gives(entry: FileDiff, before: bytes, after: bytes) -> bool:
    try:
        return content.patched(entry, before) == after
    except ConflictError:
        return False


def _holds(entry: FileDiff, file: File | None) -> bool:
    if file is None:
        return False
    if entry.hunks:
        return content.is_patched(entry, file.data)
    return content.is_blob(file.data, entry.new_blob)


def _is_old_text(entry: FileDiff, data: bytes) -> bool:
    if not entry.hunks and entry.old_blob:
        return content.is_blob(data, entry.old_blob)
    return content.is_same_text(data, content.whole_side(entry, b"+"))


def _edited(entry: FileDiff, file: File | None) -> File:
    if file is None and entry.move == "import":
        message = "comes from a file outside the installed packages, whose text the diff lacks"
        raise ConflictError(Problem(message, "make the diff again with `git diff --no-renames`"))
    if file is None:
        raise _missing(entry.old)
    return file.with_data(content.patched(entry, file.data))


def _with_mode(file: File, executable: bool | None) -> File:
    if executable is None or executable == bool(file.mode & 0o100):
        return file
    mode = file.mode | 0o100 | (file.mode & 0o044) >> 2 if executable else file.mode & ~0o111
    return File(file.data, mode, file.owner)


def _missing(path: str | None) -> ConflictError:
    remedy = "correct the path if the file has moved, or list it under `exclude`"
    return ConflictError(Problem("does not exist in this target", remedy, file=path))


def _in_the_way(entry: FileDiff) -> ConflictError:
    message = "is created by the diff, but exists already with other text"
    return ConflictError(Problem(message, REBASE, file=entry.name))

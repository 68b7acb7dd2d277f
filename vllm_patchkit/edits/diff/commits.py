"""Creates, deletes, moves and edits files as the commits of a diff say.

What the target has already is skipped, so a series goes on from the commit that it has reached.
"""

from __future__ import annotations

from collections.abc import Mapping

from vllm_patchkit.edits.diff.hunks import apply_hunks, check_not_cut, is_applied
from vllm_patchkit.edits.diff.messages import REBASE
from vllm_patchkit.edits.diff.values import FileDiff, Move, matches_blob, normalized
from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import File

# Files by path. None stands for a file that is absent.
Files = Mapping[str, File | None]
# The entries of a diff that take effect at the same moment.
Commit = list[FileDiff]


def group_by_file(entries: list[FileDiff]) -> list[list[FileDiff]]:
    """Groups the entries that share a file, or whose files are linked by renames and copies."""
    parents: dict[str, str] = {}  # a union-find forest of paths

    def root_of(path: str) -> str:
        parents.setdefault(path, path)
        while parents[path] != path:
            parents[path] = parents[parents[path]]
            path = parents[path]
        return path

    for entry in entries:
        first_name = entry.names[0]
        parents[root_of(first_name)] = root_of(entry.name)
    groups: dict[str, list[FileDiff]] = {}
    for entry in entries:
        groups.setdefault(root_of(entry.name), []).append(entry)
    return list(groups.values())


def apply_commits(entries: list[FileDiff], files: Files) -> Files:
    """The files after the entries. `files` has each path that they name. Raises ConflictError."""
    commits = _split_into_commits(entries)
    if len(commits) > 1 and _is_result_of(commits, files):
        return files
    try:
        return _apply_in_order(commits, files)
    except ConflictError:
        # The target may be part of the way, at a commit that rewrote what an earlier one added.
        for done in range(len(commits) - 1, 1, -1):
            if _is_result_of(commits[:done], files):
                return _apply_in_order(commits[done:], files)
        raise


def changes_nothing(entries: list[FileDiff], files: Files) -> bool:
    """Whether these files, which have the entries' result, were the same before the entries."""
    for entry in entries:
        changes_mode = entry.old is not None and entry.executable is not None
        if entry.move or changes_mode:
            return False
    try:
        return _undo(_split_into_commits(entries), files) == files
    except ConflictError:
        return False


def _split_into_commits(entries: list[FileDiff]) -> list[Commit]:
    """The entries by commit. In diffs that were joined, a file that comes again starts a commit."""
    commits: list[Commit] = []
    written: set[str] = set()
    commit_number = None
    for entry in entries:
        comes_again = entry.name in written or (entry.old in written and not entry.move)
        if comes_again or entry.commit != commit_number:
            commits.append([])
            written.clear()
        commits[-1].append(entry)
        written.add(entry.name)
        commit_number = entry.commit
    return commits


def _apply_in_order(commits: list[Commit], files: Files) -> Files:
    for commit in commits:
        files = _CommitApplier(commit, files).apply()
    return files


def _undo(commits: list[Commit], files: Files) -> Files:
    """The files as they were before the commits, apart from modes. Raises ConflictError."""
    reverts = [[entry.reversed() for entry in commit] for commit in reversed(commits)]
    return _apply_in_order(reverts, files)


def _is_result_of(commits: list[Commit], files: Files) -> bool:
    """Whether the files have all these commits: undoing and redoing them changes nothing."""
    try:
        if _apply_in_order(commits[-1:], files) != files:
            return False
        return _apply_in_order(commits, _undo(commits, files)) == files
    except ConflictError:
        return False


class _CommitApplier:
    """Applies one commit. Each entry reads the files as they were before, so two can swap names."""

    def __init__(self, commit: Commit, before: Files) -> None:
        self.commit = commit
        self.before = before
        self.removed: set[str] = set()  # the paths that are deleted, or renamed to something else
        self.added: set[str] = set()  # the paths that are created, or renamed or copied to
        for entry in commit:
            if entry.old and (entry.move is Move.RENAME or entry.new is None):
                self.removed.add(entry.old)
            if entry.new and (entry.move or entry.old is None):
                self.added.add(entry.new)
        self.renames_are_done = self._renames_are_done()

    def apply(self) -> Files:
        """The files after the commit. Raises ConflictError, with the problems of every entry."""
        after = dict(self.before)
        for path in self.removed:
            after[path] = None
        problems = []
        for entry in self.commit:
            try:
                if entry.new is None:
                    self._check_deletion(entry)
                else:
                    after[entry.new] = _with_mode(self._new_file(entry), entry.executable)
            except ConflictError as error:
                for problem in error.problems:
                    problems.append(problem.changed(file=problem.file or self._path_now(entry)))
        if problems:
            raise ConflictError(*problems)
        return after

    def _renames_are_done(self) -> bool:
        """Whether the commit has renames, and the files are under their new names already."""
        renames = [entry for entry in self.commit if entry.move is Move.RENAME]
        if not renames:
            return False
        # A chain, such as a to b and b to c, is done if a is gone, or else if c is there.
        if only_sources := {entry.old for entry in renames if entry.old} - self.added:
            return not any(self.before[path] for path in only_sources)
        if only_destinations := self.added - self.removed:
            return all(self.before[path] for path in only_destinations)
        # A swap leaves the same names, so only the files' text shows it.
        with_text = [entry for entry in renames if entry.hunks or entry.new_blob]
        if not with_text:
            return False
        return all(_has_new_text(entry, self.before[entry.name]) for entry in with_text)

    def _path_now(self, entry: FileDiff) -> str:
        """The path to name in a problem: the old one while a file is there, and else the new."""
        if entry.old and self.before[entry.old]:
            return entry.old
        return entry.name

    def _file_staying_at(self, path: str) -> File | None:
        """The file at that path, unless this commit is about to take it away."""
        if path in self.removed and not self.renames_are_done:
            return None
        return self.before[path]

    def _check_deletion(self, entry: FileDiff) -> None:
        """Raises ConflictError if the file to delete is there, with other text than the diff's."""
        file = self.before[entry.name]
        is_replaced_already = self.renames_are_done and entry.name in self.added
        if file is None or is_replaced_already:
            return
        if entry.move is Move.TO_OUTSIDE:
            # A rename shows only a part of the text, so it is enough that its hunks fit.
            apply_hunks(entry, file.data)
        elif not _has_old_text(entry, file):
            raise ConflictError(Problem("is not the file that the diff deletes", REBASE))

    def _new_file(self, entry: FileDiff) -> File:
        """The file that an entry leaves under its new name, apart from a change of mode."""
        if entry.old is None or self._is_unmarked_creation(entry):
            return self._create(entry)
        if entry.move in (Move.RENAME, Move.COPY):
            return self._move(entry, self.before[entry.old])
        return _edit(entry, self.before[entry.name])

    def _is_unmarked_creation(self, entry: FileDiff) -> bool:
        """Whether the entry gives the whole text of an absent file, without calling it new."""
        if entry.move or entry.old_blob:
            return False
        return entry.starts_from_nothing() and self.before[entry.name] is None

    def _create(self, entry: FileDiff) -> File:
        """The file that the entry creates, or the one that is there already with that text."""
        data = entry.new_text()
        if entry.may_be_cut:
            check_not_cut(entry, data)
        existing = self._file_staying_at(entry.name)
        if existing is None:
            return File(data)
        if normalized(existing.data) != normalized(data):
            raise _exists_already(entry.name)
        return existing

    def _move(self, entry: FileDiff, source: File | None) -> File:
        """The file that a rename or a copy leaves at its destination, with its hunks applied."""
        existing = self._file_staying_at(entry.name)
        if existing and entry.move is Move.RENAME and self.renames_are_done:
            return _edit(entry, existing)
        if existing and entry.move is Move.COPY and self._copy_is_done(entry, source, existing):
            return existing
        result = _edit(entry, source)
        if existing and existing.data != result.data:
            raise _exists_already(entry.name)
        return result

    def _copy_is_done(self, entry: FileDiff, source: File | None, existing: File) -> bool:
        """Whether the file at a copy's destination is that copy, though the source has changed."""
        if entry.hunks:
            return is_applied(entry, existing.data)
        # The copy has the source's text from before this commit, which may edit the source too.
        for other in self.commit:
            if other.old == entry.old and other.new and other.move is not Move.COPY:
                source_now = self.before[other.new]
                if source_now and _turns_into(other, existing.data, source_now.data):
                    return True
        return source is None and entry.old in self.removed


def _edit(entry: FileDiff, file: File | None) -> File:
    """The file with the entry's hunks applied. Raises ConflictError if it is absent."""
    if file is not None:
        return file.with_data(apply_hunks(entry, file.data))
    if entry.move is Move.FROM_OUTSIDE:
        message = "comes from a file outside the installed packages, whose text the diff lacks"
        raise ConflictError(Problem(message, "make the diff again with `git diff --no-renames`"))
    remedy = "correct the path if the file has moved, or list it under `exclude`"
    raise ConflictError(Problem("does not exist in this target", remedy, file=entry.old))


def _with_mode(file: File, executable: bool | None) -> File:
    """The file with its execute bits set or cleared. None leaves them as they are."""
    if executable is None or executable == bool(file.mode & 0o100):
        return file
    if not executable:
        return File(file.data, file.mode & ~0o111, file.owner)
    # The owner may run it, and so may the group and others if they may read it.
    execute_bits = 0o100 | ((file.mode & 0o044) >> 2)
    return File(file.data, file.mode | execute_bits, file.owner)


def _turns_into(entry: FileDiff, before: bytes, after: bytes) -> bool:
    """Whether the entry's hunks turn `before` into `after`."""
    try:
        return apply_hunks(entry, before) == after
    except ConflictError:
        return False


def _has_new_text(entry: FileDiff, file: File | None) -> bool:
    """Whether the file is the entry's result, by its hunks or else by its hash."""
    if file is None:
        return False
    if entry.hunks:
        return is_applied(entry, file.data)
    return matches_blob(file.data, entry.new_blob)


def _has_old_text(entry: FileDiff, file: File) -> bool:
    """Whether the file is the one that the entry deletes, by its text or else by its hash."""
    if not entry.hunks and entry.old_blob:
        return matches_blob(file.data, entry.old_blob)
    return normalized(file.data) == normalized(entry.old_text())


def _exists_already(path: str) -> ConflictError:
    message = "is created by the diff, but exists already with other text"
    return ConflictError(Problem(message, REBASE, file=path))

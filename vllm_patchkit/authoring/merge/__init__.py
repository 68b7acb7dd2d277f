"""The three-way merge that carries a patch from an old build to a new one.

This file merges whole files: those that are made, deleted, renamed or binary, and their modes.
A text file passes through these modules:

    placing      gives each hunk its place in the new build, and its outcome
    definitions  finds what a class or function has become
    following    finds lines that have left their place; `search` reads the other files for it
    neighbours   merges changes that touch, by the statements and items of `units`
    writing      turns the steps into a file, and has `checks` and git look for faults in it

In all of them, `base` or `old` is the old build, `patched` or `ours` is the old build with the
patch, and `new` or `theirs` is the new build.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from vllm_patchkit.authoring.merge import checks, writing
from vllm_patchkit.authoring.merge.git import has_markers, lines_outside_markers
from vllm_patchkit.authoring.merge.placing import Placer
from vllm_patchkit.authoring.merge.search import Search
from vllm_patchkit.authoring.merge.text_file import TextFile, hunks_between, shared_text_file
from vllm_patchkit.authoring.merge.values import FILE_IS_GONE, Lines, Merge, MergedChange, MergeStep
from vllm_patchkit.edits.diff.comparing import HunkRange
from vllm_patchkit.runtime.files import File, hash_bytes
from vllm_patchkit.runtime.trees import Tree

__all__ = ["Merge", "MergedChange", "has_markers", "is_same_file", "lines_outside_markers", "merge"]

_EXECUTE = 0o111


def merge(base: Tree, patched: Mapping[str, File | None], new: Tree) -> Merge:
    """Carries a patch over to the build `new`.

    `patched` holds the files that the patch changes in the build `base`; None is a deleted one.
    """
    merger = _Merger(base, patched, new)
    for path in sorted(patched):
        merger.add(path)
    return merger.result()


class _Merger:
    """Collects what each patched file does to the new build. Several may write to one file."""

    def __init__(self, base: Tree, patched: Mapping[str, File | None], new: Tree) -> None:
        self._old = {path: base.read(path) for path in patched}
        self._patched = patched
        self._new = new
        self._search = Search(base, new)
        self._patch_adds: set[str] = set()  # the stripped lines that it adds, in all files
        for path, file in patched.items():
            before, after = _as_text(path, self._old[path]), _as_text(path, file)
            for hunk in hunks_between(before.lines, after.lines):
                self._patch_adds.update(after.stripped[hunk.new_start : hunk.new_stop])
        self._files: dict[str, File | None] = {}  # files that are taken or deleted whole
        self._changes: list[MergedChange] = []  # the changes that are not steps
        self._steps: dict[str, list[MergeStep]] = defaultdict(list)
        self._executable: dict[str, bool] = {}
        self._lacks_last_newline: dict[str, bool] = {}
        self._repeats: set[object] = set()  # what the patch itself has more than once

    def add(self, path: str) -> None:
        """Merges one of the patch's files."""
        old, ours, theirs = self._old[path], self._patched[path], self._new.read(path)
        if is_same_file(old, ours):
            return
        if ours is None:
            self._delete(path, theirs)
        elif old is None:
            self._create(path, ours, theirs)
        elif any(file and b"\0" in file.data for file in (old, ours, theirs)):
            self._merge_binary(path, old, ours, theirs)
        else:
            self._merge_text(path, old, ours, theirs)

    def result(self) -> Merge:
        """The merge of the files that were added."""
        files = dict(self._files)
        changes = list(self._changes)
        every_step = checks.keeping_moves_whole([s for each in self._steps.values() for s in each])
        for path in self._steps:
            steps = [step for step in every_step if step.new_file == path]
            theirs = self._new.read(path)
            text = _as_text(path, theirs)
            if path in self._files:
                reason = f"upstream moved it to {path}, which the patch replaces or deletes"
                steps = [step.refused(reason) for step in steps]
            steps = writing.checked(text, steps, self._repeats)
            data = writing.write(text, steps)
            is_clean = all(step.outcome != "conflict" for step in steps)
            if is_clean and self._lacks_last_newline.get(path, text.lacks_last_newline):
                data = data.removesuffix(text.newline.encode())
            files[path] = (theirs or File(b"")).with_data(data)
            changes += _one_for_each_hunk(steps)
        for path, executable in self._executable.items():
            if file := files.get(path) or self._new.read(path):
                files[path] = _with_execute_bit(file, executable)
        changed = {path: file for path, file in files.items() if file != self._new.read(path)}
        changes.sort(key=lambda change: (change.file, change.line))
        return Merge(changed, tuple(changes))

    def _note(
        self, path: str, outcome: str, detail: str = "", new_file: str = "", line: int = 1
    ) -> None:
        """Records the outcome of a change that is no hunk. `detail` says which part of the file."""
        change = MergedChange(path, line, outcome, detail, new_file or path, is_neutral=True)
        self._changes.append(change)

    def _conflict(self, path: str, detail: str) -> None:
        """Marks a whole file as a conflict. A binary file's bytes are not shown."""
        files = self._old[path], self._patched[path], self._new.read(path)
        old, ours, theirs = (_as_text(path, file).lines for file in files)
        whole = (HunkRange(0, len(old), 0, len(ours)),)
        step = MergeStep(path, whole, "", "", path, Lines(0, old), ours, Lines(0, theirs), [])
        self._steps[path].append(step.refused(detail))

    def _create(self, path: str, ours: File, theirs: File | None) -> None:
        if theirs is None:
            self._files[path] = ours
            self._note(path, "unchanged")
        elif theirs.data != ours.data:
            self._conflict(path, "upstream made another file of this name")
        elif _is_executable(ours) and not _is_executable(theirs):
            self._executable[path] = True
            self._note(path, "merged", "the file is there, without its execute bit")
        else:
            self._note(path, "upstream")

    def _delete(self, path: str, theirs: File | None) -> None:
        if theirs is None:
            if place := self._moved_to(_as_text(path, self._old[path])):
                self._conflict(path, f"the patch deletes what upstream moved to {place}")
            else:
                self._note(path, "upstream")
        elif is_same_file(theirs, self._old[path]):
            self._files[path] = None
            self._note(path, "unchanged")
        else:
            self._conflict(path, "upstream changed the file that the patch deletes")

    def _moved_to(self, old: TextFile) -> str:
        """The path that has the text of a file which both sides delete, or "" if it is gone."""
        for renamed in self._search.renamed(old):
            if renamed.path not in self._patched:
                return renamed.path
        return self._search.path_that_gained(old, None, set(old.stripped) - self._patch_adds)

    def _merge_binary(self, path: str, old: File, ours: File, theirs: File | None) -> None:
        if theirs is None:
            self._conflict(path, FILE_IS_GONE)
            return
        self._merge_mode(path, old, ours, path)
        if ours.data == old.data:
            return
        if theirs.data == ours.data:
            self._note(path, "upstream")
        elif theirs.data == old.data:
            self._files[path] = theirs.with_data(ours.data)
            self._note(path, "unchanged")
        else:
            self._conflict(path, "upstream changed this binary file too")

    def _merge_mode(self, path: str, old: File, ours: File, new_file: str) -> None:
        wanted = _is_executable(ours)
        if wanted == _is_executable(old):
            return
        theirs = self._new.read(new_file)
        if theirs and _is_executable(theirs) == wanted:
            self._note(path, "upstream", "the execute bit", new_file)
        else:
            self._executable[new_file] = wanted
            outcome = "unchanged" if new_file == path else "merged"
            self._note(path, outcome, "the execute bit", new_file)

    def _merge_text(self, path: str, old: File, ours: File, theirs: File | None) -> None:
        base, patched = shared_text_file(path, old.data), TextFile(path, ours.data)
        new = self._search.new(path)
        if theirs is None:
            renamed = self._search.renamed(base)
            if len(renamed) > 1:
                places = " and ".join(each.path for each in renamed[:2])
                self._conflict(path, f"the file may have become both {places}")
                return
            if renamed:
                [new] = renamed
        if new is None:
            if base.lines == patched.lines or _is_executable(old) != _is_executable(ours):
                self._conflict(path, FILE_IS_GONE)
                return
        else:
            self._merge_mode(path, old, ours, new.path)
            base, patched = _with_line_ends_of(new, base, patched)
            if base.lacks_last_newline != patched.lacks_last_newline:
                self._merge_last_newline(base, patched, new)
        self._repeats |= checks.repeated_on_purpose(base, patched)
        steps = Placer(base, patched, new, self._search, self._patch_adds).steps()
        if new:
            steps = checks.without_adding_again(base, patched, new, steps)
            steps = checks.without_overridden(patched, new, steps)
            steps = writing.compared_with_git(base, patched, new, steps)
        for step in steps:
            self._steps[step.new_file].append(step)

    def _merge_last_newline(self, base: TextFile, patched: TextFile, new: TextFile) -> None:
        outcome = "upstream"
        if new.lacks_last_newline != patched.lacks_last_newline:
            outcome = "unchanged" if new.path == base.path else "merged"
            self._lacks_last_newline[new.path] = patched.lacks_last_newline
            self._steps.setdefault(new.path, [])
        self._note(base.path, outcome, "the last line end", new.path, max(len(base.lines), 1))


def _one_for_each_hunk(steps: list[MergeStep]) -> list[MergedChange]:
    """The changes of the steps. Of several for one hunk, a conflict wins."""
    changes = {}
    for step in sorted(steps, key=lambda step: step.outcome == "conflict"):
        for change in writing.changes_of(step):
            changes[change.file, change.line] = change
    return list(changes.values())


def _as_text(path: str, file: File | None) -> TextFile:
    """The file as text. An absent one is empty, and a binary one is a line that describes it."""
    if file is None:
        return TextFile(path, b"")
    if b"\0" in file.data:
        return TextFile(
            path, b"a binary file with the SHA-256 %b\n" % hash_bytes(file.data).encode()
        )
    return TextFile(path, file.data)


def _with_line_ends_of(
    new: TextFile, base: TextFile, patched: TextFile
) -> tuple[TextFile, TextFile]:
    """The two old versions with upstream's line ends, if upstream has changed them all."""
    old_end, new_end = base.newline.encode(), new.newline.encode()
    sides = (base, old_end), (patched, old_end), (new, new_end)
    if old_end == new_end or not all(_ends_all_lines(side.data, end) for side, end in sides):
        return base, patched
    return (
        TextFile(base.path, base.data.replace(old_end, new_end)),
        TextFile(base.path, patched.data.replace(old_end, new_end)),
    )


def _ends_all_lines(data: bytes, end: bytes) -> bool:
    """Whether every line end in the text is this one."""
    if end == b"\n":
        return b"\r\n" not in data
    return data.count(b"\n") == data.count(b"\r\n")


def is_same_file(first: File | None, second: File | None) -> bool:
    """Whether two files have the same bytes and execute bit, or are both absent."""
    if first is None or second is None:
        return first is second
    return first.data == second.data and _is_executable(first) == _is_executable(second)


def _is_executable(file: File) -> bool:
    return bool(file.mode & 0o100)


def _with_execute_bit(file: File, executable: bool) -> File:
    """The file, made executable for those who may read it, or for no one."""
    mode = file.mode & ~_EXECUTE
    if executable:
        mode |= (mode & 0o444) >> 2
    return File(file.data, mode, file.owner)

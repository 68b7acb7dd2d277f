"""Finds the earlier commits that a backport rests on, and that its target lacks.

The commits found so far, and then the backport, are merged into the target in memory, as
`git cherry-pick` would. For each conflict, `git log -L` names the last commit that changed those
lines. That goes on until nothing conflicts, or the list is full.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from vllm_patchkit.authoring.merge.git import merge_text
from vllm_patchkit.authoring.merge.text_file import TextFile, hunks_between
from vllm_patchkit.model.history import Commit, Prerequisites
from vllm_patchkit.model.progress import progress_log
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Layered, Tree
from vllm_patchkit.targets.git.clone import Clone
from vllm_patchkit.targets.git.log import log, parent_of
from vllm_patchkit.targets.git.tree import PACKAGE, GitRevision

_MOST_LISTED = 10
_VERSIONS_COMPARED = 100  # of a file, to find the one that the target has
_ADDING = ("--no-renames", "--diff-filter=A", "-m", "--")  # for the commit that made a path


class _FileChange(NamedTuple):
    """What one commit does to one file. `path` is the file's name in the `parent`."""

    parent: str
    path: str
    new_path: str
    before: File | None
    after: File | None


class _UnmergedChange(NamedTuple):
    """A change that does not merge into `current`, which is the target's file at that point."""

    change: _FileChange
    current: File | None


def find_prerequisites(
    clone: Clone, commit: str, paths: Collection[str], target: Tree, target_commit: str | None
) -> Prerequisites:
    """The commits that `target` lacks, and without which `commit` conflicts in these files."""
    search = _PrerequisiteSearch(clone, commit, paths, target, target_commit)
    try:
        return search.run()
    except PatchkitError as error:  # the conflict itself must still be reported
        return Prerequisites(search.in_order(), failure=error.problems[0].message)


class _PrerequisiteSearch:
    """One search. `_found` has the commits in the order in which they turned up."""

    def __init__(
        self,
        clone: Clone,
        commit: str,
        paths: Collection[str],
        target: Tree,
        target_commit: str | None,
    ) -> None:
        self._clone = clone
        self._commit = commit
        self._paths = paths
        self._target = target
        self._target_commit = clone.find_commit(target_commit) if target_commit else None
        self._found: list[Commit] = []
        ancestors = clone.git("rev-list", "--first-parent", commit).decode().split()
        self._age = {each: age for age, each in enumerate(ancestors)}
        self._changes_of = lru_cache(None)(self._read_changes)
        self._last_in_target = lru_cache(None)(self._find_last_in_target)
        self._merge_text = lru_cache(None)(merge_text)

    def run(self) -> Prerequisites:
        while clashes := self._replay():
            count = len(self._found)
            # The backport's own come first, so that they are not the ones to be cut.
            for clash in reversed(clashes):
                progress_log.info("looking for the commits that %s rests on", clash.change.path)
                cause = self._cause_of(clash, self._found[:count])
                if cause is None or cause in self._found:
                    continue
                if len(self._found) == _MOST_LISTED:
                    return Prerequisites(self.in_order(), is_cut=True)
                self._found.append(cause)
            if len(self._found) == count:
                return Prerequisites(self.in_order())
        return Prerequisites(self.in_order(), are_enough=bool(self._found))

    def in_order(self) -> tuple[Commit, ...]:
        """The commits found so far, the oldest first."""
        return tuple(sorted(self._found, key=lambda commit: -self._age[commit.id]))

    def _replay(self) -> list[_UnmergedChange]:
        """Merges the commits found so far, and the backport. A file with a clash stays as it is."""
        changes = [change for commit in self.in_order() for change in self._changes_of(commit.id)]
        changes += [each for each in self._changes_of(self._commit) if each.path in self._paths]
        files: dict[str, File | None] = {}
        tree = Layered(self._target, files)
        clashes = []
        for change in changes:
            current = tree.read(change.path)
            if _data_of(tree.read(change.new_path)) == _data_of(change.after):
                continue
            if _data_of(current) == _data_of(change.before):
                result = change.after
            elif (data := self._merged(change, current)) is not None:
                result = File(data)
            else:
                clashes.append(_UnmergedChange(change, current))
                continue
            files[change.path] = None
            files[change.new_path] = result
        return clashes

    def _merged(self, change: _FileChange, current: File | None) -> bytes | None:
        """The current file with the change, or None for a conflict."""
        if not (change.before and change.after and current):
            return None
        texts = (change.before.data, change.after.data, current.data)
        if any(b"\0" in text for text in texts):
            return None
        return self._merge_text(*texts)

    def _read_changes(self, commit: str) -> list[_FileChange]:
        """What a commit does to the installed files."""
        parent = parent_of(self._clone, commit)
        if parent is None:
            return []
        options = ["-r", "-z", "--name-status", "--find-renames"]
        output = self._clone.git("diff-tree", *options, parent, commit, "--", PACKAGE)
        old, new = GitRevision(self._clone, parent), GitRevision(self._clone, commit)
        words = iter(os.fsdecode(output).split("\0")[:-1])
        changes = []
        for status in words:
            path = next(words)
            new_path = next(words) if status.startswith("R") else path
            changes.append(_FileChange(parent, path, new_path, old.read(path), new.read(new_path)))
        return changes

    def _cause_of(self, clash: _UnmergedChange, replayed: Sequence[Commit]) -> Commit | None:
        """The last commit that changed the clashing lines, of those that are not yet merged."""
        change = clash.change
        if clash.current is None:
            what = [*_ADDING, change.path]
        elif spans := [f"-L{first},{last}:{change.path}" for first, last in _clashing_lines(clash)]:
            what = spans
        else:
            what = ["--", change.path]
        revisions = [change.parent]
        if had := self._target_commit or self._last_in_target(change.path, change.parent):
            revisions.append(f"^{had}")
            if not log(self._clone, "--max-count=1", *revisions):
                return None  # the target is not older, and `git log -L` refuses an empty range
        for commit in log(self._clone, f"--max-count={len(replayed) + 1}", *revisions, *what):
            # The first commit of a shallow clone seems to have written every line.
            if commit not in replayed and parent_of(self._clone, commit.id):
                return commit
        return None

    def _find_last_in_target(self, path: str, newest: str) -> str | None:
        """The commit that left the file most like the target's, also under an earlier name.

        It stands in for the target's own commit, which may be unknown or not in the clone.
        """
        theirs = self._target.read(path)
        if theirs is None:
            # `git log --follow` would read every file of a revision, to look for copies.
            for maker in log(self._clone, "--max-count=1", newest, *_ADDING, path):
                for change in self._changes_of(maker.id):
                    if change.new_path == path and change.path != path:
                        return self._last_in_target(change.path, change.parent)
            return None
        distances = {}
        for commit in log(self._clone, f"--max-count={_VERSIONS_COMPARED}", newest, "--", path):
            if version := GitRevision(self._clone, commit.id).read(path):
                different = set(version.data.splitlines()) ^ set(theirs.data.splitlines())
                distances[commit.id] = (len(different), abs(len(version.data) - len(theirs.data)))
        return min(distances, key=distances.__getitem__, default=None)


def _data_of(file: File | None) -> bytes | None:
    return file.data if file else None


def _clashing_lines(clash: _UnmergedChange) -> Iterator[tuple[int, int]]:
    """The parent's lines at or next to the change that the target lacks, as first and last.

    There are none if the change makes or deletes the file.
    """
    change = clash.change
    if not (change.before and change.after and clash.current):
        return
    before, after, current = (
        TextFile(change.path, file.data).lines
        for file in (change.before, change.after, clash.current)
    )
    hunks = hunks_between(before, after)
    for difference in hunks_between(before, current):
        for hunk in hunks:
            if before and hunk.touches(difference.start, difference.stop):
                start = max(difference.start, hunk.start - 1)
                stop = min(difference.stop, hunk.stop + 1)
                if start == stop:  # the parent lacks lines here, so take the two around them
                    start, stop = max(start - 1, 0), min(stop + 1, len(before))
                yield start + 1, stop

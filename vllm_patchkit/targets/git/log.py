"""Lists commits. It follows first parents, so a merged branch counts as its merge commit."""

from __future__ import annotations

import os
from collections.abc import Collection

from vllm_patchkit.model.history import Commit
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.targets.base import Target
from vllm_patchkit.targets.git.clone import Clone
from vllm_patchkit.targets.git.tree import PACKAGE


def log(clone: Clone, *arguments: str) -> list[Commit]:
    """The commits that `git log` lists for these arguments, the newest first."""
    output = clone.git("log", "--first-parent", "--no-patch", "--format=%H %cs %s", *arguments)
    lines = output.decode(errors="replace").split("\n")
    return [Commit(*line.split(" ", 2)) for line in lines if line]


def commits_between(old: Target, new: Target, paths: Collection[str]) -> list[Commit]:
    """The commits that `new` has and `old` lacks, and that touch these paths; the oldest first.

    There are none unless both are revisions, and the clone of `new` has `old` too.
    """
    if not (old.revision and new.revision and paths):
        return []
    clone = new.revision.clone
    if not clone.find_commit(old.revision.commit):
        return []
    return log(clone, "--reverse", f"{old.revision.commit}..{new.revision.commit}", "--", *paths)


def parent_of(clone: Clone, commit: str) -> str | None:
    """The commit's first parent. None for the first commit, also that of a shallow clone."""
    return clone.find_commit(f"{commit}^")


def line_of_commits(clone: Clone, first: str, last: str) -> list[Commit]:
    """The commits from `first` to `last`, with both. Each is the first parent of the next.

    Raises UsageError if there is no such line: a step would then be more than one commit's work.
    """
    later = log(clone, "--reverse", f"{first}..{last}")
    start = parent_of(clone, later[0].id) if later else last
    if start == first:
        return log(clone, "--max-count=1", first) + later
    message = f"{first[:9]} is not among the first parents of {last[:9]}"
    if not later:
        remedy = "give the older revision first"
    elif start:
        remedy = f"start the range at {start[:9]}, the last of those that {first[:9]} has too"
    elif clone.is_shallow:
        remedy = "the clone is shallow, so it may need `git fetch --unshallow`"
    else:
        remedy = "give two revisions of one branch"
    raise UsageError(Problem(message, remedy, file=clone.path))


def commits_by_path(clone: Clone, first: str, last: str) -> dict[str, list[str]]:
    """For each path in vllm/, the commits after `first` and up to `last` that touch it."""
    options = ["--first-parent", "-m", "--no-renames", "--name-only", "-z", "--format=%H"]
    output = clone.git("log", *options, f"{first}..{last}", "--", PACKAGE)
    commits: dict[str, list[str]] = {}
    commit = ""
    for word in os.fsdecode(output).split("\0"):
        word = word.removeprefix("\n")
        if word.startswith(f"{PACKAGE}/"):
            commits.setdefault(word, []).append(commit)
        else:
            commit = word
    return commits

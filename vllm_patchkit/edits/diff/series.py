"""Follows files through the commits of a diff, from whichever commit the target has reached."""

from __future__ import annotations

from vllm_patchkit.edits.diff.parts import FileDiff
from vllm_patchkit.edits.diff.step import Files, after_step
from vllm_patchkit.runtime.errors import ConflictError

Steps = list[list[FileDiff]]


def families(entries: list[FileDiff]) -> list[list[FileDiff]]:
    """Groups the entries that share a file, or are linked by renames and copies."""
    parents: dict[str, str] = {}

    def head(path: str) -> str:
        while parents.setdefault(path, path) != path:
            parents[path] = parents[parents[path]]
            path = parents[path]
        return path

    for entry in entries:
        parents[head(entry.names[0])] = head(entry.name)
    groups: dict[str, list[FileDiff]] = {}
    for entry in entries:
        groups.setdefault(head(entry.name), []).append(entry)
    return list(groups.values())


def after_series(family: list[FileDiff], files: Files) -> Files:
    steps = _steps(family)
    if len(steps) > 1 and _is_result(steps, files):
        return files
    try:
        return _after(steps, files)
    except ConflictError:
        # A later commit may have rewritten what an earlier one added.
        for reached in range(len(steps) - 1, 1, -1):
            if _is_result(steps[:reached], files):
                return _after(steps[reached:], files)
        raise


def _steps(family: list[FileDiff]) -> Steps:
    """A step ends with its commit, or where diffs were joined and a file comes up again."""
    steps: Steps = []
    written: set[str] = set()
    for entry in family:
        comes_again = entry.name in written or (entry.old in written and not entry.move)
        if not steps or comes_again or entry.commit != steps[-1][-1].commit:
            steps.append([])
            written.clear()
        steps[-1].append(entry)
        written.add(entry.name)
    return steps


def _after(steps: Steps, files: Files) -> Files:
    for step in steps:
        files = after_step(step, files)
    return files


def _is_result(steps: Steps, files: Files) -> bool:
    """Whether undoing the steps and doing them again leads back to these files."""
    try:
        if after_step(steps[-1], files) != files:
            return False
        undone = _after([[entry.reversed() for entry in step] for step in steps[::-1]], files)
        return _after(steps, undone) == files
    except ConflictError:
        return False

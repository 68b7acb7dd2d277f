"""Merges a diff into a target that it was not made on, and words the result for `new`.

The merge is written for `port`, whose target is the newer build, so it says what "upstream did".
The target of `new` is more often the older one, and has yet to get what it seems to have lost.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from packaging.version import InvalidVersion, Version

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.merge import MergedChange, merge
from vllm_patchkit.authoring.merge.git import relabelled
from vllm_patchkit.authoring.work_folder import Work
from vllm_patchkit.model.history import Prerequisites
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.files import File, package_of
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.text import counted
from vllm_patchkit.runtime.trees import Tree

_LABELS = ("the target", "the diff's base", "the diff")


def merged_change(base: Tree, changed: Mapping[str, File | None], target: Tree) -> Change:
    """The change that a diff makes to the target, given the files that it changes in `base`."""
    files, parts = merge(base, changed, target)
    change = Change(target, files, summary="", merged=parts)
    ours, theirs = (_version_in(tree, package_of(min(changed))) for tree in (target, base))
    if ours and theirs and ours > theirs:
        return change

    files = dict(files)
    for path in change.conflicted:
        if file := files.get(path):
            files[path] = file.with_data(relabelled(file.data, _LABELS))
    name = "the older target" if ours and theirs and ours < theirs else "the target"
    parts = tuple(part._replace(detail=_detail_of(part, target, name)) for part in parts)
    return Change(target, files, summary="", merged=parts, target_name=name)


def conflict_problems(patch_id: str, change: Change, work: Work) -> list[Problem]:
    """A problem for each conflict of a merged change and, for a commit, for its prerequisites."""
    found = change.prerequisites
    name = "the older target" if found and found.commits else change.target_name
    heading = f"from the diff's base to {name}" if name else "upstream did"
    problems = work.problems_of(patch_id, change.merged, heading)
    if found:
        problems.append(_prerequisites_problem(found).changed(patch=patch_id))
    return problems


def _version_in(tree: Tree, project: str) -> Version | None:
    """The project's version, if the tree has just one that can be compared."""
    versions = list(dist_infos(tree, project).values())
    if len(versions) == 1:
        with suppress(InvalidVersion):
            return Version(versions[0])
    return None


def _detail_of(part: MergedChange, target: Tree, name: str) -> str:
    """What became of one part, with no word of upstream. `name` is what to call the target."""
    if part.outcome == "upstream":
        return f"{name} has this already"
    if part.outcome == "conflict" and target.read(part.new_file) is None:
        return f"{name} lacks this file"
    if part.is_neutral:
        return part.detail
    if part.outcome == "conflict":
        return f"{name} has other code here than the diff's base"
    if part.new_file != part.file:
        return f"{name} has this code in {part.new_file}"
    return ""


def _prerequisites_problem(found: Prerequisites) -> Problem:
    remedy = "resolve the conflicts by hand"
    if found.commits:
        message = f"the target is older, and lacks {counted(len(found.commits), 'commit')}"
        message += " that this one rests on, the oldest first"
        if found.is_cut:
            message += "; the list is cut, and there are more"
        elif found.are_enough:
            remedy += ", or backport these too: after them, git merges the conflicting files"
        elif not found.failure:
            message += "; they do not explain every conflict"
    elif found.failure:
        message = "the commits that this one rests on are not known"
    else:
        message = "no earlier commit in the clone explains the conflict"
    if found.failure:
        message += f"; the search stopped at the clone: {found.failure}"
    return Problem(message, remedy, excerpt="\n".join(map(str, found.commits)) or None)

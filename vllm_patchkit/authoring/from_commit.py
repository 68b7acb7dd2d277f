"""--from-commit: a commit of a local clone, backported from its first parent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.from_diff import DiffSource, change_of, with_exclude_flag
from vllm_patchkit.authoring.header import messages_header
from vllm_patchkit.authoring.merge import Merge, MergedChange, merge
from vllm_patchkit.authoring.merge.git import relabelled
from vllm_patchkit.authoring.prerequisites import find_prerequisites
from vllm_patchkit.authoring.work_folder import Work
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.text import counted
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.git.clone import Clone, open_clone
from vllm_patchkit.targets.git.log import parent_of
from vllm_patchkit.targets.git.names import one_revision
from vllm_patchkit.targets.git.tree import GitRevision

_LABELS = ("the target", "the commit's parent", "the commit")


@dataclass(frozen=True, kw_only=True)
class FromCommit(DiffSource):
    """A commit, as `git:PATH@REV`. Its message gives the summary, the reason and the links."""

    from_commit: str

    def __post_init__(self) -> None:
        for flag, value in (("--base", self.base), ("--root", self.root), ("--strip", self.strip)):
            if value is not None:
                message = f"{flag} has no effect with --from-commit"
                raise UsageError(Problem(message, "leave it out"))
        one_revision(self.from_commit)  # a wrong name is refused before the target is downloaded

    def read_diff(self, baseline: Tree, identity: Identity, bases: Iterable[Tree]) -> Change:
        path, revision = one_revision(self.from_commit)
        with open_clone(path) as clone:
            commit = clone.resolve(revision)
            parent = _parent_revision(clone, commit)
            edit = self._diff_from(parent, commit)
            change = change_of(edit, baseline, [parent], _merge_backwards)
            if conflicted := {part.file for part in change.merged if part.outcome == "conflict"}:
                found = find_prerequisites(clone, commit, conflicted, baseline, identity.commit)
                change = replace(change, prerequisites=found)
            message = clone.git("log", "--max-count=1", "--format=%B", commit)
        header = messages_header([message.decode(errors="replace")], is_of_vllm=True)
        return replace(
            change,
            summary=header.summary or change.summary,
            why=header.why,
            upstream=header.links,
            comment=(f"Made from commit {commit}.", *change.comment),
        )

    def _diff_from(self, parent: GitRevision, commit: str) -> Diff:
        """The commit's whole diff. Raises ConflictError if no patch could carry it."""
        options = ["--patch", "--binary", "--full-index", "--find-renames"]
        text = parent.clone.git("diff-tree", *options, parent.commit, commit)
        edit = Diff(f"commit {commit[:9]}", text, tuple(self.exclude))
        if not text:
            raise ConflictError(Problem("changes no file", "name another", file=edit.source))
        try:
            edit.apply(parent)
        except ConflictError as error:
            raise ConflictError(*map(with_exclude_flag, error.problems)) from None
        return edit


def backport_problems(patch_id: str, change: Change, work: Work) -> list[Problem]:
    """A problem for each conflict of a commit, and one that lists its prerequisites."""
    found = change.prerequisites
    assert found
    target = "the older target" if found.commits else "the target"
    heading = f"from the commit's parent to {target}"
    problems = work.problems_of(patch_id, change.merged, heading)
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
    excerpt = "\n".join(map(str, found.commits)) or None
    return [*problems, Problem(message, remedy, patch=patch_id, excerpt=excerpt)]


def _parent_revision(clone: Clone, commit: str) -> GitRevision:
    parent = parent_of(clone, commit)
    if parent is None:
        message = f"has no parent of {commit[:9]}, so what that commit changes is not known"
        remedy = "fetch it with `git fetch --deepen=1`" if clone.is_shallow else "name a later one"
        raise SystemFailureError(Problem(message, remedy, file=clone.path))
    return GitRevision(clone, parent)


def _merge_backwards(parent: Tree, changed: Mapping[str, File | None], target: Tree) -> Merge:
    """The merge of a commit into the target, in words that do not take the target for newer."""
    merged = merge(parent, changed, target)
    conflicted = {part.new_file for part in merged.changes if part.outcome == "conflict"}
    files = dict(merged.files)
    for path in conflicted:
        if file := files.get(path):
            files[path] = file.with_data(relabelled(file.data, _LABELS))
    parts = [part._replace(detail=_detail_of(part, target)) for part in merged.changes]
    return Merge(files, tuple(parts))


def _detail_of(part: MergedChange, target: Tree) -> str:
    """What became of one part. The merge would say that upstream "deleted" what is yet to come."""
    if part.outcome == "upstream":
        return "the target has this already"
    if part.outcome == "conflict" and target.read(part.new_file) is None:
        return "the target lacks this file"
    if part.detail and "upstream" not in part.detail:
        return part.detail
    if part.outcome == "conflict":
        return "the target has other code here than the commit's parent"
    if part.new_file != part.file:
        return f"the target has this code in {part.new_file}"
    return ""

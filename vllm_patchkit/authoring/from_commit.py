"""--from-commit: a commit of a local clone, backported from its first parent."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from vllm_patchkit.authoring.change import Change
from vllm_patchkit.authoring.from_diff import DiffSource, change_of, with_exclude_flag
from vllm_patchkit.authoring.header import messages_header
from vllm_patchkit.authoring.prerequisites import find_prerequisites
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.git.clone import Clone, open_clone
from vllm_patchkit.targets.git.log import parent_of
from vllm_patchkit.targets.git.names import one_revision
from vllm_patchkit.targets.git.tree import GitRevision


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
            change = change_of(edit, baseline, [parent])
            if conflicted := {part.file for part in change.merged if part.outcome == "conflict"}:
                found = find_prerequisites(clone, commit, conflicted, baseline, identity.commit)
                change = replace(change, prerequisites=found)
            message = clone.git("log", "--max-count=1", "--format=%B", commit)
        header = messages_header([message.decode(errors="replace")], is_of_vllm=True)
        comment = (f"Made from commit {commit}.", *change.comment)
        return header.added_to(replace(change, comment=comment))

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


def _parent_revision(clone: Clone, commit: str) -> GitRevision:
    parent = parent_of(clone, commit)
    if parent is None:
        message = f"has no parent of {commit[:9]}, so what that commit changes is not known"
        remedy = "fetch it with `git fetch --deepen=1`" if clone.is_shallow else "name a later one"
        raise SystemFailureError(Problem(message, remedy, file=clone.path))
    return GitRevision(clone, parent)

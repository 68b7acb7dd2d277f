"""Decides whether a patch that fits the new build needs a person's look all the same."""

from __future__ import annotations

from dataclasses import replace

from vllm_patchkit.authoring.change import listed
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.operations.port.importers import is_imported
from vllm_patchkit.operations.port.results import CONFLICT, MERGED, REVIEW, PortedPatch
from vllm_patchkit.operations.port.trial import Build, Trial
from vllm_patchkit.operations.port.upstream import (
    UpstreamChange,
    commits_behind,
    may_meet_changes,
    upstream_changes,
)


class Reviewer:
    """Compares the code that patches edit in the two builds."""

    def __init__(self, old: Build, new: Build) -> None:
        self._old = old
        self._new = new
        self._is_abandoned: dict[str, bool] = {}  # by path

    def reviewed(self, trial: Trial, result: PortedPatch, form: Patch) -> PortedPatch:
        """The result with what upstream has done. `form` has the edits for the new build."""
        changes = _changes_of_upstream(trial, form)
        commits = commits_behind(changes, self._old.request.target, self._new.request.target)
        diff = b"".join(change.diff for change in changes)
        result = replace(result, upstream_diff=diff, commits=tuple(commits))
        if result.outcome == CONFLICT:
            return result
        reasons = []
        if result.outcome != MERGED:
            reasons += [f"upstream changed {listed(each.names)} in {each.path}" for each in changes]
        for path in form.files:
            is_abandoned = trial.new_tree.read(path) and self._has_lost_its_importers(form, path)
            if is_abandoned and not _is_deleted(trial, form, path):
                reasons.append(f"nothing imports {path} any more")
        if not reasons:
            return result
        outcome = MERGED if result.outcome == MERGED else REVIEW
        return replace(result, outcome=outcome, detail=f"{result.detail}, but {'; '.join(reasons)}")

    def _has_lost_its_importers(self, form: Patch, path: str) -> bool:
        """Whether the old build imports this module, and the new one does not."""
        if path.endswith(".py") and path not in self._is_abandoned:
            old, new = self._old.tree_for([form]), self._new.tree_for([form])
            server = self._new.identity.package
            is_unused = not is_imported(new, path, server)
            self._is_abandoned[path] = is_unused and is_imported(old, path, server)
        return self._is_abandoned.get(path, False)


def _changes_of_upstream(trial: Trial, form: Patch) -> list[UpstreamChange]:
    """What upstream did to the patch's definitions. Most patches need no plan to tell."""
    old, new = trial.old_tree, trial.new_tree
    if not any(may_meet_changes(edit, old, new) for edit in (*trial.old_form.edits, *form.edits)):
        return []
    return list(upstream_changes(old, trial.patched_files, new, trial.changes_on_new(form)))


def _is_deleted(trial: Trial, form: Patch, path: str) -> bool:
    changes = trial.changes_on_new(form)
    return path in changes and changes[path] is None

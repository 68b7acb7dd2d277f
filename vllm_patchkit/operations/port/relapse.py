"""Looks for signs that the new build needs a patch which was recorded as fixed for the old one.

The record is a person's word, which no file proves. So what counts is a difference between the two
builds: a patch that upstream has made needless often applies to both.
"""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from vllm_patchkit.authoring.merge.checks import traceable
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.operations.port.trial import Build, Trial
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets.git.log import commits_between


class Relapse:
    """The patch's forms that have edits, each tried on both builds. The latest comes first."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        numbered = reversed(list(enumerate(trial.patch.forms)))
        self._forms = {number: form for number, form in numbered if form.edits}
        self._results = {number: trial.on_both(form) for number, form in self._forms.items()}

    @property
    def applies_again(self) -> int | None:
        """The number of a form that applies to the new build, and not to the old."""
        for number, (old, new) in self._results.items():
            if new.state is State.APPLIES and old.state is not State.APPLIES:
                return number
        return None

    @property
    def applying_form(self) -> Patch | None:
        """A form that applies to the new build."""
        for number, (_, new) in self._results.items():
            if new.state is State.APPLIES:
                return self._forms[number]
        return None

    def signs(self) -> Iterator[str]:
        """Each reason not to carry the record over, in words."""
        trial = self._trial
        if self.applies_again is not None:
            yield "it applies again"
        is_named = bool(trial.new_form.fixed)  # the record itself covers the new build
        if not is_named and _is_older(trial.new, trial.old):
            yield "the new build is older, or of another branch"
        for number, (old, new) in self._results.items():
            if new.state is State.UNKNOWN:
                yield f"it {new.reason}"
            if old.state is State.FIXED and new.state is not State.FIXED:
                yield "what proved the fix there is gone"
            for place, (before, after) in enumerate(zip(old.edits, new.edits, strict=True), 1):
                if after.state is State.APPLIES and before.state is not State.APPLIES:
                    yield f"its [[edit]] {place} applies again"
            for line in _returned_lines(self._forms[number], trial.old_tree, trial.new_tree):
                yield f"`{line}`, which it takes out, is back"


def _is_older(build: Build, other: Build) -> bool:
    """Whether a build lacks commits of the other, or else has a lower version."""
    if commits_between(build.request.target, other.request.target, [build.identity.package]):
        return True
    try:
        return Version(build.identity.version or "") < Version(other.identity.version or "")
    except InvalidVersion:
        return False


def _returned_lines(form: Patch, old: Tree, new: Tree) -> Iterator[str]:
    """The lines that the form's diffs delete, and that only the new build has.

    A diff does not apply once its context has changed, although the bug may be back.
    """
    diffs = [edit for edit in form.edits if isinstance(edit, Diff)]
    for entry in (entry for diff in diffs for entry in diff.parse().installed):
        deleted = _lines(File(entry.old_text())) - _lines(File(entry.new_text()))
        path = entry.names[0]
        yield from sorted(deleted & _lines(new.read(path)) - _lines(old.read(path)))


def _lines(file: File | None) -> set[str]:
    """The stripped lines by which a file's code can be recognised."""
    return set(traceable(file.data.decode(errors="replace").splitlines())) if file else set()

"""Looks for signs that the new build needs a patch which was recorded as fixed for the old one.

The record is a person's word, which no file proves. So what counts is a difference between the two
builds: a patch that upstream has made needless often applies to both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from vllm_patchkit.authoring.merge.checks import traceable
from vllm_patchkit.authoring.merge.search import Search
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.edits.rewrite import Rewrite
from vllm_patchkit.edits.rewrite.rewriter import count_matches
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import State
from vllm_patchkit.operations.port.trial import Build, Trial
from vllm_patchkit.runtime.errors import ConflictError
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
            yield from self._returned_code(self._forms[number])

    def _returned_code(self, form: Patch) -> Iterator[str]:
        """An edit stops applying once its surroundings change, although the bug may be back."""
        for edit in form.edits:
            if isinstance(edit, Diff):
                yield from self._returned_lines(edit)
            elif isinstance(edit, Rewrite):
                yield from self._returned_find(edit)

    def _returned_lines(self, diff: Diff) -> Iterator[str]:
        """A sign for deleted lines: one that only the new build has, or all, if it has more."""
        for entry in diff.parse().installed:
            deleted = _lines(entry.old_text()) - _lines(entry.new_text())
            for before, after in self._versions_of(entry.names[0]):
                old, new = _lines(before), _lines(after)
                are_all_back = all(new[line] > old[line] for line in deleted)
                for line in sorted(deleted):
                    if are_all_back or (new[line] and not old[line]):
                        yield f"`{line}`, which it takes out, is back"

    def _returned_find(self, edit: Rewrite) -> Iterator[str]:
        """A sign if `find` matches more often in its scope, or anywhere in the new file alone."""
        for before, after in self._versions_of(edit.file):
            has_grown = _matches(edit, after, edit.inside) > _matches(edit, before, edit.inside)
            if has_grown or (_matches(edit, after, None) and not _matches(edit, before, None)):
                yield f"the code that it finds in {edit.file} is back"

    def _versions_of(self, path: str) -> list[tuple[bytes, bytes]]:
        """A file on the old build, with itself on the new one or each file that it became."""
        old_tree, new_tree = self._trial.old_tree, self._trial.new_tree
        old, new = old_tree.read(path), new_tree.read(path)
        if new:
            return [] if old == new else [(old.data if old else b"", new.data)]
        search = Search(old_tree, new_tree)
        text = search.old(path)
        return [(text.data, renamed.data) for renamed in search.renamed(text)] if text else []


def _is_older(build: Build, other: Build) -> bool:
    """Whether a build lacks commits of the other, or else has a lower version."""
    if commits_between(build.request.target, other.request.target, [build.identity.package]):
        return True
    try:
        return Version(build.identity.version or "") < Version(other.identity.version or "")
    except InvalidVersion:
        return False


def _lines(data: bytes) -> Counter[str]:
    """The stripped lines by which a file's code can be recognised."""
    return traceable(data.decode(errors="replace").splitlines())


def _matches(edit: Rewrite, data: bytes, inside: str | None) -> int:
    """How often the edit's `find` matches in a version of its file."""
    try:
        return count_matches(data, edit.file, edit.find, inside) if edit.find else 0
    except ConflictError:  # the file cannot be parsed
        return 0

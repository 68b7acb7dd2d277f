"""--from-diff and --from-pr: a diff from a file, a pipe or GitHub, merged if it does not fit."""

from __future__ import annotations

import os
import sys
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from vllm_patchkit.authoring.backport import merged_change
from vllm_patchkit.authoring.change import Change, ChangeSource, listed
from vllm_patchkit.authoring.diff_paths import as_flags, fitting_edit, normalized_root
from vllm_patchkit.authoring.github import fetch_change
from vllm_patchkit.authoring.header import diff_header
from vllm_patchkit.download.client import Client
from vllm_patchkit.edits import diff
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.edits.repeats import MadeEdit, duplicate_problems
from vllm_patchkit.model.builds import Identity
from vllm_patchkit.model.edit import Effect
from vllm_patchkit.model.file_io import read_bytes
from vllm_patchkit.model.options import Progress, StrPath
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.trees import Tree
from vllm_patchkit.targets import open_target


class AlreadyThereError(ConflictError):
    """The target has all of a diff's change."""


@dataclass(frozen=True, kw_only=True)
class DiffSource(ChangeSource):
    """A source that gives a diff. One made on `base` is merged, with its conflicts in `work`."""

    base: StrPath | None = None
    root: str | None = None
    strip: int | None = None
    work: StrPath | None = None
    keep_diff: bool = False

    def __post_init__(self) -> None:
        if self.strip is not None and self.strip < 0:
            raise UsageError(Problem(f"--strip {self.strip} is below 0", "count as for `patch -p`"))

    @abstractmethod
    def read_diff(self, baseline: Tree, identity: Identity, bases: Iterable[Tree]) -> Change:
        """The change that the diff makes to the baseline.

        `bases` gives the code that it may have been made on, and is read only if it does not fit.
        """

    def read(self, tree: Tree, identity: Identity, progress: Progress) -> Change:
        with ExitStack() as cleanup:
            bases = self._bases(identity, progress, cleanup)
            return self.change_to(Baseline(tree), identity, bases)

    def change_to(self, baseline: Tree, identity: Identity, bases: Iterable[Tree] = ()) -> Change:
        """The change of `read_diff`. Raises ConflictError if it was to be kept, but was merged."""
        change = self.read_diff(baseline, identity, bases)
        if self.keep_diff and change.diff is None:
            message = "the diff does not fit the target as it is, so it cannot be kept"
            raise ConflictError(Problem(message, "leave out --keep-diff, and it is merged"))
        return replace(change, keep_diff=self.keep_diff)

    def warnings(self, changes: Sequence[Change]) -> list[str]:
        warnings = []
        if self.base and not any(change.merged for change in changes):
            warnings.append("--base has no effect without --from-edits, or a diff to merge")
        changed = {package_of(path) for change in changes for path in change.files}
        if self.packages and changed.isdisjoint(self.packages):
            warnings.append("--package has no effect: the diff changes no such package")
        return warnings

    def _edit(self, name: str, text: bytes, baseline: Tree, identity: Identity) -> Diff:
        """The edit for a diff's text, with the `root` and `strip` that fit the baseline."""
        root = None if self.root is None else normalized_root(self.root)
        edit = Diff(name, text, tuple(self.exclude), root=root, strip=self.strip)
        return fitting_edit(edit, baseline, self.all_packages(identity))

    def _bases(self, identity: Identity, progress: Progress, cleanup: ExitStack) -> Iterator[Tree]:
        """The target that --base names, opened only when a diff needs it."""
        if self.base:
            name = os.fspath(self.base)
            opened = open_target(name, identity.arch, progress, servers=[identity.package])
            yield Baseline(cleanup.enter_context(opened).tree)


@dataclass(frozen=True, kw_only=True)
class FromDiff(DiffSource):
    """A diff in a file, or "-" for stdin. `from_folder.py` reads a folder of them."""

    from_diff: StrPath

    def read_diff(self, baseline: Tree, identity: Identity, bases: Iterable[Tree]) -> Change:
        name, text = _name_and_text(os.fspath(self.from_diff))
        change = change_of(self._edit(name, text, baseline, identity), baseline, bases)
        header = diff_header(text, is_of_vllm=set(map(package_of, change.files)) == {"vllm"})
        return header.added_to(change)


@dataclass(frozen=True, kw_only=True)
class FromPullRequest(DiffSource):
    """A pull request or a commit on GitHub, which is asked for its base if no other fits."""

    from_pr: int | str

    def read_diff(self, baseline: Tree, identity: Identity, bases: Iterable[Tree]) -> Change:
        with Client() as client:
            found = fetch_change(client, str(self.from_pr), baseline)
            edit = self._edit(found.name, found.text, baseline, identity)
            change = change_of(edit, baseline, chain(bases, found.bases))
        return found.description.added_to(replace(change, attachments={found.name: found.text}))


def _name_and_text(file: str) -> tuple[str, bytes]:
    if file == "-":
        return "stdin", sys.stdin.buffer.read(diff.LARGEST_DIFF + 1)
    try:
        return Path(file).name, read_bytes(file, diff.LARGEST_DIFF)
    except ValueError as error:
        raise UsageError(Problem(str(error), "name a diff, or - for a pipe", file=file)) from None


def change_of(edit: Diff, baseline: Tree, bases: Iterable[Tree]) -> Change:
    """Applies the diff in memory, or else merges it from the first of `bases` that it fits.

    Raises ConflictError if it fits none, or changes nothing.
    """
    summary = f"The changes of {edit.source}"
    try:
        result = edit.apply(baseline)
        change = Change(baseline, result.changes, summary, diff=edit)
    except ConflictError as error:
        base, result = _applied_to_base(edit, bases, error)
        change = replace(merged_change(base, result.changes, baseline), summary=summary)
    else:
        _refuse_duplicates(edit, result, baseline)
    if not change.files:
        message = "this change is already in the target"
        remedy = "give --target a vLLM without it; if you put it in by hand, use --from-edits"
        raise AlreadyThereError(Problem(message, remedy, file=edit.source))
    if all(file == baseline.read(path) for path, file in change.files.items()):
        message = "changes nothing, since it adds the lines that it deletes"
        raise ConflictError(Problem(message, "check how it was made", file=edit.source))
    return replace(change, notes=_notes(edit, result, change), comment=_comment(edit, result))


def _refuse_duplicates(edit: Diff, result: Effect, baseline: Tree) -> None:
    """Refuses a diff that defines something twice in a file other than the one it was made on."""
    problems = []
    for path, new in result.changes.items():
        old = baseline.read(path)
        if old and new and not edit.is_made_on(path, old.data):
            problems += duplicate_problems(path, [MadeEdit(edit, old.data, new.data)])
    remedy = "see if the target has this change; if both are meant, edit it and use --from-edits"
    if problems:
        raise ConflictError(*(problem.changed(remedy=remedy) for problem in problems))


def _notes(edit: Diff, result: Effect, change: Change) -> tuple[str, ...]:
    """The report's notes on how the diff was read, and on what became of its parts."""
    notes = []
    if flags := as_flags(edit):
        notes.append(f"its paths are read with {flags}")
    if result.left_out:
        notes.append(f"not installed or excluded, so left out: {listed(result.left_out)}")
    if unchanged := [path for path in result.paths if path not in result.changes]:
        notes.append(f"the target has its part of the diff already in {listed(unchanged)}")
    if change.merged:
        notes.append("the diff was made on other code, so it was merged: review the result")
    for part in change.merged:
        notes.append(f"{part.outcome}: {part.file}:{part.line} {part.detail}".rstrip())
    return tuple(notes)


def _comment(edit: Diff, result: Effect) -> tuple[str, ...]:
    """The lines for patch.toml that name every file of the diff that is left out."""
    if not result.left_out:
        return ()
    heading = f"These files of {edit.source} are not installed or are excluded, so left out:"
    return (heading, *(f"    {path}" for path in result.left_out))


def _applied_to_base(
    edit: Diff, bases: Iterable[Tree], conflict: ConflictError
) -> tuple[Tree, Effect]:
    """The first base that the whole diff changes, with its result.

    If there is none, it raises `conflict`, which the diff has on the target, with advice.
    """
    advice = Problem(
        "does not fit the target, and no base is known that it fits",
        "to merge it, name the vLLM that it was made on with --base TARGET",
        file=edit.source,
    )
    try:
        for base in bases:
            with suppress(ConflictError):
                result = edit.apply(base)
                if set(result.paths) == set(result.changes):
                    return base, result
    except SystemFailureError as error:
        advice = advice.changed(excerpt=f"its base could not be read: {error.problems[0].message}")
    raise ConflictError(*map(with_exclude_flag, conflict.problems), advice) from None


def with_exclude_flag(problem: Problem) -> Problem:
    """The problem with `--exclude` in place of the key `exclude`, as there is no patch.toml yet."""
    start, key, rest = problem.remedy.partition('exclude = ["')
    if key:
        pattern = rest.removesuffix('"]')
        return problem.changed(remedy=f"{start}--exclude '{pattern}'")
    return problem.changed(remedy=problem.remedy.replace("`exclude`", "--exclude"))

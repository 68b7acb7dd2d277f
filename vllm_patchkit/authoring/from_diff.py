"""--from-diff and --from-pr: a diff from a file, a pipe or GitHub, merged if it does not fit."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from vllm_patchkit.authoring.change import Change, listed
from vllm_patchkit.authoring.diff_paths import PathOptions, as_flags, fitting_edit
from vllm_patchkit.authoring.github import fetch_pull_request, likely_bases
from vllm_patchkit.authoring.header import diff_header
from vllm_patchkit.authoring.merge import merge
from vllm_patchkit.download.client import Client
from vllm_patchkit.edits import diff
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.edits.repeats import MadeEdit, duplicate_problems
from vllm_patchkit.model.edit import Effect
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.file_io import read_bytes
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.trees import Tree


class AlreadyThereError(ConflictError):
    """The target has all of a diff's change."""


def change_from_diff(
    source: str, baseline: Tree, paths: PathOptions, bases: Iterable[Tree] = ()
) -> Change:
    """The change that a diff makes to the baseline. `source` is a file, or "-" for stdin.

    `bases` gives the code that it may have been made on, and is read only if the diff does not fit.
    """
    if source == "-":
        name, text = "stdin", sys.stdin.buffer.read(diff.LARGEST_DIFF + 1)
    else:
        try:
            name, text = Path(source).name, read_bytes(source, diff.LARGEST_DIFF)
        except ValueError as error:
            problem = Problem(str(error), "name a diff, or - for a pipe", file=source)
            raise UsageError(problem) from None
    change = _change_of(fitting_edit(name, text, paths, baseline), baseline, bases)
    header = diff_header(text, is_of_vllm=set(map(package_of, change.files)) == {"vllm"})
    summary = header.summary or change.summary
    return replace(change, summary=summary, why=header.why, upstream=header.links)


def change_from_pr(name: str, baseline: Tree, paths: PathOptions, bases: Iterable[Tree]) -> Change:
    """The change of a pull request. If it fits none of `bases`, GitHub is asked for its own."""
    with Client() as client:
        pull_request, text = fetch_pull_request(client, name)
        edit = fitting_edit(f"pr-{pull_request.number}.diff", text, paths, baseline)
        bases = chain(bases, likely_bases(client, pull_request, baseline))
        change = _change_of(edit, baseline, bases)
    return replace(
        change,
        summary=pull_request.title,
        upstream=(pull_request.link, f"{pull_request.link}/commits/{pull_request.head}"),
        attachments={edit.source: text},
    )


def _change_of(edit: Diff, baseline: Tree, bases: Iterable[Tree]) -> Change:
    """Applies the diff in memory, or else merges it from the first of `bases` that it fits.

    Raises ConflictError if it fits none, or changes nothing.
    """
    summary = f"The changes of {edit.source}"
    try:
        result = edit.apply(baseline)
        change = Change(baseline, result.changes, summary, diff=edit)
    except ConflictError as error:
        base, result = _applied_to_base(edit, bases, error)
        merged = merge(base, result.changes, baseline)
        change = Change(baseline, merged.files, summary, merged=merged.changes)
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
    problems = [each.changed(remedy=_with_exclude_flag(each.remedy)) for each in conflict.problems]
    raise ConflictError(*problems, advice) from None


def _with_exclude_flag(remedy: str) -> str:
    """The remedy with `--exclude` in place of the key `exclude`, as there is no patch.toml yet."""
    start, key, rest = remedy.partition('exclude = ["')
    if key:
        pattern = rest.removesuffix('"]')
        return f"{start}--exclude '{pattern}'"
    return remedy.replace("`exclude`", "--exclude")

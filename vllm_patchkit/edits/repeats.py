"""Nothing is made twice: the conflicts that `repeats = true` on an edit switches off."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from vllm_patchkit.edits.python import duplicates
from vllm_patchkit.edits.python.abridging import abridged_to_changes
from vllm_patchkit.edits.python.duplicates import Duplicate, Key
from vllm_patchkit.edits.python.items import Kind
from vllm_patchkit.edits.python.refusal import quote
from vllm_patchkit.edits.python.source import Source, load, parsed
from vllm_patchkit.edits.text_edit import TextEdit
from vllm_patchkit.runtime.errors import Problem

_IF_MEANT = "add `repeats = true` to this [[edit]]"
_REMEDY = (
    "if upstream has this change, add a `fixed_when` that shows it, or use `replace` on "
    f"upstream's code; if the repetition is meant, {_IF_MEANT}"
)


class MadeEdit(NamedTuple):
    """An edit, with one file as it found it and as it left it."""

    edit: TextEdit
    before: bytes
    after: bytes


def duplicate_problems(path: str, made: Sequence[MadeEdit]) -> list[Problem]:
    """A problem for each edit of one patch that gives the file something a second time.

    The edits count as a whole, since one may add what another takes away from its old place.
    """
    remaining = new_duplicates_in(path, made[0].before, made[-1].after)
    if not remaining:
        return _repeated_entries(path, made)
    problems = []
    for each in made:
        own = new_duplicates_in(path, each.before, each.after)
        found = (remaining[key] for key in own if key in remaining)
        if duplicate := next((pair for pair in found if _is_refused(each, path, pair)), None):
            source = load(made[-1].after)
            message = f"after the edit, {duplicate.describe(source)}"
            problems.append(_problem(path, source, duplicate.lines, message, _REMEDY))
    return problems or _repeated_entries(path, made)


def _repeated_entries(path: str, made: Sequence[MadeEdit]) -> list[Problem]:
    """A problem for each `replace` that adds an entry to a run which has it."""
    problems = []
    for edit, before, after in made:
        if edit.repeats or before == after:
            continue
        if entry := edit.repeated_entry(before):
            message = f"after the edit, {quote(ast.unparse(entry))} stands twice in its list"
            problems.append(_problem(path, load(before), [entry.lineno], message, _REMEDY))
    return problems


def override_problems(path: str, made: MadeEdit) -> list[Problem]:
    """A problem if other code takes the place of a result that the file has already."""
    for pair in new_duplicates_in(path, made.before, made.after, with_statements=False).values():
        may_lose = pair.is_first_new or pair.first.kind is Kind.KEY
        if pair.overrides and may_lose and _is_refused(made, path, pair):
            source = load(made.after)
            message = f"the edit's result is there, but {pair.describe(source)}"
            remedy = f"use `replace` on the one that counts; if both are meant, {_IF_MEANT}"
            return [_problem(path, source, pair.lines, message, remedy)]
    return []


def result_and_match(path: str, data: bytes, results: list[int]) -> Problem:
    """The problem that `find` matches while the edit's result stands on these lines.

    Upstream may have made the change and added new code that matches. The file alone cannot tell
    that from a patch which makes one place like its sibling.
    """
    message = f"`find` matches, but the edit's result stands at line {results[0]} already"
    remedy = (
        "if upstream has made the change there, add a `fixed_when`; otherwise narrow the edit "
        f"with `inside` or a longer `find`, or {_IF_MEANT}"
    )
    return _problem(path, load(data), results, message, remedy)


def _is_refused(made: MadeEdit, path: str, duplicate: Duplicate) -> bool:
    return not (made.edit.repeats or made.edit.may_add(duplicate, path, made.before))


def new_duplicates_in(
    path: str, before: bytes, after: bytes, with_statements: bool = True
) -> dict[Key, Duplicate]:
    """What the change makes twice. The whole file is parsed only if its changed part has any."""
    for versions in (abridged_to_changes(before, after), (before, after)):
        old, new = (parsed(path, data) for data in versions)
        found = duplicates.new_duplicates(old, new, with_statements) if old and new else {}
        if not found:
            break
    return found


def _problem(path: str, source: Source, lines: list[int], message: str, remedy: str) -> Problem:
    return Problem(message, remedy, file=path, line=lines[0], excerpt=source.excerpt(lines))

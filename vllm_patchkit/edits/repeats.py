"""Nothing is made twice: the conflicts that `repeats = true` on an edit switches off."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple

from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.python import duplicates, nodes
from vllm_patchkit.edits.python.duplicates import Duplicate, Key
from vllm_patchkit.edits.python.items import Kind
from vllm_patchkit.edits.python.refusal import quote
from vllm_patchkit.edits.python.source import Source, load, parsed
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.model.patches import Action, Diff, Rewrite
from vllm_patchkit.runtime.errors import ConflictError, Problem

_IF_MEANT = "add `repeats = true` to this [[edit]]"
_REMEDY = (
    "if upstream has this change, add a `fixed_when` that shows it, or use `replace` on "
    f"upstream's code; if the repetition is meant, {_IF_MEANT}"
)


class MadeEdit(NamedTuple):
    """An edit, with one file as it found it and as it left it."""

    edit: Rewrite | Diff
    before: bytes
    after: bytes


def duplicate_problems(path: str, made: Sequence[MadeEdit]) -> list[Problem]:
    """A problem for each edit of one patch that gives the file something a second time.

    The edits count as a whole, since one may add what another takes away from its old place.
    """
    remaining = _new_duplicates(path, made[0].before, made[-1].after)
    if not remaining:
        return _repeated_entries(path, made)
    problems = []
    for each in made:
        own = _new_duplicates(path, each.before, each.after)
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
        if isinstance(edit, Diff) or edit.repeats or before == after:
            continue
        if entry := rewrite.repeated_entry(edit, before):
            message = f"after the edit, {quote(ast.unparse(entry))} stands twice in its list"
            problems.append(_problem(path, load(before), [entry.lineno], message, _REMEDY))
    return problems


def override_problems(path: str, made: MadeEdit) -> list[Problem]:
    """A problem if other code takes the place of a result that the file has already."""
    for pair in _new_duplicates(path, made.before, made.after, with_statements=False).values():
        may_lose = pair.is_first_new or pair.first.kind is Kind.KEY
        if pair.overrides and may_lose and _is_refused(made, path, pair):
            source = load(made.after)
            message = f"the edit's result is there, but {pair.describe(source)}"
            remedy = f"use `replace` on the one that counts; if both are meant, {_IF_MEANT}"
            return [_problem(path, source, pair.lines, message, remedy)]
    return []


def refuse_result_beside_match(edit: Rewrite, data: bytes, results: list[int]) -> None:
    """Refuses to edit a match of `find` while the edit's result stands on these lines.

    Upstream may have made the change and added new code that matches. The file alone cannot tell
    that from a patch which makes one place like its sibling. A result with no name in it, such as
    `False`, is everywhere, and says nothing of upstream.
    """
    if results and not edit.repeats and _has_a_name(edit):
        message = f"`find` matches, but the edit's result stands at line {results[0]} already"
        remedy = (
            "if upstream has made the change there, add a `fixed_when`; otherwise narrow the edit "
            f"with `inside` or a longer `find`, or {_IF_MEANT}"
        )
        raise ConflictError(_problem(edit.file, load(data), results, message, remedy))


def _is_refused(made: MadeEdit, path: str, duplicate: Duplicate) -> bool:
    edit = made.edit
    if edit.repeats:
        return False
    if isinstance(edit, Diff):
        from vllm_patchkit.edits import diff

        # Its context keeps it from repeating a statement, unless that context is the statement's.
        if duplicate.is_in_a_row:
            return not diff.fits_in_place(edit, path, made.before)
        return duplicate.overrides and not _is_rebinding(edit, path, made.before, duplicate)
    if edit.action is Action.ADD_IMPORT:  # it leaves out the names that are imported in time
        return duplicate.overrides
    if duplicate.first.kind is duplicate.second.kind is Kind.ASSIGNMENT:
        # Whoever quotes an assignment in `find` knows of it.
        quoted = ast.walk(parse_pattern(edit.find or "").tree)
        targets = (node for node in quoted if isinstance(getattr(node, "ctx", None), ast.Store))
        return str(duplicate.first.label) not in map(ast.unparse, targets)
    return True


def _is_rebinding(edit: Diff, path: str, data: bytes, duplicate: Duplicate) -> bool:
    """Whether a diff overrides a name as upstream's releases do, in the file that it was made on.

    They bind an assigned name anew, and replace a definition or an import under a condition.
    """
    from vllm_patchkit.edits import diff

    first, second = duplicate.first, duplicate.second
    if first.kind is Kind.ASSIGNMENT:
        is_usual = not isinstance(first.holder, ast.ClassDef) or first.branches != second.branches
    else:
        is_usual = first.kind is not second.kind and first.branches != second.branches
    # Line numbers say nothing of what upstream has added further down.
    if duplicate.is_first_new and (first.kind, second.kind) != (Kind.ASSIGNMENT, Kind.DEFINITION):
        return is_usual and diff.is_made_on(edit, path, data)
    return is_usual and diff.fits_in_place(edit, path, data)


def _has_a_name(edit: Rewrite) -> bool:
    if edit.action is not Action.REPLACE:
        return True  # the result of an addition holds its anchor
    clauses = nodes.all_clauses(parse_pattern(edit.code).tree)
    return any(isinstance(word, str) for each in clauses for word in nodes.header_words(each))


def _new_duplicates(
    path: str, before: bytes, after: bytes, with_statements: bool = True
) -> dict[Key, Duplicate]:
    old, new = parsed(path, before), parsed(path, after)
    if old is None or new is None:
        return {}
    return duplicates.new_duplicates(old, new, with_statements)


def _problem(path: str, source: Source, lines: list[int], message: str, remedy: str) -> Problem:
    return Problem(message, remedy, file=path, line=lines[0], excerpt=source.excerpt(lines))

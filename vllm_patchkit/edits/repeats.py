"""Nothing is made twice: the conflicts that `repeats = true` on an edit switches off."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vllm_patchkit.edits.python import duplicates
from vllm_patchkit.edits.python.duplicates import Duplicate, Key
from vllm_patchkit.edits.python.items import Kind
from vllm_patchkit.edits.python.source import Source, load, parsed
from vllm_patchkit.model.patches import Action, Diff, Rewrite
from vllm_patchkit.runtime.errors import ConflictError, Problem

_IF_MEANT = "add `repeats = true` to this [[edit]]"


class MadeEdit(NamedTuple):
    """An edit, with one file as it found it and as it left it."""

    edit: Rewrite | Diff
    before: bytes
    after: bytes


def duplicate_problems(path: str, made: Sequence[MadeEdit]) -> list[Problem]:
    """A problem for each edit of one patch that gives the file something a second time.

    The edits count as a whole, since one may add what another takes away from its old place.
    """
    has_rewrite = any(isinstance(each.edit, Rewrite) for each in made)
    remaining = _new_duplicates(path, made[0].before, made[-1].after, has_rewrite)
    if not remaining:
        return []
    problems = []
    for each in made:
        own = _new_duplicates(path, each.before, each.after, has_rewrite)
        found = (remaining[key] for key in own if key in remaining)
        if duplicate := next((pair for pair in found if _is_refused(each, path, pair)), None):
            remedy = (
                "if upstream has this change, add a `fixed_when` that shows it, or use `replace` "
                f"on upstream's code; if the repetition is meant, {_IF_MEANT}"
            )
            source = load(made[-1].after)
            message = f"after the edit, {duplicate.describe(source)}"
            problems.append(_problem(path, source, duplicate.lines, message, remedy))
    return problems


def refuse_if_overridden(
    edit: Rewrite | Diff, path: str, data: bytes, earlier_versions: Iterable[bytes]
) -> None:
    """Refuses a result that is there already, but shares a name or a key with other code.

    `earlier_versions` are the file without the result. They are asked for only if need be.
    """
    source = parsed(path, data)
    if edit.repeats or source is None or not duplicates.has_overrides(source):
        return
    before = next(iter(earlier_versions), data)
    for duplicate in _new_duplicates(path, before, data, with_statements=False).values():
        if duplicate.overrides and _is_refused(MadeEdit(edit, before, data), path, duplicate):
            message = f"the edit's result is there, but {duplicate.describe(source)}"
            remedy = f"use `replace` on the one that counts; if both are meant, {_IF_MEANT}"
            raise ConflictError(_problem(path, source, duplicate.lines, message, remedy))


def refuse_result_beside_match(edit: Rewrite, data: bytes, results: list[int]) -> None:
    """Refuses to edit a match of `find` while the edit's result stands on these lines.

    Upstream may have made the change and added new code that matches. The file alone cannot tell
    that from a patch which makes one place like its sibling.
    """
    if results and not edit.repeats:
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

        # Its context keeps a diff from repeating a statement.
        if not duplicate.overrides:
            return False
        return not (_is_rebinding(duplicate) and diff.fits_in_place(edit, path, made.before))
    if edit.action is Action.ADD_IMPORT:  # it leaves out the names that are imported in time
        return duplicate.overrides
    if duplicate.first.kind is duplicate.second.kind is Kind.ASSIGNMENT:
        # Whoever quotes the first assignment in `find` knows of it.
        assigns = rf"(?m)^\s*{re.escape(str(duplicate.first.label))}\s*[:=]"
        return not re.search(assigns, edit.find or "")
    return True


def _is_rebinding(duplicate: Duplicate) -> bool:
    """Whether it is a kind of override that upstream's own releases make on purpose.

    They bind an assigned name anew, and replace a definition or an import under a condition.
    """
    first, second = duplicate
    if first.kind is Kind.ASSIGNMENT:
        return not isinstance(first.holder, ast.ClassDef)
    return first.kind is not second.kind and first.branches != second.branches


def _new_duplicates(
    path: str, before: bytes, after: bytes, with_statements: bool
) -> dict[Key, Duplicate]:
    old, new = parsed(path, before), parsed(path, after)
    if old is None or new is None:
        return {}
    return duplicates.new_duplicates(old, new, with_statements)


def _problem(path: str, source: Source, lines: list[int], message: str, remedy: str) -> Problem:
    return Problem(message, remedy, file=path, line=lines[0], excerpt=source.excerpt(lines))

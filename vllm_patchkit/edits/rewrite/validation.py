"""Checks a rewrite on its own, before any file is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.edits.python import scope
from vllm_patchkit.edits.python.refusal import RefusalError, quote
from vllm_patchkit.edits.rewrite.actions import action_for
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name, single_name
from vllm_patchkit.edits.rewrite.rule import RewriteRule
from vllm_patchkit.runtime.errors import Problem, UsageError


@contextmanager
def _checking(key: str, value: object, problems: list[Problem]) -> Iterator[None]:
    """Catches a refusal, and adds it to `problems` under that key of the TOML file."""
    try:
        yield
    except RefusalError as error:
        shown = "" if value is None else f" = {quote(str(value))}"
        problems.append(Problem(f"`{key}`{shown} {error.message}", error.remedy))


def validate(edit: RewriteRule) -> None:
    """Raises UsageError with all that is wrong with the edit."""
    action = action_for(edit.action)
    problems: list[Problem] = []
    find = None
    with _checking("find", edit.find, problems):
        find = _find_of(edit)
    with _checking(edit.action.value, edit.code, problems):
        code = action.parse_code(edit.code)
        if not problems:
            _check_captures(find, code)
        if find:
            action.check_together(find, code)
    with _checking("inside", edit.inside, problems):
        action.check_inside(edit.inside)
        _check_path(edit.inside)
    with _checking("count", edit.count, problems):
        _check_count(edit)
    if problems:
        raise UsageError(*problems)


def validate_pattern(find: str, inside: str | None) -> None:
    """Raises UsageError with all that is wrong with a `fixed_when` entry."""
    problems: list[Problem] = []
    with _checking("find", find, problems):
        _anchor(find)
    with _checking("inside", inside, problems):
        _check_path(inside)
    if problems:
        raise UsageError(*problems)


def _anchor(find: str) -> Pattern:
    """The pattern of a `find`, which must say where it starts and where it ends."""
    pattern = parse_pattern(find)
    if not pattern.statements:
        raise RefusalError("holds no code", "write the expression or the statements to look for")
    if all(single_name(node) or run_name(node) for node in pattern.statements):
        raise RefusalError("would match anything", "write the code around the capture")
    if run_name(pattern.statements[0]) or run_name(pattern.statements[-1]):
        remedy = "leave it out: a run of statements matches anywhere in a block"
        raise RefusalError("starts or ends with $$$", remedy)
    if len(pattern.captures) != len(pattern.uses):
        raise RefusalError("uses one name for both $NAME and $$$NAME", "rename one of them")
    return pattern


def _find_of(edit: RewriteRule) -> Pattern | None:
    """The edit's checked `find`, or None if its action has none."""
    action = action_for(edit.action)
    if not action.has_find:
        if edit.find is not None:
            raise RefusalError(f"is not allowed with `{edit.action}`", "remove `find`")
        return None
    if edit.find is None:
        raise RefusalError(f"is missing, and `{edit.action}` needs it", "add the code to look for")
    find = _anchor(edit.find)
    action.check_find(find)
    return find


def _check_captures(find: Pattern | None, code: Pattern) -> None:
    unbound = code.captures - find.captures if find else code.captures
    if unbound:
        names = ", ".join(map(_as_written, sorted(unbound)))
        remedy = "capture it in `find`; each unnamed $$$ takes the one at its position there"
        raise RefusalError(f"uses {names}, which `find` does not capture", remedy)


def _as_written(capture: str) -> str:
    """A capture without the number that an unnamed run is given."""
    return "$$$" if capture.removeprefix("$$$").isdigit() else capture


def _check_path(inside: str | None) -> None:
    if inside is not None and not all(name.isidentifier() for name in scope.path_of(inside)):
        raise RefusalError("is not a dotted path of names", "write it as `Class.method`")


def _check_count(edit: RewriteRule) -> None:
    if edit.count < 1:
        raise RefusalError("is less than 1", "give the number of matches to edit")
    if edit.count != 1 and not action_for(edit.action).has_find:
        raise RefusalError(f"is not allowed with `{edit.action}`", "remove `count`")

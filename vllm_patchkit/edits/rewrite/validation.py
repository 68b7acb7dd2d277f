"""What can be known to be wrong with a rewrite before any file is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from vllm_patchkit.edits.rewrite import nodes, scope
from vllm_patchkit.edits.rewrite.add_entry import CONTAINERS, container_of, parse_addition
from vllm_patchkit.edits.rewrite.add_import import parse_import
from vllm_patchkit.edits.rewrite.add_parameter import parse_parameter
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name, single_name
from vllm_patchkit.edits.rewrite.refusal import RefusalError, quote
from vllm_patchkit.edits.rewrite.replace import holds
from vllm_patchkit.model.patches import Action, Rewrite
from vllm_patchkit.runtime.errors import Problem, UsageError

_WITHOUT_FIND = (Action.ADD_PARAMETER, Action.ADD_IMPORT, Action.APPEND)


@contextmanager
def _checking(key: str, value: object, problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except RefusalError as error:
        shown = "" if value is None else f" = {quote(str(value))}"
        problems.append(Problem(f"`{key}`{shown} {error.message}", error.remedy))


def validate(edit: Rewrite) -> None:
    """Raise UsageError with all that is wrong with the edit."""
    problems: list[Problem] = []
    find = None
    with _checking("find", edit.find, problems):
        find = _find_of(edit)
    with _checking(edit.action.value, edit.code, problems):
        code = _code_of(edit)
        if code and not problems:
            _check_together(edit, find, code)
    with _checking("inside", edit.inside, problems):
        _check_inside(edit.inside, edit.action)
    with _checking("count", edit.count, problems):
        _check_count(edit)
    if problems:
        raise UsageError(*problems)


def validate_pattern(find: str, inside: str | None) -> None:
    """Raise UsageError with all that is wrong with a `fixed_when` entry."""
    problems: list[Problem] = []
    with _checking("find", find, problems):
        _anchor(find)
    with _checking("inside", inside, problems):
        _check_inside(inside, None)
    if problems:
        raise UsageError(*problems)


def _anchor(find: str) -> Pattern:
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


def _find_of(edit: Rewrite) -> Pattern | None:
    if edit.action in _WITHOUT_FIND:
        if edit.find is not None:
            raise RefusalError(f"is not allowed with `{edit.action}`", "remove `find`")
        return None
    if edit.find is None:
        raise RefusalError(f"is missing, and `{edit.action}` needs it", "add the code to look for")
    find = _anchor(edit.find)
    kinds = CONTAINERS.get(edit.action)
    if kinds and (
        len(find.statements) > 1 or not isinstance(container_of(find.statements[0]), kinds)
    ):
        if edit.action == Action.ADD_ARGUMENT:
            raise RefusalError("is not a call", "for `add_argument`, write `function($$$)`")
        remedy = "for `add_item`, write `[first, $$$]` or `NAME = [$$$]`"
        raise RefusalError("is not a list, tuple, set or dict", remedy)
    return find


def _code_of(edit: Rewrite) -> Pattern | None:
    if edit.action in CONTAINERS:
        return parse_addition(edit).pattern
    if edit.action == Action.ADD_PARAMETER:
        parse_parameter(edit.code)
        return None
    if edit.action == Action.ADD_IMPORT:
        parse_import(edit.code)
        return None
    code = parse_pattern(edit.code)
    if not code.statements and (code.text or edit.action != Action.REPLACE):
        raise RefusalError("holds no code", 'write a statement; only `replace = ""` may be empty')
    return code


def _check_together(edit: Rewrite, find: Pattern | None, code: Pattern) -> None:
    if unbound := sorted(code.captures - (find.captures if find else frozenset())):
        names = ", ".join("$$$" if name[3:].isdigit() else name for name in unbound)
        remedy = "capture it in `find`; each unnamed $$$ takes the one at its position there"
        raise RefusalError(f"uses {names}, which `find` does not capture", remedy)
    if find is None or edit.action != Action.REPLACE:
        return
    if nodes.same(find.statements, code.statements):
        raise RefusalError("changes nothing", "use a diff to change only layout or comments")
    if holds(find, code) and holds(code, find):
        message = "and `find` each match the other, so patched code looks like unpatched code"
        raise RefusalError(message, "write out the code in place of one of the captures")


def _check_inside(inside: str | None, action: Action | None) -> None:
    if inside is None:
        if action == Action.ADD_PARAMETER:
            raise RefusalError("is missing, and `add_parameter` needs it", "name the function")
    elif action == Action.ADD_IMPORT:
        remedy = "remove it, or use `insert_before` for an import within a function"
        raise RefusalError("is not allowed with `add_import`", remedy)
    elif not all(name.isidentifier() for name in scope.path_of(inside)):
        raise RefusalError("is not a dotted path of names", "write it as `Class.method`")


def _check_count(edit: Rewrite) -> None:
    if edit.count < 1:
        raise RefusalError("is less than 1", "give the number of matches to edit")
    if edit.count != 1 and edit.action in _WITHOUT_FIND:
        raise RefusalError(f"is not allowed with `{edit.action}`", "remove `count`")

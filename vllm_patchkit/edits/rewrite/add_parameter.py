"""The action `add_parameter`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from vllm_patchkit.edits.rewrite import brackets, nodes, scope
from vllm_patchkit.edits.rewrite.add_entry import without_comma
from vllm_patchkit.edits.rewrite.pattern import parse_pattern
from vllm_patchkit.edits.rewrite.refusal import RefusalError
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.edits.rewrite.standing import Survey, single
from vllm_patchkit.model.patches import Rewrite


def parse_parameter(code: str) -> tuple[nodes.Pair, str]:
    pattern = parse_pattern(code, "def _(", "\n): pass")
    match pattern.statements:
        case [ast.FunctionDef(args=args)] if len(listed := nodes.parameters(args)) == 1:
            if not pattern.captures:
                return listed[0], without_comma(pattern.text)
    remedy = "write `name: T = default`, one to an edit, without captures"
    raise RefusalError("is not one parameter", remedy)


def survey(edit: Rewrite, source: Source, neighbours: Sequence[Rewrite]) -> Survey:
    function = scope.require_one(source, edit.inside)
    if not isinstance(function, nodes.Function):
        message = f"`inside` names `{edit.inside}`, which is a class"
        raise source.refusal(function, message, "name one of its methods, such as `__init__`")
    new, text = parse_parameter(edit.code)
    existing = nodes.parameters(function.args)
    for old in existing:
        if old.key and (_name(old) == _name(new) or (new.mark and old.mark == new.mark)):
            if nodes.same(old, new):
                return single(True, list)
            message = f"`{function.name}` already has the parameter `{_name(old)}`, in another form"
            raise source.refusal(old.key, message, "use `replace`, or retire the patch")
    return single(False, lambda: _add(source, function, new, text))


def _name(parameter: nodes.Pair) -> str | None:
    return parameter.key.arg if isinstance(parameter.key, ast.arg) else None


def _add(source: Source, function: nodes.Function, new: nodes.Pair, text: str) -> list[Splice]:
    """After all that can be passed by position, so that no caller's arguments shift."""
    marks = [parameter.mark for parameter in nodes.parameters(function.args)]
    layout = brackets.read(source, function)
    if new.mark == "*" and "*" in marks:
        star = layout.entries[marks.index("*")]
        return [Splice(star.start, star.end, text)]
    if not new.mark and new.value is None and function.args.defaults and "*" not in marks:
        text = f"*, {text}"  # Only a keyword-only parameter may lack a default after one with it.
    text = text.replace("\n", source.newline(layout.start))
    return brackets.insert(source, layout, len(marks) - ("**" in marks), text, bare=False)

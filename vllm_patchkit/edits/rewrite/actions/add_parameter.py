"""The action `add_parameter`."""

from __future__ import annotations

import ast
from functools import partial
from typing import TYPE_CHECKING, Any

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.expected import Expectation, Node, view
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft
    from vllm_patchkit.edits.rewrite.cst.region import Region


class AddParameter(BaseAction):
    """Adds a parameter at the end, so that no caller's positional arguments shift."""

    has_find = False

    @classmethod
    def parse_code(cls, code: str) -> Pattern:
        """One parameter, which is parsed in a function."""
        pattern = parse_pattern(code, "def _(", "\n): pass")
        match pattern.statements:
            case [ast.FunctionDef(args=args)] if len(nodes.parameters(args)) == 1:
                if not pattern.captures:
                    return pattern
        remedy = "write `name: T = default`, one to an edit, without captures"
        raise RefusalError("is not one parameter", remedy)

    @classmethod
    def check_inside(cls, inside: str | None) -> None:
        """`inside` names the function."""
        if inside is None:
            raise RefusalError("is missing, and `add_parameter` needs it", "name the function")

    def survey(self) -> None:
        """The result is the same parameter, wherever it stands."""
        function = scope.require_one(self.source, self.rewrite.inside)
        if not isinstance(function, nodes.Function):
            message = f"`inside` names `{self.rewrite.inside}`, which is a class"
            remedy = "name one of its methods, such as `__init__`"
            raise self.source.refusal(function, message, remedy)
        self._function = function
        self._code = self.parse_code(self.rewrite.code)
        (self._new,) = nodes.fields(self._code.statements[0])["elts"]

        existing = next(filter(self._clashes_with, nodes.parameters(function.args)), None)
        if existing and not nodes.same(existing, self._new):
            name = _name(existing)
            message = f"`{function.name}` already has the parameter `{name}`, in another form"
            remedy = "use `replace`, or retire the patch"
            raise self.source.refusal(function, message, remedy, existing.key)
        self.note_only_place(function, [existing] if existing else [])

    def _clashes_with(self, old: nodes.Pair) -> bool:
        """Whether a function cannot have both this parameter and the new one."""
        if old.key is None:
            return False
        return _name(old) == _name(self._new) or (old.mark != "" and old.mark == self._new.mark)

    def edit(self, draft: Draft) -> None:
        """Adds the parameter in the layout of the others."""
        code = draft.code(self._code, self.source.line(self._function))
        new = code.only_entry(self._code.statements[0])
        draft.change(self._function, self._function, partial(_add, new, draft.unit))

    def expect(self, expectation: Expectation) -> None:
        """The parameter comes last, but before `**kwargs`; `*args` takes the place of a `*`."""
        new = self._new

        def change(function: Node) -> Node:
            listed = list(function.fields["elts"])
            marks = [view(parameter).fields["mark"] for parameter in listed]
            end = marks.index("**") if "**" in marks else len(listed)
            if new.mark == "*" and "*" in marks:
                listed[marks.index("*")] = new
            elif new.mark or new.value or "*" in marks or not self._function.args.defaults:
                listed.insert(end, new)
            else:
                listed[end:end] = [nodes.Pair("*", None, None), new]
            return function.changed(elts=listed)

        expectation.change(self._function, self._function, change)


ACTION = AddParameter


def _name(parameter: nodes.Pair) -> str | None:
    return parameter.key.arg if isinstance(parameter.key, ast.arg) else None


def _add(new: Any, unit: str, function: Any, within: Region) -> Any:
    """libcst's function with one more parameter."""
    import libcst as cst

    from vllm_patchkit.edits.rewrite.cst import brackets, trees

    layout = brackets.read(function)
    old = function.params
    parameter = trees.movable(new, "", within.indent)
    if new.star == "*" and isinstance(old.star_arg, cst.ParamStar):
        index = brackets.listed(function).index(old.star_arg)
        layout.entries[index] = layout.entries[index].holding(parameter)
        return brackets.write(function, layout)
    index = len(layout.entries)
    if old.star_kwarg:
        index -= 1
    brackets.insert(layout, index, parameter, within.indents, unit)

    # Only a keyword-only parameter may lack a default after one that has it.
    is_required = not new.star and not new.default
    is_positional = old.star_arg is brackets.ABSENT
    follows_default = any(each.default for each in [*old.posonly_params, *old.params])
    if is_required and is_positional and follows_default:
        star = brackets.Entry(cst.ParamStar()).followed_by(trees.SPACE)
        layout.entries.insert(index, star)
    return brackets.write(function, layout)

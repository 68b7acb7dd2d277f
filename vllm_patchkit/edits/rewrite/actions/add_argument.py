"""The action `add_argument`."""

from __future__ import annotations

import ast

from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.rewrite.actions.add_item import AddItem
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, run_name


class AddArgument(AddItem):
    """Adds a keyword argument to a call: last, but before `**kwargs`."""

    containers = (ast.Call,)

    @classmethod
    def parse_code(cls, code: str) -> Pattern:
        """One keyword argument, which is parsed in a call."""
        pattern = parse_pattern(code, "_(", "\n)")
        match pattern.expression:
            case ast.Call(ast.Name(), [], [ast.keyword(str(name))]) if not run_name(name):
                return pattern
        raise RefusalError("is not one keyword argument", "write `name=value`, one to an edit")

    @classmethod
    def check_find(cls, find: Pattern) -> None:
        """`find` is one call, perhaps as the value of a statement."""
        if not cls.names_a_container(find):
            raise RefusalError("is not a call", "for `add_argument`, write `function($$$)`")


ACTION = AddArgument

"""The action `append`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from vllm_patchkit.edits.rewrite import nodes, scope
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.actions.insert_after import Side, dead_code_warnings
from vllm_patchkit.edits.rewrite.expected import Expectation
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft


class Append(BaseAction):
    """Adds statements at the end of a module, a class or a function."""

    has_find = False
    adds_statements = True

    @property
    def code(self) -> Pattern:
        """The new statements."""
        return parse_pattern(self.rewrite.code)

    def survey(self) -> None:
        """The result is the code at the very end; its definitions may stand anywhere."""
        self._owner = scope.require_one(self.source, self.rewrite.inside)
        is_present = self._is_appended()
        if not is_present:
            self._refuse_redefinition()
        self.found_one(self._owner, is_present=is_present)

    def _is_appended(self) -> bool:
        body = self._owner.body
        side = Side(self.neighbours, forwards=False)
        new = self.code.statements
        definitions = [node for node in new if isinstance(node, nodes.Definition)]
        twins = [self._twin(definition) for definition in definitions]
        if None in twins:
            return False
        if len(definitions) == len(new) or side.result(self.code, body, len(body), {}):
            return True
        if not definitions:
            return False
        others = Pattern("\n".join(ast.unparse(node) for node in new if node not in definitions))
        rest = [node for node in body if node not in twins]
        return side.result(others, rest, len(rest), {}) is not None

    def _namesakes(self, new: nodes.Definition) -> list[nodes.Definition]:
        body = self._owner.body
        return [old for old in body if isinstance(old, nodes.Definition) and old.name == new.name]

    def _twin(self, new: nodes.Definition) -> ast.stmt | None:
        return next((old for old in self._namesakes(new) if nodes.same(old, new)), None)

    def _refuse_redefinition(self) -> None:
        for new in self.code.statements:
            if not isinstance(new, nodes.Definition):
                continue
            for old in self._namesakes(new):
                if _extends(new) and not nodes.same(old.decorator_list, new.decorator_list):
                    continue
                how = "with another body"
                if nodes.same(old, new):
                    how = "without the rest of `append`"
                remedy = (
                    "use `replace` to change it, or append each statement in an edit of its own"
                )
                raise self.source.refusal(old, f"`{old.name}` is already defined, {how}", remedy)

    def edit(self, draft: Draft) -> None:
        """A definition is set apart by blank lines: two in a module, and one elsewhere."""
        source = self.source
        if not self._owner.body:
            draft.insert_at_end(draft.code(self.code, len(source.lines)).lines())
            return
        last = self._owner.body[-1]
        is_module = self._owner is source.tree
        blank_lines = 0
        if any(isinstance(node, nodes.Definition) for node in (last, self.code.statements[0])):
            blank_lines = 2 if is_module else 1
        end = source.last_line(last)
        new = draft.code(self.code, end).lines()
        if is_module and any("#" in line for line in source.lines[end:]):
            draft.insert_at_end(new, blank_lines)
        else:
            draft.insert(last, new, after=True, blank_above=blank_lines)

    def expect(self, expectation: Expectation) -> None:
        """The code ends the body."""
        expectation.append(self._owner, self.code.statements)

    def warnings(self) -> list[str]:
        """Warns of code that cannot run."""
        return dead_code_warnings(self.rewrite, self.source, self._owner.body)


ACTION = Append


def _extends(new: nodes.Definition) -> bool:
    """A property's setter, and a function named `_`, repeat a name on purpose."""
    roots = (each.value for each in new.decorator_list if isinstance(each, ast.Attribute))
    return new.name == "_" or any(getattr(root, "id", None) == new.name for root in roots)

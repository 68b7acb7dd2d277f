"""The action `append`."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.actions.insert_after import CodeFinder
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
        if is_present:
            self._refuse_if_overridden()
        else:
            self._refuse_redefinition()
        self.note_only_place(self._owner, is_present=is_present)

    def _is_appended(self) -> bool:
        body = self._owner.body
        new = self.code.statements
        definitions = [node for node in new if isinstance(node, nodes.Definition)]
        existing = [self._equal_definition(definition) for definition in definitions]
        if None in existing:
            return False
        if len(definitions) == len(new) or self._ends_with(body, self.code):
            return True
        if not definitions:
            return False
        others = Pattern("\n".join(ast.unparse(node) for node in new if node not in definitions))
        return self._ends_with([node for node in body if node not in existing], others)

    def _ends_with(self, block: list[ast.stmt], code: Pattern) -> bool:
        finder = CodeFinder(self.neighbours, forwards=False)
        return finder.find(code, block, len(block), {}) is not None

    def _with_same_name(self, new: nodes.Definition) -> list[nodes.Definition]:
        body = self._owner.body
        return [old for old in body if isinstance(old, nodes.Definition) and old.name == new.name]

    def _equal_definition(self, new: nodes.Definition) -> ast.stmt | None:
        return next((old for old in self._with_same_name(new) if nodes.same(old, new)), None)

    def _refuse_redefinition(self) -> None:
        for new in self.code.statements:
            if not isinstance(new, nodes.Definition):
                continue
            for old in self._with_same_name(new):
                if _extends(new) and not nodes.same(old.decorator_list, new.decorator_list):
                    continue
                if nodes.same(old, new):
                    raise self._already_defined(old, "without the rest of `append`")
                raise self._already_defined(old, "with another body")

    def _refuse_if_overridden(self) -> None:
        """Refuses a result that has no effect, since a later definition takes its name."""
        for new in self.code.statements:
            if not isinstance(new, nodes.Definition) or _extends(new):
                continue
            *_, last = (old for old in self._with_same_name(new) if not _extends(old))
            if not any(nodes.same(last, own) for own in self.code.statements):
                raise self._already_defined(last, "with another body")

    def _already_defined(self, old: nodes.Definition, how: str) -> RefusalError:
        remedy = "use `replace` to change it, or append each statement in an edit of its own"
        return self.source.refusal(old, f"`{old.name}` is already defined, {how}", remedy)

    def edit(self, draft: Draft) -> None:
        """Writes the code. Blank lines set a definition apart: two in a module, and else one."""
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


ACTION = Append


def _extends(new: nodes.Definition) -> bool:
    """Whether it repeats a name on purpose, as a property's setter and a function `_` do."""
    roots = (each.value for each in new.decorator_list if isinstance(each, ast.Attribute))
    return new.name == "_" or any(getattr(root, "id", None) == new.name for root in roots)

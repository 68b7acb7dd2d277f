"""The action `append`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.actions.insert_after import CodeFinder, equal_definitions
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
        self.note_only_place(self._owner, self._appended())

    def _appended(self) -> Sequence[ast.stmt]:
        """The statements of the scope that are the code, or none if it lacks a part of it."""
        body = self._owner.body
        finder = CodeFinder(self.neighbours, forwards=False)
        if found := finder.find(self.code, body, len(body), {}):
            return found.nodes
        existing = equal_definitions(self.code, body)
        others = [node for node in self.code.statements if not isinstance(node, nodes.Definition)]
        if not existing or not others:
            return existing
        rest = [node for node in body if node not in existing]
        if finder.find(Pattern("\n".join(map(ast.unparse, others))), rest, len(rest), {}):
            return existing
        return []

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

"""The action `replace`, where `find` is one keyword argument or one parameter."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.rewrite import entries
from vllm_patchkit.edits.rewrite.actions.replace import Replace, smallest_differences
from vllm_patchkit.edits.rewrite.expected import Expectation
from vllm_patchkit.edits.rewrite.matching import Match
from vllm_patchkit.edits.rewrite.pattern import Pattern
from vllm_patchkit.edits.rewrite.rule import Action, RewriteRule

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft


class ReplaceEntry(Replace):
    """Gives a keyword argument another value, or a parameter another default or annotation."""

    @staticmethod
    def can_make(rewrite: RewriteRule, scopes: Sequence[ast.AST]) -> bool:
        """Whether `find` may mean an entry in these scopes, and the new code is that entry too."""
        if rewrite.action is not Action.REPLACE:
            return False
        old, new = entries.entry_in(rewrite.find or ""), entries.entry_in(rewrite.code)
        if old is None or new is None or not old.has_outline_of(new):
            return False
        is_changed = not nodes.same(old.parts, new.parts)
        return is_changed and entries.may_mean_entry(rewrite.find or "", scopes)

    @property
    def find(self) -> Pattern:
        return entries.without_comma(self.rewrite.find or "")

    @property
    def code(self) -> Pattern:
        return entries.without_comma(self.rewrite.code)

    def matches_of(self, pattern: Pattern, scopes: Sequence[ast.AST]) -> list[Match]:
        return entries.search_entries(pattern.text, scopes)

    def expect(self, expectation: Expectation) -> None:
        """Each part of an anchor becomes that of the new code as a whole."""
        for anchor in self.anchors:
            for _, new, found in self._parts(anchor):
                expectation.replace(anchor._replace(nodes=[found]), new)

    def edit(self, draft: Draft) -> None:
        for anchor in self.anchors:
            parts = list(self._parts(anchor))
            captured_in = anchor._replace(nodes=[found for _, _, found in parts])
            code = draft.code(self.code, anchor.line, captured_in, [])
            for old, new, found in parts:
                differences = smallest_differences(anchor.clause, old, new, found, anchor.captures)
                if differences is None:
                    draft.replace_expression(anchor.clause, found, code.part(new))
                for each in differences or ():
                    draft.replace_expression(each.clause, each.found, code.part(each.new))

    def _parts(self, anchor: Match) -> Iterator[tuple[ast.expr, ast.expr, ast.expr]]:
        """The annotation and the value: each in `find`, in the new code and in the file."""
        old, new = entries.entry_in(self.find.text), entries.entry_in(self.code.text)
        assert old
        assert new
        found = dict(entries.entries_of(anchor.clause))[anchor.nodes[0]]
        return zip(old.parts, new.parts, found.parts, strict=True)

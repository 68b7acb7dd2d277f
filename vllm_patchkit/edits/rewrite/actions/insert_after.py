"""The action `insert_after`, and what the other actions that add statements share with it."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, ClassVar

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.rewrite.actions import BaseAction, action_for
from vllm_patchkit.edits.rewrite.expected import Expectation, filled
from vllm_patchkit.edits.rewrite.matching import (
    Captures,
    Match,
    PatternIndex,
    search,
    statements_at,
)
from vllm_patchkit.edits.rewrite.pattern import (
    Pattern,
    margins_of,
    parse_pattern,
    plain_words,
    run_name,
)
from vllm_patchkit.edits.rewrite.rule import RewriteRule

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft


class InsertAfter(BaseAction):
    """Adds statements after the statement that has a match."""

    adds_statements = True
    after: ClassVar[bool] = True

    @property
    def code(self) -> Pattern:
        """The new statements."""
        return parse_pattern(self.rewrite.code)

    def survey(self) -> None:
        """A result is a match with the code beside it. A match within that code is neither.

        Code that is all definitions may stand anywhere in the block.
        """
        scopes = scope.require(self.source, self.rewrite.inside)
        matches = search(parse_pattern(self.rewrite.find or ""), scopes)
        finder = CodeFinder(self.neighbours, forwards=self.after)
        inserted: set[ast.AST] = set()
        if not self.after:
            matches.reverse()  # so that each match is seen before the code that it has added
        for match in matches:
            if self._statement(match) in inserted:
                continue
            block, gap = self._gap(match)
            found = finder.find(self.code, block, gap, match.captures)
            added = found.nodes if found else []
            if not found and all(isinstance(new, nodes.Definition) for new in self.code.statements):
                added = equal_definitions(self.code, block)
            if added:
                self.results.append(match)
                self.added.append(added)
                inserted |= nodes.descendants(added)
            else:
                self.anchors.append(match)

    def _statement(self, match: Match) -> ast.stmt:
        """The statement that the code goes beside."""
        if self.after and isinstance(match.nodes[-1], ast.stmt):
            return match.nodes[-1]
        return self.source.statement_of(match.clause)

    def _gap(self, match: Match) -> tuple[list[ast.stmt], int]:
        """The block that the code goes into, and its index there."""
        span = self.source.span(self._statement(match))
        return span.block, span.stop if self.after else span.start

    @cached_property
    def _insertions(self) -> list[Match]:
        """The anchors, less any that would put the same code beside the same statement again."""
        distinct: dict[ast.stmt, list[Match]] = {}
        for anchor in sorted(self.anchors, key=self._position):
            earlier = distinct.setdefault(self._statement(anchor), [])
            if not any(nodes.same(self._pasted(anchor), self._pasted(each)) for each in earlier):
                earlier.append(anchor)
        return [anchor for anchors in distinct.values() for anchor in anchors]

    def _position(self, match: Match) -> tuple[int, int]:
        """Sorts inner statements before outer ones, which may end on the same line."""
        depth = len(self.source.ancestors(self._statement(match)))
        return -depth, self.source.line(match.clause)

    def _pasted(self, match: Match) -> list[list[object]]:
        """What the match has for each capture that the new code uses."""
        return [match.captures[name].items for name in self.code.uses]

    def edit(self, draft: Draft) -> None:
        """Writes the code with the blank lines that the patch has around it."""
        margins = margins_of(self.rewrite.code)
        for anchor in self._insertions:
            statement = self._statement(anchor)
            draft.insert(
                statement,
                draft.code(self.code, self.source.line(statement), anchor).lines(),
                after=self.after,
                blank_above=margins.blank_above,
                blank_below=margins.blank_below,
            )

    def expect(self, expectation: Expectation) -> None:
        """The code stands directly beside each anchor's statement."""
        for anchor in self._insertions:
            new = filled(self.code.statements, anchor.captures)
            expectation.insert(self._statement(anchor), new, after=self.after)


ACTION = InsertAfter


def equal_definitions(code: Pattern, block: list[ast.stmt]) -> list[ast.stmt]:
    """The block's equals of the code's functions and classes, or none if it lacks one."""
    found = []
    for new in code.statements:
        if isinstance(new, nodes.Definition):
            equal = next((old for old in block if nodes.same(old, new)), None)
            if equal is None:
                return []
            found.append(equal)
    return sorted(found, key=block.index)


class CodeFinder:
    """Finds added code beside a gap between two statements, skipping what the neighbours add."""

    def __init__(self, neighbours: Sequence[RewriteRule], *, forwards: bool) -> None:
        self._neighbours = neighbours
        self._forwards = forwards

    @cached_property
    def _index(self) -> PatternIndex:
        codes = (edit.code for edit in self._neighbours if action_for(edit.action).adds_statements)
        patterns = map(parse_pattern, codes)
        return PatternIndex({each: _edge_words(each, self._forwards) for each in patterns})

    def find(self, code: Pattern, block: list[ast.stmt], gap: int, known: Captures) -> Match | None:
        """The code's match, if nothing but the code of neighbours stands between it and the gap."""
        if found := self._at_gap(code, block, gap, known):
            return found
        starts = range(gap, len(block)) if self._forwards else range(gap)
        if not any(code.first_words <= nodes.header_words(block[start]) for start in starts):
            return None
        gaps = [gap]
        seen = {gap}
        for at in gaps:
            if found := self._at_gap(code, block, at, known):
                return found
            further = self._past_a_neighbour(block, at) - seen
            gaps += sorted(further)
            seen |= further
        return None

    def _past_a_neighbour(self, block: list[ast.stmt], gap: int) -> set[int]:
        """The gaps on the far side of each neighbour's code that stands at this one."""
        index = gap if self._forwards else gap - 1
        if not 0 <= index < len(block):
            return set()
        gaps = set()
        for other in self._index.candidates(nodes.all_clauses(block[index])):
            if found := self._at_gap(other, block, gap, {}):
                gaps.add(gap + len(found.nodes) if self._forwards else gap - len(found.nodes))
        return gaps

    def _at_gap(
        self, code: Pattern, block: list[ast.stmt], gap: int, known: Captures
    ) -> Match | None:
        """The code, if it starts at the gap; looking backwards, if it ends there."""
        if self._forwards:
            return statements_at(code, block, gap, known)
        starts: Sequence[int] = [gap - len(code.statements)]
        if any(map(run_name, code.statements)):
            starts = range(gap)
        for start in starts:
            found = statements_at(code, block, start, known)
            if found and start + len(found.nodes) == gap:
                return found
        return None


@lru_cache(maxsize=8192)
def _edge_words(code: Pattern, first: bool) -> frozenset[object]:
    """The words of the code's first statement, or of its last."""
    edge = code.statements[0] if first else code.statements[-1]
    return frozenset().union(*map(plain_words, nodes.all_clauses(edge)))

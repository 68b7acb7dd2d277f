"""The action `replace`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.tokens import comments_in
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.expected import Expectation
from vllm_patchkit.edits.rewrite.matching import Captures, Match, search
from vllm_patchkit.edits.rewrite.pattern import (
    Pattern,
    margins_of,
    parse_pattern,
    run_name,
    single_name,
)

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft


class _Difference(NamedTuple):
    """An expression of the file, that of `find` which matches it, and that which replaces it."""

    clause: ast.AST
    found: ast.expr
    old: ast.expr
    new: ast.expr


class Replace(BaseAction):
    """Puts new code in place of an expression or of statements."""

    @property
    def find(self) -> Pattern:
        """The old code."""
        return parse_pattern(self.rewrite.find or "")

    @property
    def code(self) -> Pattern:
        """The new code."""
        return parse_pattern(self.rewrite.code)

    @classmethod
    def parse_code(cls, code: str) -> Pattern:
        """Statements or an expression; or nothing, for a deletion."""
        return super().parse_code(code) if code.strip() else parse_pattern("")

    @classmethod
    def check_together(cls, find: Pattern, code: Pattern) -> None:
        """Refuses new code that would look the same as the old."""
        if nodes.same(find.statements, code.statements):
            raise RefusalError("changes nothing", "use a diff to change only layout or comments")
        if _holds(find, code) and _holds(code, find):
            message = "and `find` each match the other, so patched code looks like unpatched code"
            raise RefusalError(message, "write out the code in place of one of the captures")

    def survey(self) -> None:
        """A result is a match of the new code. An anchor within what that wrote is not open."""
        scopes = scope.require(self.source, self.rewrite.inside)
        if not _holds(self.find, self.code):
            results = self.matches_of(self.code, scopes)
            # Overlapping matches that end at the same node are one result.
            self.results = list({result.nodes[-1]: result for result in results}.values())
        written = {node for result in self.results for node in _written_by_the_patch(result)}
        for match in self.matches_of(self.find, scopes):
            if match.nodes[0] not in written or match.nodes[-1] not in written:
                self.anchors.append(match)

    def matches_of(self, pattern: Pattern, scopes: Sequence[ast.AST]) -> list[Match]:
        """The matches of the old or the new code: as statements, unless both are expressions."""
        return search(pattern, scopes, as_statements=_is_of_statements(self.find, self.code))

    def repeated_entry(self) -> ast.expr | None:
        """An entry of a run that the new code writes again beside it, as `C($$$, Base)` may."""
        old = nodes.descendants(self.find.statements)
        for holder in ast.walk(self.code.tree):
            entries = nodes.fields(holder).get("elts", [])
            names = [name for name in map(run_name, entries) if name]
            runs = [anchor.captures[name] for anchor in self.anchors for name in names]
            for item in (item for run in runs for item in run.spread().items):
                if not isinstance(item, ast.expr) or isinstance(item, ast.Constant):
                    continue
                is_written = any(nodes.same(item, entry) for entry in entries)
                if is_written and not any(nodes.same(item, each) for each in old):
                    return item
        return None

    def expect(self, expectation: Expectation) -> None:
        """Each anchor becomes the new code as a whole."""
        for anchor in self.anchors:
            if isinstance(anchor.nodes[0], ast.stmt):
                expectation.replace(anchor, self.code.statements)
            else:
                expectation.replace(anchor, self.code.expression)

    def edit(self, draft: Draft) -> None:
        """Rewrites only the expressions that differ, so that the rest keeps its layout."""
        for anchor in self.anchors:
            loses_comment = self._exchange_margins(draft, anchor)
            if self.code.statements:
                self._replace(draft, anchor, loses_comment)
        if not self.code.statements:
            draft.delete([statement for anchor in self.anchors for statement in anchor.nodes])

    def _replace(self, draft: Draft, anchor: Match, loses_comment: bool) -> None:
        first = anchor.nodes[0]
        quoted = [each.text for each in comments_in(self.find.text) + comments_in(self.code.text)]
        code = draft.code(self.code, first.lineno, anchor, quoted)
        differences = self._differences(anchor)
        if differences is not None:
            for each in differences:
                draft.replace_expression(each.clause, each.found, code.part(each.new))
        elif isinstance(first, ast.stmt):
            draft.replace(anchor.nodes, code.lines(), keep_comment=not loses_comment)
            return
        else:
            assert self.code.expression
            draft.replace_expression(anchor.clause, first, code.part(self.code.expression))
            self._move_comments_above(draft, anchor)
        if loses_comment:
            draft.remove_comment(anchor.nodes[-1] if isinstance(first, ast.stmt) else anchor.clause)

    def _differences(self, anchor: Match) -> list[_Difference] | None:
        """The expressions to rewrite, or None if the match is rewritten whole."""
        find, code = self.find, self.code
        if comments_in(code.text):
            return None
        old: Any
        new: Any
        if isinstance(anchor.nodes[0], ast.stmt):
            old, new, matched = find.statements, code.statements, anchor.nodes
        else:
            old, new, matched = find.expression, code.expression, anchor.nodes[0]
        found = smallest_differences(anchor.clause, old, new, matched, anchor.captures)
        if found is None:
            return None
        # The patch may itself break its lines anew, outside the expressions that differ.
        was = find.text.count("\n") - sum(_line_ends(each.old) for each in found)
        now = code.text.count("\n") - sum(_line_ends(each.new) for each in found)
        return found if was == now else None

    def _move_comments_above(self, draft: Draft, anchor: Match) -> None:
        """Puts a new expression's outer comments above its statement, where they hide no code."""
        code = self.code
        assert code.expression
        first = code.expression.lineno
        comments = []
        for comment in comments_in(code.spelt):
            line = code.spelt.count("\n", 0, comment.start) + 1
            if not first <= line < first + _line_ends(code.expression):
                comments.append(comment.text)
        statement = self.source.statement_of(anchor.clause)
        if comments and self.source.opens_line(statement):
            draft.comment_above(statement, comments)

    def _exchange_margins(self, draft: Draft, anchor: Match) -> bool:
        """Takes out the lines that `find` has around its code, and puts in the new blank lines.

        Returns whether the comment beside the match is that of `find`, and so is to go too.
        """
        source = self.source
        first, last = anchor.nodes[0], anchor.nodes[-1]
        if isinstance(anchor.clause, ast.Expr) and anchor.clause.value is first:
            first = last = anchor.clause
        if not isinstance(first, ast.stmt):
            return False
        if not source.opens_line(first) or not source.closes_line(last):
            return False
        old = margins_of(self.rewrite.find or "")
        new = margins_of(self.rewrite.code)
        top = source.first_line(first)
        bottom = source.last_line(last) + 1
        above = range(top - len(old.above), top)
        if not self._has_lines(above, old.above):
            above = range(top, top)
        below = range(bottom, bottom + len(old.below))
        if not self._has_lines(below, old.below):
            below = range(bottom, bottom)
        draft.replace_margin(first, above, new.blank_above)
        draft.replace_margin(last, below, new.blank_below)

        innermost: Any = nodes.all_clauses(last)[-1]
        rest = source.line_text(bottom - 1).encode()[innermost.end_col_offset :]
        return old.inline.startswith("#") and rest.strip() == old.inline.encode().strip()

    def _has_lines(self, lines: range, wanted: list[str]) -> bool:
        if lines.start < 1 or lines.stop > len(self.source.lines) + 1:
            return False
        return [self.source.line_text(line).strip() for line in lines] == wanted


ACTION = Replace


def _is_of_statements(find: Pattern, code: Pattern) -> bool:
    return find.expression is None or code.expression is None


def _holds(outer: Pattern, inner: Pattern) -> bool:
    """Whether `inner` matches within all code that `outer` matches."""
    if all(map(run_name, inner.statements)):
        return True
    return bool(search(inner, [outer.tree], as_statements=_is_of_statements(outer, inner)))


def _written_by_the_patch(result: Match) -> set[ast.AST]:
    """A result's nodes, less its captures: `old(1)` is still open in `new(old(1))`."""
    captured = (item for capture in result.captures.values() for item in capture.items)
    return nodes.descendants(result.nodes) - nodes.descendants(captured)


def _line_ends(node: ast.expr) -> int:
    return (node.end_lineno or node.lineno) - node.lineno


def smallest_differences(
    clause: ast.AST, old: Any, new: Any, found: Any, captures: Captures
) -> list[_Difference] | None:
    """The smallest expressions that differ between `old` and `new`; None if more than those do."""
    if nodes.same(old, new):
        return []
    if isinstance(found, nodes.Clause):
        clause = found
    inner = _differences_within(clause, old, new, found, captures)
    if inner is not None:
        return inner
    if all(map(_stands_alone, (old, new, found))):
        return [_Difference(clause, found, old, new)]
    return None


def _differences_within(
    clause: ast.AST, old: Any, new: Any, found: Any, captures: Captures
) -> list[_Difference] | None:
    """The smallest differences among the children; None if the node must change as a whole."""
    parts = _aligned(old, new, found, captures)
    if not parts:
        return None
    differences = []
    for was, now, seen in parts:
        inner = smallest_differences(clause, was, now, seen, captures)
        if inner is None:
            return None
        differences += inner
    # The parentheses of `f(x for x in y)`, with their line ends, go with the generator.
    if any(_fills_the_call(each, old, new) for each in differences):
        return None
    return differences


def _fills_the_call(difference: _Difference, old: Any, new: Any) -> bool:
    """Whether the difference is a generator that borrows the parentheses of one of these calls."""
    for call, part in ((old, difference.old), (new, difference.new)):
        if not isinstance(call, ast.Call) or not isinstance(part, ast.GeneratorExp):
            continue
        if (call.end_lineno, call.end_col_offset) == (part.end_lineno, part.end_col_offset):
            return True
    return False


def _stands_alone(node: object) -> bool:
    """Whether the node is an expression that could stand anywhere."""
    if isinstance(node, ast.Tuple) and any(isinstance(item, ast.Slice) for item in node.elts):
        return False
    is_partial = isinstance(node, ast.Starred | ast.Slice) or run_name(node)
    return isinstance(node, ast.expr) and not is_partial


def _aligned(old: Any, new: Any, found: Any, captures: Captures) -> list[tuple[Any, ...]] | None:
    """The children of the three side by side, if they have the same outline."""
    if isinstance(old, list) and isinstance(new, list):
        if list(map(run_name, old)) != list(map(run_name, new)):
            return None
        parts = []
        at = 0
        for was, now in zip(old, new, strict=True):
            if name := run_name(was):
                at += len(captures[name].items)
            else:
                parts.append((was, now, found[at]))
                at += 1
        return parts
    if not isinstance(old, ast.AST) or not type(old) is type(new) is type(found):
        return None
    if single_name(old) or run_name(old) or nodes.is_f_or_t_string(old):
        return None
    return list(zip(*(nodes.fields(node).values() for node in (old, new, found)), strict=True))

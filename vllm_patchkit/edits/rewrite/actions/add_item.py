"""The action `add_item`, and what `add_argument` shares with it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.refusal import RefusalError, quote
from vllm_patchkit.edits.rewrite.actions import BaseAction
from vllm_patchkit.edits.rewrite.expected import Expectation, Node, filled, view
from vllm_patchkit.edits.rewrite.matching import (
    Captures,
    Match,
    Matcher,
    PatternIndex,
    clauses_with_words,
    expressions_of,
)
from vllm_patchkit.edits.rewrite.pattern import Pattern, parse_pattern, plain_words, run_name

if TYPE_CHECKING:
    from vllm_patchkit.edits.rewrite.cst.draft import Draft
    from vllm_patchkit.edits.rewrite.cst.region import Region

# What `find` may have around the call or the literal, with the field that holds it.
_AROUND: dict[type, str] = {
    ast.Expr: "value",
    ast.Assign: "value",
    ast.AnnAssign: "value",
    ast.AugAssign: "value",
    ast.NamedExpr: "value",
    ast.Return: "value",
    ast.Await: "value",
    ast.Yield: "value",
    ast.YieldFrom: "value",
    ast.Starred: "value",
    ast.UnaryOp: "operand",
    ast.Raise: "exc",
    ast.Assert: "test",
}
if hasattr(ast, "TypeAlias"):
    _AROUND[ast.TypeAlias] = "value"


class _Clash(NamedTuple):
    """An entry that has the new one's keyword or key, but another value.

    `is_direct` says that `find` matches its call or literal with that entry still in it.
    """

    clause: ast.AST
    entry: Any
    is_direct: bool


class AddItem(BaseAction):
    """Adds an item at the end of a list, tuple, set, dict or subscript."""

    containers: ClassVar[tuple[type, ...]] = (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript)

    @classmethod
    def parse_code(cls, code: str) -> Pattern:
        """One item, which is parsed in braces."""
        pattern = parse_pattern(code, "{", "\n}")
        if isinstance(pattern.expression, ast.Set | ast.Dict):
            entries = entries_of(pattern.expression)
            if len(entries) == 1 and not run_name(entries[0]):
                return pattern
        raise RefusalError("is not one item", "write `item` or `key: value`, one to an edit")

    @classmethod
    def check_find(cls, find: Pattern) -> None:
        """`find` is one literal or subscript, perhaps as the value of a statement."""
        if not cls.names_a_container(find):
            remedy = "for `add_item`, write `[first, $$$]` or `NAME = [$$$]`"
            raise RefusalError("is not a list, tuple, set, dict or subscript", remedy)

    @classmethod
    def names_a_container(cls, find: Pattern) -> bool:
        """Whether the pattern is of something that this action adds to."""
        inner = container_of(find.statements[0])
        return len(find.statements) == 1 and isinstance(inner, cls.containers)

    @cached_property
    def code(self) -> Pattern:
        """A call or a literal whose only entry is the new one."""
        return self.parse_code(self.rewrite.code)

    # The survey

    def survey(self) -> None:
        """A result holds the new entry, and matches `find` without it."""
        find = parse_pattern(self.rewrite.find or "")
        self._wanted = find.expression or find.statements[0]
        self._matcher = Matcher(find)
        self._clashes: list[_Clash] = []
        for clause in clauses_with_words(find, scope.require(self.source, self.rewrite.inside)):
            candidates = expressions_of(clause) if find.expression else [clause]
            for node in candidates:
                if isinstance(container_of(node), self.containers) and self._may_match(node):
                    self._classify(clause, node)

        # A call within the new argument is not another anchor.
        added = nodes.descendants(entry for [entry] in self.added)
        self.anchors = [anchor for anchor in self.anchors if anchor.nodes[0] not in added]
        has_other_place = bool(self.anchors or self.results)
        for clash in self._clashes:
            if clash.entry.value not in added and (clash.is_direct or not has_other_place):
                raise self._refusal_of(clash)

    def _may_match(self, node: ast.AST) -> bool:
        """Whether the node is of the kind that `find` is. `{$$$}` is a set or a dict."""
        is_braces = isinstance(self._wanted, ast.Set) and isinstance(node, ast.Dict)
        return is_braces or type(node) is type(self._wanted)

    def _classify(self, clause: ast.AST, node: Any) -> None:
        """Notes the node as an anchor, as a result, or as having a clashing entry, if it is one."""
        container = container_of(node)
        entries = entries_of(container)
        direct = next(self._ways(node, entries, []), None)
        for entry in reversed(entries):
            if not (_is_entry(self.code, entry, {}) or self._has_same_key(entry, {})):
                continue
            way = next(self._ways(node, entries, [entry]), None)
            if way is None and isinstance(container, ast.Call | ast.Set | ast.Dict):
                way = direct  # these cannot hold an entry twice
            if way is None:
                continue
            if _is_entry(self.code, entry, way):
                self.results.append(Match([node], way, clause))
                self.added.append([entry])
                return
            if self._has_same_key(entry, way):
                self._clashes.append(_Clash(clause, entry, is_direct=direct is not None))
                return
        if direct is not None:
            self.anchors.append(Match([node], direct, clause))

    def _ways(self, node: Any, entries: list[Any], own: list[Any]) -> Iterator[Captures]:
        """How `find` matches the node as it was before this edit, or before its neighbours too."""
        yield from self._matcher.node(self._wanted, self._without(node, own), {})
        theirs = [entry for entry in entries if self._is_from_a_neighbour(entry)]
        # Some of those may have been there all along. Neighbours add at the end, so the first stay.
        counts_kept = range(len(theirs))
        wanted = entries_of(container_of(self._wanted))
        if not any(map(run_name, wanted)):
            # Only a count that leaves as many entries as `find` has can match.
            fewest = max(len(wanted) + len(theirs) - len(entries), 0)
            counts_kept = counts_kept[fewest : fewest + len(own) + 1]
        for kept in reversed(counts_kept):
            earlier = self._without(node, own + theirs[kept:])
            yield from self._matcher.node(self._wanted, earlier, {})

    def _is_from_a_neighbour(self, entry: ast.AST) -> bool:
        return any(_is_entry(other, entry, {}) for other in self._others.candidates([entry]))

    @cached_property
    def _others(self) -> PatternIndex:
        """The entries that the neighbours add."""
        codes = (edit.code for edit in self.neighbours if edit.action == self.rewrite.action)
        return PatternIndex({other: _words(other) for other in map(self.parse_code, codes)})

    def _without(self, node: Any, entries: Sequence[Any]) -> Any:
        """A copy of the node whose call or literal lacks these entries."""
        if not entries:
            return node
        shorter = copy(node)
        gone = {entry.value if isinstance(entry, nodes.Pair) else entry for entry in entries}
        if field := _AROUND.get(type(node)):
            setattr(shorter, field, self._without(getattr(node, field), entries))
        elif isinstance(node, ast.Call):
            shorter.keywords = [keyword for keyword in node.keywords if keyword not in gone]
        elif isinstance(node, ast.Dict):
            kept = [pair for pair in entries_of(node) if pair.value not in gone]
            shorter.keys = [pair.key for pair in kept]
            shorter.values = [pair.value for pair in kept]
        elif isinstance(node, ast.Subscript):
            kept = [item for item in entries_of(node) if item not in gone]
            shorter.slice = ast.Tuple(kept)
            if len(kept) == 1 and not isinstance(container_of(self._wanted).slice, ast.Tuple):
                shorter.slice = kept[0]
        else:
            shorter.elts = [item for item in node.elts if item not in gone]
        return shorter

    def _has_same_key(self, entry: ast.AST, known: Captures) -> bool:
        """Whether the entry has the new one's keyword or key."""
        new = _only_entry(self.code)
        if isinstance(new, ast.keyword) and isinstance(entry, ast.keyword):
            return bool(Matcher(self.code).node(new.arg, entry.arg, known))
        if isinstance(new, nodes.Pair) and isinstance(entry, nodes.Pair) and entry.key:
            return bool(Matcher(self.code).node(new.key, entry.key, known))
        return False

    def _refusal_of(self, clash: _Clash) -> RefusalError:
        entry = clash.entry
        name = str(entry.arg) if isinstance(entry, ast.keyword) else ast.unparse(entry.key)
        value = quote(ast.unparse(entry.value))
        message = f"{quote(name)} is already there, with the value {value}"
        remedy = "use `replace` to change the value, or retire the patch if that value is right"
        return self.source.refusal(clash.clause, message, remedy, entry.value)

    # The edit

    def edit(self, draft: Draft) -> None:
        """Adds the entry in the layout of the others."""
        assert self.code.expression
        for anchor in self.anchors:
            container = container_of(anchor.nodes[0])
            if isinstance(container, ast.Dict) != isinstance(_only_entry(self.code), nodes.Pair):
                kind = type(container).__name__.lower()
                message = f"{quote(self.code.text)} does not fit a {kind}"
                remedy = "give a dict `key: value`, and the others one item"
                raise self.source.refusal(anchor.clause, message, remedy, container)
            line = container.lineno
            entry = draft.code(self.code, line, anchor).only_entry(self.code.expression)
            add = _add
            if isinstance(container, ast.Subscript) and isinstance(container.slice, ast.Tuple):
                add = _add_to_subscript
            draft.change(anchor.clause, container, partial(add, entry, draft.unit))

    def expect(self, expectation: Expectation) -> None:
        """The entry comes last, but before the `**kwargs` that end a call."""
        for anchor in self.anchors:
            new = view(filled(self.code.expression, anchor.captures)).fields["elts"]
            expectation.change(anchor.clause, container_of(anchor.nodes[0]), partial(_longer, new))


ACTION = AddItem


def container_of(node: Any) -> Any:
    """The call or literal itself, or that within `NAMES = [...]`, `await f()` and the like."""
    while field := _AROUND.get(type(node)):
        node = getattr(node, field)
    return node


def entries_of(container: Any) -> list[Any]:
    """The arguments or items."""
    if isinstance(container, ast.Subscript):
        if not isinstance(container.slice, ast.Tuple):
            return [container.slice]
        container = container.slice
    return list(nodes.fields(container)["elts"])


@lru_cache(maxsize=8192)
def _only_entry(code: Pattern) -> Any:
    return entries_of(code.expression)[0]


@lru_cache(maxsize=8192)
def _words(code: Pattern) -> frozenset[object]:
    return plain_words(_only_entry(code))


def _is_entry(code: Pattern, entry: ast.AST, known: Captures) -> bool:
    """Whether the entry is the one that this code adds."""
    return bool(Matcher(code).node(_only_entry(code), entry, known))


def _longer(new: list[Any], container: Node) -> Node:
    """The container that is expected once it has the new entry."""
    if container.kind is ast.Subscript:
        index = view(container.fields["slice"])
        old = index.fields["elts"] if index.kind is ast.Tuple else [index]
        return container.changed(slice=Node(ast.Tuple, {"elts": [*old, *new]}))
    head = list(container.fields["elts"])
    tail: list[Any] = []
    while head and view(head[-1]).kind is ast.keyword and view(head[-1]).fields["arg"] is None:
        tail.insert(0, head.pop())
    return container.changed(elts=[*head, *new, *tail])


def _add_to_subscript(entry: Any, unit: str, container: Any, within: Region) -> Any:
    """libcst's subscript with one more entry. In `t[(a, b)]`, it goes within the parentheses."""
    import libcst as cst

    from vllm_patchkit.edits.rewrite.cst import brackets, trees

    index = brackets.index_of(container)
    if isinstance(index, cst.Tuple) and index.lpar:
        return trees.swapped(container, index, _add(entry, unit, index, within))
    return _add(entry, unit, container, within)


def _add(entry: Any, unit: str, container: Any, within: Region) -> Any:
    """libcst's call or literal with one more entry."""
    import libcst as cst

    from vllm_patchkit.edits.rewrite.cst import brackets, trees

    if isinstance(container, cst.StarredElement):  # the tuple in `t[*a]`
        container = cst.Tuple([container], lpar=[], rpar=[])
    layout = brackets.read(container)
    entries = layout.entries
    entry = trees.movable(entry, "", within.indent)
    if isinstance(container, cst.Tuple) and not container.lpar:
        if isinstance(entry, cst.Element) and not entry.value.lpar:
            entry = entry.with_changes(value=trees.guarded(entry.value))
        layout.append_in_line(entry)
    else:
        index = len(entries)
        while index and getattr(entries[index - 1].node, "star", "") == "**":
            index -= 1
        brackets.insert(layout, index, entry, within.indents, unit)

    first = entries[0].node
    if isinstance(getattr(first, "value", None), cst.GeneratorExp) and not first.value.lpar:
        # It has borrowed the parentheses of its call.
        entries[0] = entries[0].holding(first.with_changes(value=trees.guarded(first.value)))
    is_tuple = isinstance(container, cst.Tuple | cst.Subscript)
    if is_tuple and len(entries) == 2 and not layout.starts_line(0):
        entries[1] = replace(entries[1], comma=None)  # only `(a,)` needed it
    return brackets.write(container, layout)

"""Changes to libcst's trees that any edit needs: new children, parentheses and indentation."""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import libcst as cst

from vllm_patchkit.edits.python import nodes

NO_SPACE = cst.SimpleWhitespace("")
SPACE = cst.SimpleWhitespace(" ")

_SEQUENCES = (list, tuple)
# The nodes that hold a keyword of their parent's, and the whitespace around it.
_KEYWORD_HOLDERS = (cst.Not, cst.BaseBooleanOp, cst.BaseCompOp, cst.CompFor, cst.AsName, cst.From)


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


@cache
def _is_node(kind: Any) -> bool:
    """`isinstance` is slow for libcst's nodes, whose base is abstract."""
    return issubclass(kind, cst.CSTNode)


def children(node: Any) -> Iterator[Any]:
    """A node's children, in no particular order. It is much quicker than `node.children`."""
    for name in _field_names(node.__class__):
        value = getattr(node, name)
        if type(value) in _SEQUENCES:
            yield from value
        elif _is_node(value.__class__):
            yield value


def walk(root: Any) -> list[Any]:
    """The root and all nodes within it."""
    found = [root]
    for node in found:
        found += children(node)
    return found


def rebuild(node: Any, change: Callable[[Any, Any], Any]) -> Any:
    """The tree in which each node, from the leaves up, is `change(original, updated)`.

    Unlike a `CSTTransformer`, this keeps a node that does not change as the very same object.
    """
    changes: dict[str, Any] = {}
    for name in _field_names(node.__class__):
        old = getattr(node, name)
        if old and type(old) in _SEQUENCES:
            items = [rebuild(item, change) for item in old]
            if items != list(old):
                changes[name] = items
        elif _is_node(old.__class__):
            new = rebuild(old, change)
            if new is not old:
                changes[name] = new
    if not changes:
        return change(node, node)
    return change(node, _with_children(node, changes))


def swapped(root: Any, old: Any, new: Any) -> Any:
    """The tree with the node `new` in place of the node `old`."""
    return rebuild(root, lambda original, updated: new if original is old else updated)


def _with_children(node: Any, changes: dict[str, Any]) -> Any:
    """The changed node, with a space where a new child would touch a keyword: `not[a]`."""
    try:
        return node.with_changes(**changes)
    except cst.CSTValidationError as error:
        first_error = error
    fields = _fields(node) | changes
    with_one = list(_with_a_space(fields))
    with_two = (again for spaced in with_one for again in _with_a_space(spaced))
    for spaced in chain(with_one, with_two):
        with suppress(cst.CSTValidationError):
            return node.with_changes(**spaced)
    raise first_error


def _fields(node: Any) -> dict[str, Any]:
    return {name: getattr(node, name) for name in _field_names(node.__class__)}


def _with_a_space(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A node's fields with a space in one empty gap, for each gap beside one of its keywords."""
    for name, value in fields.items():
        if isinstance(value, cst.SimpleWhitespace) and value.empty:
            yield fields | {name: SPACE}
        elif isinstance(value, _KEYWORD_HOLDERS):
            for inner in _with_a_space(_fields(value)):
                yield fields | {name: value.with_changes(**inner)}
        elif name in ("comparisons", "ifs"):
            for index, item in enumerate(value):
                for inner in _with_a_space(_fields(item)):
                    items = [*value[:index], item.with_changes(**inner), *value[index + 1 :]]
                    yield fields | {name: items}


# Parentheses


class _SpareParenthesis(cst.LeftParen):
    """Opens a pair that is printed only if the code would mean something else without it."""


def _outer_pairs(node: Any) -> int:
    """How many pairs of parentheses stand around a node. A tuple's innermost is a part of it."""
    if isinstance(node, cst.Tuple | cst.GeneratorExp):
        return max(len(node.lpar) - 1, 0)
    return len(node.lpar)


def bare(node: Any) -> Any:
    """An expression without the parentheses around it."""
    if not isinstance(node, cst.BaseExpression) or not (pairs := _outer_pairs(node)):
        return node
    return node.with_changes(lpar=node.lpar[pairs:], rpar=node.rpar[:-pairs])


def in_place_of(old: Any, new: Any) -> Any:
    """`new`, within the parentheses that stand around `old`."""
    if not isinstance(new, cst.BaseExpression) or not (pairs := _outer_pairs(old)):
        return new
    return new.with_changes(
        lpar=[*old.lpar[:pairs], *new.lpar], rpar=[*new.rpar, *old.rpar[-pairs:]]
    )


def guarded(node: Any) -> Any:
    """An expression or a pattern in spare parentheses, which are printed only where needed."""
    if isinstance(node, cst.Name | cst.StarredElement | cst.Slice):
        return node
    pairs = 1
    if isinstance(node, cst.Tuple):
        if any(isinstance(element.value, cst.Slice) for element in node.elements):
            return node
        if not node.lpar:
            pairs = 2  # `with (a, b):` has two items, and `with ((a, b)):` has one
    elif isinstance(node, cst.GeneratorExp):
        spaces = [each.whitespace_after for each in node.lpar]
        spaces += [each.whitespace_before for each in node.rpar]
        if all(space.empty for space in spaces):
            node = node.with_changes(lpar=[], rpar=[])  # it may borrow those of a call
    for _ in range(pairs):
        node = node.with_changes(
            lpar=[_SpareParenthesis(), *node.lpar], rpar=[*node.rpar, cst.RightParen()]
        )
    return node


def code_with_needed_parentheses(module: cst.Module) -> str:
    """The module's code, with just those pairs from `guarded` that its meaning depends on."""
    spare = [node for node in walk(module) if type(node) is _SpareParenthesis]
    code = module.code
    if not spare:
        return code
    meaning = _meaning(code)
    plain = _without_pairs(module, spare).code
    if meaning is None or nodes.same(_meaning(plain), meaning):
        return plain
    for parenthesis in spare:
        fewer = _without_pairs(module, [parenthesis])
        if nodes.same(_meaning(fewer.code), meaning):
            module = fewer
    return module.code


def _meaning(code: str) -> ast.Module | None:
    """The code's tree, without the text of f-strings: that of `f"{(x)=}"` has the parentheses."""
    tree = nodes.try_parse(code)
    for node in nodes.descendants([tree]):
        if nodes.is_f_or_t_string(node):
            for part in ast.iter_child_nodes(node):
                if isinstance(part, ast.Constant):
                    part.value = ""
    return tree


def _without_pairs(module: cst.Module, opening: list[Any]) -> cst.Module:
    """The module without the pairs of parentheses that these open."""
    unwanted = set(opening)

    def change(_: Any, node: Any) -> Any:
        left = getattr(node, "lpar", None)
        if not isinstance(left, list | tuple) or unwanted.isdisjoint(left):
            return node
        kept = [index for index, each in enumerate(left) if each not in unwanted]
        right = [node.rpar[-1 - index] for index in reversed(kept)]
        return node.with_changes(lpar=[left[index] for index in kept], rpar=right)

    changed: cst.Module = rebuild(module, change)
    return changed


# Indentation


class Indents(cst.CSTVisitor):
    """For each node, the indent of the line on which it starts, relative to its statement."""

    def __init__(self, root: cst.CSTNode) -> None:
        super().__init__()
        self._root = root
        self._current = ""
        self._at_start: dict[cst.CSTNode, str] = {}
        self._at_end: dict[cst.CSTNode, str] = {}

    def of(self, node: Any) -> str:
        """The indent at the node's first character."""
        if not self._at_start:
            self._root.visit(self)
        return self._at_start.get(node, "")

    def within(self, node: Any) -> str:
        """The indent at the node's first character past the parentheses around it."""
        indent = self.of(node)
        if isinstance(node, cst.BaseExpression) and (pairs := _outer_pairs(node)):
            return self._at_end.get(node.lpar[pairs - 1], indent)
        return indent

    def on_visit(self, node: cst.CSTNode) -> bool:
        """Notes the indent as libcst's visit, which is in source order, enters a node."""
        self._at_start[node] = self._current
        return True

    def on_leave(self, original_node: cst.CSTNode) -> None:
        """Notes the indent after a line end, and after an opening parenthesis."""
        if isinstance(original_node, cst.ParenthesizedWhitespace):
            self._current = original_node.last_line.value if original_node.indent else ""
        elif isinstance(original_node, cst.Newline):
            self._current = ""
        elif isinstance(original_node, cst.LeftParen):
            self._at_end[original_node] = self._current


def reindented(root: Any, change: Callable[[str], str]) -> Any:
    """The tree with `change` made to the indent of each line within brackets. Strings stay."""

    def visit(_: Any, node: Any) -> Any:
        if not isinstance(node, cst.ParenthesizedWhitespace):
            return node
        lines = [_comment_reindented(line, change) for line in node.empty_lines]
        last_line = node.last_line
        if node.indent:
            last_line = cst.SimpleWhitespace(change(last_line.value))
        return node.with_changes(empty_lines=lines, last_line=last_line)

    return rebuild(root, visit)


def _comment_reindented(line: cst.EmptyLine, change: Callable[[str], str]) -> cst.EmptyLine:
    if not line.comment or not line.indent:
        return line
    return line.with_changes(whitespace=cst.SimpleWhitespace(change(line.whitespace.value)))


def shifted(root: Any, old: str, new: str) -> Any:
    """The code, moved from a line with the indent `old` to one with the indent `new`."""
    if old == new:
        return root

    def change(indent: str) -> str:
        if indent.startswith(old):
            return new + indent.removeprefix(old)
        return indent

    return reindented(root, change)


def with_line_ends(root: Any, newline: str) -> Any:
    """The code with its default line ends made explicit, so that it keeps them in any module.

    Each line is a new object, so `swapped` can tell two copies of it apart.
    """

    def change(_: Any, node: Any) -> Any:
        if type(node) is cst.Newline:
            return cst.Newline(node.value or newline)
        return node

    return rebuild(root, change)


def movable(root: Any, old: str, new: str) -> Any:
    """The code, ready to move from a block with the indent `old` to one with the indent `new`.

    libcst indents lines as it prints them, with two faults that this makes up for: it indents
    empty lines, and does not indent a line that follows a backslash.
    """

    def change(_: Any, node: Any) -> Any:
        if type(node) is cst.EmptyLine and not node.comment and node.whitespace.empty:
            return node.with_changes(indent=False)
        if type(node) is cst.SimpleWhitespace and "\\" in node.value:
            return cst.SimpleWhitespace(re.sub(rf"(?<=[\r\n])(?!\n){old}", new, node.value))
        return node

    return rebuild(root, change)

"""Turns a patch's code into libcst's nodes for the file, with the captures filled in.

A *hole* is the identifier that stands for a capture in that code. A *run* is a capture of any
number of entries or statements, `$$$`. The code is rebuilt from its leaves upwards: a hole for one
value fills itself, and the hole of a run is filled by the list or the block that holds it.
"""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import lru_cache
from typing import Any

import libcst as cst

from vllm_patchkit.edits.python.refusal import RefusalError, would_not_compile
from vllm_patchkit.edits.rewrite.cst import (
    brackets,
    converting,
    pairing,
    pasting,
    statements,
    trees,
)
from vllm_patchkit.edits.rewrite.cst.brackets import Entry, Layout
from vllm_patchkit.edits.rewrite.cst.reading import CaptureReader
from vllm_patchkit.edits.rewrite.cst.trees import NO_SPACE
from vllm_patchkit.edits.rewrite.matching import Capture, Captures
from vllm_patchkit.edits.rewrite.pattern import DICT_RUN, TUPLE_RUN, Pattern, run_name, single_name


class Template:
    """A pattern as libcst's nodes, with the file's line end and unit of indentation."""

    def __init__(self, pattern: Pattern, newline: str, unit: str | None) -> None:
        try:
            module = pairing.parse(f"pass\n{pattern.spelt}\npass".replace("\n", newline))
        except pairing.UNREADABLE:
            raise RefusalError("libcst cannot read the new code", "use a diff") from None
        self.module = trees.with_line_ends(_in_unit(module, unit), newline)
        self.cst_nodes = pairing.pair(pattern.statements, statements.flattened(self.module)[1:])
        self.indents = trees.Indents(self.module)
        self.parents = {
            child: node for node in trees.walk(self.module) for child in trees.children(node)
        }


template_of = lru_cache(maxsize=64)(Template)


def _in_unit(module: cst.Module, unit: str | None) -> Any:
    """The module with `unit` for each level of indentation, if it has an indented block."""
    blocks = [node for node in trees.walk(module) if isinstance(node, cst.IndentedBlock)]
    if not blocks or not unit or module.default_indent == unit:
        return module

    def converted(indent: str) -> str:
        return indent.replace(module.default_indent, unit)

    def change(_: Any, node: Any) -> Any:
        if isinstance(node, cst.IndentedBlock | cst.Match):
            return node.with_changes(indent=converted(node.indent or ""))
        return node

    return trees.reindented(trees.rebuild(module, change), converted)


class Filler:
    """Fills a template with the captures of one match."""

    def __init__(
        self, template: Template, captures: Captures, reader: CaptureReader, unit: str
    ) -> None:
        self._template = template
        self._captures = captures
        self._reader = reader
        self._unit = unit

    def lines(self) -> list[statements.Line]:
        """All of the code, with the comments around it."""
        _, *lines, last = trees.rebuild(self._template.module, self._filled).body
        lines += last.leading_lines
        while lines and _is_blank(lines[-1]):
            lines.pop()
        return list(lines)

    def part(self, node: ast.AST) -> Any:
        """One expression of the code, without its parentheses, as if it started a line."""
        cst_node = self._template.cst_nodes[node]
        indent = self._template.indents.within(cst_node)
        if name := single_name(node):
            return self._value(name, cst_node, "")
        return trees.shifted(trees.bare(trees.rebuild(cst_node, self._filled)), indent, "")

    def only_entry(self, container: ast.AST) -> Any:
        """The one entry of a call, a literal or a function in the code."""
        (entry,) = brackets.listed(trees.rebuild(self._template.cst_nodes[container], self._filled))
        return entry

    def _filled(self, original: Any, node: Any) -> Any:
        """`node` with its holes filled. It is the template's `original`, with filled children."""
        if isinstance(node, cst.Name):
            return self._name(original)
        if isinstance(node, cst.MatchAs) and not isinstance(node.name, cst.Name | None):
            return self._as_pattern(node)
        if isinstance(node, cst.Module | cst.BaseSuite):
            return self._block(node)
        if isinstance(node, cst.BooleanOperation):
            return self._operation(original, node)
        if isinstance(node, cst.Return | cst.Yield) and self._is_empty_run(original.value):
            space = f"whitespace_after_{type(node).__name__.lower()}"
            return node.with_changes(value=None, **{space: NO_SPACE})
        if isinstance(node, cst.Call) and _is_called_with_a_pasted_generator(original, node):
            return brackets.with_only_argument(node, trees.bare(node.args[0].value))
        if brackets.is_list(node):
            return self._entries(original, node)
        return node

    def _name(self, node: cst.Name) -> Any:
        """The name itself, or the one node that fills it."""
        name = _hole(node)
        if name is None or self._is_left_to_its_holder(node):
            return node
        value = self._value(name, node, self._template.indents.within(node))
        if isinstance(self._template.parents[node], cst.MatchAs):
            return value
        return trees.in_place_of(node, self._fitted(value, node))

    def _capture_in(self, hole: Any) -> Capture:
        return self._captures[_hole(hole) or ""]

    def _is_empty_run(self, node: Any) -> bool:
        """Whether the node is the hole of a run that has captured nothing."""
        name = _hole(node)
        return name is not None and not self._captures[name].items

    def _is_left_to_its_holder(self, hole: cst.Name) -> bool:
        """Whether the block or the list that holds the hole fills it, with any number of nodes."""
        parent = self._template.parents[hole]
        capture = self._capture_in(hole)
        if isinstance(parent, cst.Expr):
            return all(isinstance(item, ast.stmt) for item in capture.items)
        if isinstance(parent, cst.BooleanOperation):
            return self._is_spliced(hole)
        while parent is not None:
            if brackets.is_list(parent) and not self._is_in_subscript(parent):
                return any(self._entry_hole(item) is hole for item in brackets.listed(parent))
            parent = self._template.parents.get(parent)
        return False

    def _is_in_subscript(self, node: Any) -> bool:
        """Whether the node is a tuple whose items count as the entries of what holds it."""
        holder = self._template.parents.get(node)
        is_bare = isinstance(node, cst.Tuple) and not node.lpar
        return is_bare and isinstance(holder, cst.Index | cst.Del)

    # One node

    def _value(self, name: str, hole: Any, indent: str) -> Any:
        """A capture where one expression or name stands. Entries become a tuple there."""
        capture = self._captures[name]
        items = capture.items
        is_starred = len(items) == 1 and isinstance(items[0], ast.Starred)
        if run_name(hole.value) and (len(items) != 1 or is_starred):
            return self._tuple(capture, hole, indent)
        value = self._reader.node(capture, items[0], indent)
        if isinstance(items[0], ast.Starred):  # `*a` is another node in a call than in a list
            value = converting.as_element(value).with_changes(comma=brackets.ABSENT)
        if isinstance(value, cst.StarredElement | cst.Slice):
            if self._may_stand_in(hole, value):
                return value
        elif isinstance(value, cst.MatchPattern | cst.BaseExpression):
            return value
        if not isinstance(value, cst.Arg | cst.StarredElement | cst.Slice | cst.BaseStatement):
            element = converting.as_element(value)  # a parameter or an imported name, say
            if isinstance(element, cst.Element):
                return element.value
        message = f"a capture holds {converting.shown(value)}, which is not a value"
        raise self._reader.refusal(items[0], message, "write that argument out in `find`")

    def _tuple(self, capture: Capture, hole: Any, indent: str) -> Any:
        """A run as a tuple without parentheses."""
        if not capture.is_from_commas:
            raise would_not_compile(
                "a run of statements, operands or decorators stands for one value"
            )
        container = cst.Tuple([cst.Element(hole)], lpar=[], rpar=[])
        layout = Layout()
        self._paste(layout, Entry(hole), capture, container, indent, is_last=True)
        return brackets.write(container, layout)

    def _may_stand_in(self, hole: Any, value: cst.StarredElement | cst.Slice) -> bool:
        """Whether `*a` or `a:b` may stand in a hole that is no entry of a list."""
        parent = self._template.parents[hole]
        if isinstance(value, cst.StarredElement):
            return isinstance(parent, cst.Annotation)
        if isinstance(parent, cst.Expr):  # only if it is all of the code
            return statements.flattened(self._template.module)[1:-1] == [parent]
        return isinstance(parent, cst.Index)

    def _fitted(self, value: Any, hole: cst.Name) -> Any:
        """The value in a form that keeps its meaning in this hole."""
        parent = self._template.parents[hole]
        if isinstance(value, cst.MatchValue | cst.MatchSingleton):
            value = value.value
        elif isinstance(value, cst.MatchAs) and value.name and not value.pattern:
            value = value.name
        if isinstance(value, cst.MatchPattern):
            raise would_not_compile(f"the pattern {converting.shown(value)} is not a value")
        if isinstance(parent, cst.ImportFrom | cst.ImportAlias | cst.MatchClass):
            return value
        if isinstance(parent, cst.Attribute) and parent.attr is hole:
            return value
        return trees.guarded(value)

    def _as_pattern(self, node: Any) -> Any:
        """The pattern for a hole in a `case`, which parsed as a name to bind but holds more."""
        value = node.name
        if node.pattern is not None:
            raise would_not_compile(f"{converting.shown(value)} is not a name")
        if isinstance(value, cst.MatchOr | cst.MatchAs):
            return trees.guarded(value)
        if isinstance(value, cst.MatchList) and value.lbracket is None:
            return value.with_changes(
                lbracket=cst.LeftSquareBracket(), rbracket=cst.RightSquareBracket()
            )
        return value

    # Statements

    def _block(self, block: Any) -> Any:
        """The block with the captured statements in their holes."""
        for index, statement in reversed(list(enumerate(statements.flattened(block)))):
            if isinstance(statement, cst.Expr) and (name := _hole(statement.value)):
                capture = self._captures[name]
                lines = []
                if capture.items:
                    is_run = bool(_run_hole(statement.value))
                    lines = self._reader.lines(capture, with_comments=is_run)
                block = statements.replaced(block, index, index + 1, lines, self._unit)
        return block

    # Operands

    def _is_spliced(self, hole: Any) -> bool:
        """Whether the hole is a run with an operand for each item."""
        name = _run_hole(hole)
        return name is not None and len(self._captures[name].items) != 1

    def _values(self, hole: Any) -> list[Any]:
        """Each item of a run as an expression."""
        capture = self._capture_in(hole)
        indent = self._template.indents.of(hole)
        values = []
        for item in capture.items:
            element = converting.as_element(self._reader.node(capture, item, indent))
            if not isinstance(element, cst.Element) or isinstance(element.value, cst.Slice):
                raise would_not_compile(f"a capture holds {converting.shown(element)}, not a value")
            values.append(self._fitted(element.value, hole))
        return values

    def _operation(self, original: Any, node: Any) -> Any:
        """An `and` or an `or`, with an operand for each item of a run."""
        operands = []
        for operand in (node.left, node.right):
            if self._is_spliced(operand):
                operands += self._values(operand)
            else:
                operands.append(operand)
        if not operands:
            raise would_not_compile("the runs leave `and` or `or` without an operand")
        if operands == [node.left, node.right]:
            return node
        whole = operands[0]
        for operand in operands[1:]:
            whole = cst.BooleanOperation(whole, node.operator, operand)
        return trees.in_place_of(original, whole)

    # Lists with commas

    def _entry_hole(self, item: Any) -> Any:
        """The hole that is all of an entry, if it holds a run or more than an expression."""
        hole = _name_in(item)
        name = _hole(hole)
        if name is None:
            return None
        if _run_hole(hole):
            return hole
        is_plain = isinstance(item, cst.Element | cst.Arg) and item.value is hole
        (captured,) = self._captures[name].items
        if is_plain and isinstance(captured, ast.keyword | ast.Starred | ast.Slice):
            return hole
        return None

    def _entries(self, original: Any, node: Any) -> Any:
        """A call, a literal or the like, with the runs among its entries pasted."""
        holes = [self._entry_hole(item) for item in brackets.listed(original)]
        if not any(holes) or self._is_in_subscript(original):
            return node
        template = brackets.read(node)
        is_one_value = (  # `t[$$$]`, which makes a tuple only of several entries
            isinstance(node, cst.Subscript) and len(holes) == 1 and not template.entries[0].comma
        )
        if is_one_value:
            capture = self._capture_in(holes[0])
            if len(capture.items) == 1 and not capture.is_from_commas:
                return self._with_only_index(node, holes[0])

        layout = Layout(template.lead)
        for hole, entry in zip(holes, template.entries, strict=True):
            if hole is None:
                layout.entries.append(entry)
                continue
            if hole.value.startswith(TUPLE_RUN):  # its comma is not the patch's own
                entry = replace(entry, comma=None)
            capture = self._capture_in(hole)
            if _run_hole(hole):
                capture = capture.spread()
            indent = self._template.indents.of(hole)
            self._paste(layout, entry, capture, node, indent, is_last=hole is holes[-1])
        return self._with_layout(node, layout, holes, is_one_value)

    def _with_only_index(self, subscript: Any, hole: Any) -> Any:
        """`t[$X]` with the one captured item as all of its index."""
        capture = self._capture_in(hole)
        item = self._reader.node(capture, capture.items[0], self._template.indents.of(hole))
        index = converting.converted(item, subscript)
        if isinstance(index, cst.Element):
            index = self._fitted(index.value, hole)
        return trees.swapped(subscript, hole, index)

    def _with_layout(self, node: Any, layout: Layout, holes: list[Any], is_one_value: bool) -> Any:
        """The node with the pasted layout. However few its entries are, it keeps its kind."""
        entries = layout.entries
        if isinstance(node, cst.Subscript):
            if len(entries) == 1:
                entries[0] = replace(entries[0], comma=None if is_one_value else cst.Comma())
            pasting.continue_one_to_a_line(layout)
        if isinstance(node, cst.Set) and not entries:
            owners = [self._capture_in(hole).owner for hole in holes]
            if not all(isinstance(owner, ast.Dict) for owner in owners):
                raise would_not_compile("the runs leave a set empty, and `{}` is a dict")
            node = cst.Dict([], node.lbrace, node.rbrace, node.lpar, node.rpar)
        filled = brackets.write(node, layout)
        if isinstance(filled, cst.Tuple) and not filled.lpar:
            return trees.guarded(filled)
        return filled

    def _paste(
        self,
        layout: Layout,
        hole: Entry,
        capture: Capture,
        container: Any,
        indent: str,
        *,
        is_last: bool,
    ) -> None:
        """Adds the captured entries to the layout, in place of the entry `hole`."""
        if not capture.items:
            pasting.drop(layout, hole, is_last=is_last)
            return
        run = None
        if _run_hole(_name_in(hole.node)) or isinstance(hole.node, cst.Name):
            run = self._reader.run(capture)
        if run and not isinstance(capture.owner, ast.Import | ast.ImportFrom):
            pasting.paste_run(layout, hole, run, indent, container, is_last=is_last)
        elif run and layout.starts_line(len(layout.entries)):
            # Imported names keep their lines only where the template gives them one.
            pasting.paste_imported_names(layout, hole, run, indent, container)
        else:
            captured = (self._reader.node(capture, item, indent) for item in capture.items)
            items = [converting.as_entry_of(container, node) for node in captured]
            layout.entries += [*brackets.on_one_line(items)[:-1], hole.holding(items[-1])]


def _hole(node: Any) -> str | None:
    """The capture's name, if the node is a hole."""
    if not isinstance(node, cst.Name):
        return None
    return single_name(node.value) or run_name(node.value)


def _run_hole(node: Any) -> str | None:
    """The capture's name, if the node is the hole of a run."""
    return run_name(node.value) if isinstance(node, cst.Name) else None


def _name_in(item: Any) -> Any:
    """The node that would be the hole, if this entry were one."""
    match item:
        case cst.Arg(keyword=None, star="") | cst.Element():
            return item.value
        case cst.Arg(keyword=cst.Name()):
            return item.keyword
        case cst.StarredDictElement(value=cst.Name(name)) if name.startswith(DICT_RUN):
            return item.value
        case cst.Param(star="", annotation=None) | cst.ImportAlias(asname=None):
            return item.name
        case cst.WithItem(asname=None):
            return item.item
    return None


def _is_called_with_a_pasted_generator(template: cst.Call, call: cst.Call) -> bool:
    """Whether `f($X)` now holds a generator that has line ends just within its parentheses."""
    if len(call.args) != 1 or not call.whitespace_before_args.empty:
        return False
    (argument,) = call.args
    if argument.keyword or argument.star or argument.comma is not brackets.ABSENT:
        return False
    is_generator = isinstance(argument.value, cst.GeneratorExp) and len(argument.value.lpar) == 2
    return is_generator and _hole(template.args[0].value) is not None


def _is_blank(line: statements.Line) -> bool:
    return isinstance(line, cst.EmptyLine) and line.comment is None

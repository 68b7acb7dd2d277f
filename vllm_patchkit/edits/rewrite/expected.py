"""The independent check of an edit: the tree that it must give, worked out on `ast`'s nodes.

Nothing here knows of text, layout or libcst, and nothing in `cst/` knows of this. So a mistake on
either side shows as a difference, and the edit is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.source import Source
from vllm_patchkit.edits.rewrite.matching import Capture, Captures, Match
from vllm_patchkit.edits.rewrite.pattern import run_name, single_name


class Node(NamedTuple):
    """A node that is expected: its type, and what `nodes.fields` must give for it.

    Within it, a node of `ast`'s stands for code that is equal to that node.
    """

    kind: type
    fields: dict[str, Any]

    def changed(self, **fields: Any) -> Node:
        """The node with other values in these fields."""
        return Node(self.kind, self.fields | fields)


def view(node: Any) -> Node:
    """A node of `ast`'s as a `Node`. A `Node` stays as it is."""
    return node if isinstance(node, Node) else Node(type(node), nodes.fields(node))


def _kind(value: object) -> type:
    return value.kind if isinstance(value, Node) else type(value)


def _agrees(expected: object, actual: object, is_copy: Callable[[Any, Any], bool]) -> bool:
    """Whether a tree is as expected. Nodes for which `is_copy` holds are not compared."""
    pending: list[tuple[Any, Any]] = [(expected, actual)]
    while pending:
        wanted, found = pending.pop()
        if is_copy(wanted, found):
            continue
        if _kind(wanted) is not type(found):
            return False
        if isinstance(found, ast.AST):
            ours = wanted.fields if isinstance(wanted, Node) else nodes.fields(wanted)
            theirs = nodes.fields(found)
            if nodes.is_f_or_t_string(found):
                ours = ours | {"values": _with_labels(ours["values"], theirs["values"])}
            for name, value in theirs.items():
                pending.append((ours.get(name), value))
        elif isinstance(found, list):
            if len(wanted) != len(found):
                return False
            pending += zip(wanted, found, strict=True)
        elif wanted != found:
            return False
    return True


def _with_labels(wanted: list[Any], found: list[Any]) -> list[Any]:
    """The expected parts of an f-string. `f"{x=}"` holds the text `x=`, which changes with `x`."""
    parts = list(wanted)
    for index, (text, field) in enumerate(pairwise(found)):
        if index >= len(parts) or not isinstance(text, ast.Constant) or not hasattr(field, "value"):
            continue
        old = view(parts[index]).fields.get("value")
        if isinstance(old, str) and _differs_in_its_label(old, str(text.value), field.value):
            parts[index] = text
    return parts


def _differs_in_its_label(old: str, new: str, value: ast.expr) -> bool:
    """Whether the text `new` is `old` with another label, `x=`, whose `x` is this value."""
    if old == new or not old.rstrip().endswith("="):
        return False
    for start in range(len(old)):
        label = nodes.try_parse(f"({new[start:].rstrip().removesuffix('=')}\n)")
        if label and nodes.same(label.body, [ast.Expr(value)]):
            return old[:start] == new[:start]
    return False


class Expectation:
    """The changes that one edit must make to the tree of a source, and no others."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._changes: dict[ast.AST, list[Callable[[Any], Any]]] = {}
        self._before: dict[ast.AST, list[Any]] = {}
        self._after: dict[ast.AST, list[Any]] = {}
        self._touched: set[ast.AST] = set()

    def change(self, clause: ast.AST, node: ast.AST, change: Callable[[Node], Any]) -> None:
        """Expects `change(node)` for a node of a clause's header, or a list for a statement."""
        self._touched.update(self._source.ancestors(clause))
        self._changes.setdefault(node, []).append(change)

    def insert(self, statement: ast.stmt, new: Sequence[Any], *, after: bool) -> None:
        """Expects these statements beside that one."""
        self._touched.update(self._source.ancestors(statement)[1:])
        side = self._after if after else self._before
        side.setdefault(statement, []).extend(new)

    def append(self, owner: ast.AST, new: Sequence[Any]) -> None:
        """Expects these statements at the end of a module or a definition."""
        self.change(owner, owner, lambda old: old.changed(body=[*old.fields["body"], *new]))

    def replace(self, match: Match, code: Any) -> None:
        """Expects an expression or statements of a pattern in place of a match."""

        def captured(item: Any) -> Any:
            # Another match may lie within a capture.
            return self._rebuilt(item) if item in match.nodes else self._built(item)

        first, *others = match.nodes
        self.change(match.clause, first, lambda _: _Filling(match.captures, captured).fill(code))
        for statement in others:
            self.change(statement, statement, lambda _: [])

    def is_met_by(self, after: Source) -> bool:
        """Whether the edited file has the old tree, with just these changes."""
        before = self._source
        old = set(nodes.all_clauses(before.tree))

        def is_copy(wanted: Any, found: Any) -> bool:
            """The same text parses as the same tree."""
            if not isinstance(found, ast.stmt) or type(wanted) is not type(found):
                return False
            is_in_place = wanted in old and wanted.col_offset == found.col_offset
            return is_in_place and before.whole_text(wanted) == after.whole_text(found)

        return _agrees(self._built(before.tree), after.tree, is_copy)

    def _built(self, value: Any) -> Any:
        """The value with the changes within it, and then with its own."""
        if isinstance(value, list):
            return self._built_list(value)
        if not isinstance(value, ast.AST):
            return value
        built = self._rebuilt(value)
        for change in self._changes.get(value, ()):
            built = change(built)
        return built

    def _rebuilt(self, node: Any) -> Any:
        """The node with the changes within it."""
        if isinstance(node, nodes.Clause) and node not in self._touched:
            return node
        fields = {}
        for name, value in nodes.fields(node).items():
            fields[name] = self._built(value)
            if value and fields[name] == [] and not isinstance(node, ast.Module):
                fields[name] = [ast.Pass()]
        return Node(type(node), fields)

    def _built_list(self, items: list[Any]) -> list[Any]:
        built: list[Any] = []
        for item in items:
            built += self._before.get(item, ())
            built += _as_list(self._built(item))
            built += self._after.get(item, ())
        return built


def _as_list(value: Any) -> list[Any]:
    """The statements or the one node that a node has become."""
    return value if isinstance(value, list) else [value]


def filled(code: Any, captures: Captures) -> Any:
    """A pattern's node, or its list of statements, with the captures in place of the holes."""
    return _Filling(captures, lambda item: item).fill(code)


class _Filling:
    """Puts captures into a pattern's tree. `captured` gives what is expected of a captured item."""

    def __init__(self, captures: Captures, captured: Callable[[Any], Any]) -> None:
        self._captures = captures
        self._captured = captured

    def fill(self, code: Any) -> Any:
        """The filled form of a node, a name, or a list of statements."""
        if isinstance(code, list):
            return self._list(code, ast.Module, "body")
        if name := single_name(code) or run_name(code):
            return self._one(code, self._captures[name])
        if isinstance(code, str) and "." in code:
            return ".".join(self.fill(part) for part in code.split("."))
        if not isinstance(code, ast.AST) or isinstance(code, ast.Constant):
            return code
        fields = {}
        for field, value in nodes.fields(code).items():
            if isinstance(value, list):
                fields[field] = self._list(value, type(code), field)
            else:
                fields[field] = self.fill(value)
        return self._as_parsed(code, Node(type(code), fields))

    def _as_parsed(self, code: Any, node: Node) -> Any:
        """The node as Python reads it, where what was pasted makes it something else."""
        fields = node.fields
        if node.kind is ast.Set and all(_kind(item) is nodes.Pair for item in fields["elts"]):
            return Node(ast.Dict, fields)
        if node.kind is ast.BoolOp and len(fields["values"]) == 1:
            return fields["values"][0]
        if node.kind is ast.Subscript and _kind(fields["slice"]) is ast.Starred:
            return node.changed(slice=Node(ast.Tuple, {"elts": [fields["slice"]]}))
        if node.kind in (ast.Return, ast.Yield):
            name = run_name(code.value)
            if name and not self._captures[name].items:
                return node.changed(value=None)
        return node

    def _items(self, capture: Capture) -> list[Any]:
        return [item if isinstance(item, str) else self._captured(item) for item in capture.items]

    def _one(self, hole: Any, capture: Capture) -> Any:
        """What a hole stands for, where one node or name must stand."""
        items = self._items(capture)
        if run_name(hole) and (len(items) != 1 or _kind(items[0]) is ast.Starred):
            value = Node(ast.Tuple, {"elts": [_as_value(item) for item in items]})
        else:
            (value,) = items
        if isinstance(hole, str):
            return _as_name(value)
        if isinstance(hole, ast.MatchAs):
            return _as_pattern(value)
        if not isinstance(hole, ast.Expr):
            return _as_value(value)
        if isinstance(value, list) or issubclass(_kind(value), ast.stmt):
            return value
        return Node(ast.Expr, {"value": _as_value(value)})

    def _list(self, code: list[Any], owner: type, field: str) -> list[Any]:
        """The filled form of a list, which is that field of a node of the type `owner`."""
        built: list[Any] = []
        for item in code:
            name = run_name(item)
            if name and self._is_spliced(item, self._captures[name], owner, field):
                built += self._run(item, self._captures[name], owner, field)
            else:
                built += _as_list(self.fill(item))
        if code and not built and isinstance(code[0], ast.stmt) and owner is not ast.Module:
            return [ast.Pass()]
        return built

    def _is_spliced(self, hole: Any, capture: Capture, owner: type, field: str) -> bool:
        """Whether each item of the run becomes an item of this list, and not of a tuple in it."""
        if isinstance(hole, ast.Expr):
            return all(isinstance(item, ast.stmt) for item in capture.items)
        if owner is ast.Assign:
            return not capture.is_from_commas
        return field != "comparators"

    def _run(self, hole: Any, capture: Capture, owner: type, field: str) -> list[Any]:
        """The items that a run adds to such a list."""
        items = self._items(capture)
        if isinstance(hole, ast.Expr):
            return [statement for item in items for statement in _as_list(item)]
        has_commas = field in ("elts", "names", "items", "patterns") or owner is ast.Delete
        is_one_tuple = len(items) == 1 and _kind(items[0]) is ast.Tuple
        if has_commas and is_one_tuple and not capture.is_from_commas:
            items = view(items[0]).fields["elts"]
        return [_as_entry(item, hole, owner) for item in items]


# These functions give a captured item another role, as when a parameter becomes an argument.
# An item that cannot have the role is left as it is, so it differs from what the edit has made.


def _as_value(item: Any) -> Any:
    """The item as an expression, or as an argument."""
    if isinstance(item, str):
        first, *others = item.split(".")
        value = Node(ast.Name, {"id": first})
        for other in others:
            value = Node(ast.Attribute, {"value": value, "attr": other})
        return value
    match view(item):
        case Node(ast.Expr | ast.MatchValue, {"value": inner}):
            return inner
        case Node(ast.MatchSingleton, {"value": constant}):
            return Node(ast.Constant, {"value": constant})
        case Node(ast.alias, {"name": name, "asname": None}):
            return _as_value(name)
        case Node(ast.MatchAs, {"name": str(name), "pattern": None}):
            return _as_value(name)
        case Node(ast.withitem, {"context_expr": inner, "optional_vars": None}):
            return inner
        case Node(nodes.Pair, {"mark": "**", "key": None, "value": inner}):
            return Node(ast.keyword, {"arg": None, "value": inner})
        case Node(nodes.Pair, {"mark": mark, "key": key, "value": default}) if mark != ":" and key:
            return _parameter_as_argument(mark, view(key).fields["arg"], default)
    return item


def _parameter_as_argument(mark: str, name: str, default: Any) -> Any:
    if default:
        return Node(ast.keyword, {"arg": name, "value": default})
    if mark == "*":
        return Node(ast.Starred, {"value": _as_value(name)})
    if mark == "**":
        return Node(ast.keyword, {"arg": None, "value": _as_value(name)})
    return _as_value(name)


def _as_name(item: Any) -> Any:
    """The item as an identifier, which may be dotted."""
    match view(_as_value(item)):
        case Node(ast.Name, {"id": name}):
            return name
        case Node(ast.Attribute, {"value": owner, "attr": name}):
            return f"{_as_name(owner)}.{name}"
    return item


def _as_pattern(item: Any) -> Any:
    """The item as a pattern of a `case`."""
    if issubclass(_kind(item), ast.pattern):
        return item
    value = _as_value(item)
    match view(value):
        case Node(ast.Name, {"id": name}):
            return Node(ast.MatchAs, {"name": None if name == "_" else name})
        case Node(ast.Constant, {"value": None | True | False as constant}):
            return Node(ast.MatchSingleton, {"value": constant})
    return Node(ast.MatchValue, {"value": value})


def _as_entry(item: Any, hole: Any, owner: type) -> Any:
    """The item as an entry of the list in which `hole` stands."""
    if isinstance(hole, str):
        return _as_name(item)
    if isinstance(hole, ast.MatchAs):
        return _as_pattern(item)
    if _kind(item) is nodes.Pair and (owner in (ast.Set, ast.Dict) or isinstance(hole, nodes.Pair)):
        return item
    if isinstance(hole, ast.alias | ast.withitem) and _kind(item) is type(hole):
        return item
    value = _as_value(item)
    if isinstance(hole, ast.alias):
        return Node(ast.alias, {"name": _as_name(value)})
    if isinstance(hole, ast.withitem):
        return Node(ast.withitem, {"context_expr": value})
    if owner in (ast.Set, ast.Dict):
        if _kind(value) is ast.keyword and view(value).fields["arg"] is None:
            return Node(nodes.Pair, {"mark": "**", "value": view(value).fields["value"]})
    elif isinstance(hole, nodes.Pair):
        return _as_parameter(view(value))
    return value


def _as_parameter(argument: Node) -> Node:
    mark = ""
    default = None
    name = argument
    match argument:
        case Node(ast.keyword, {"arg": None, "value": name}):
            mark = "**"
        case Node(ast.keyword, {"arg": name, "value": default}):
            pass
        case Node(ast.Starred, {"value": name}):
            mark = "*"
    key = Node(ast.arg, {"arg": _as_name(name)})
    return Node(nodes.Pair, {"mark": mark, "key": key, "value": default})

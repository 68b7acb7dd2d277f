"""Candidates that only add: an argument, an item, a parameter, an import or statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_patchkit.edits.rewrite import brackets, lexical, nodes
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.model.patches import Action, Rewrite
from vllm_patchkit.operations.new.deriving import items, quoting
from vllm_patchkit.operations.new.deriving.change import Change, Site
from vllm_patchkit.operations.new.deriving.outline import Detail, Outline

_LITERALS = ast.List | ast.Tuple | ast.Set | ast.Dict


def of_entry(change: Change, old: ast.AST, new: ast.AST) -> Iterator[Rewrite]:
    if type(old) is not type(new) or not isinstance(old, ast.Call | _LITERALS | nodes.Function):
        return
    was, now = items.entries(change.old, old), items.entries(change.new, new)
    known = {item.text for item in was}
    fresh = [item for item in now if item.text not in known]
    if len(fresh) != 1 or len(now) <= len(was):
        return
    code = lexical.shift(fresh[0].text, change.new.indent(fresh[0].start), "").replace("\r\n", "\n")
    if isinstance(old, nodes.Function):
        yield change.rewrite(old.args, Action.ADD_PARAMETER, code)
        return
    action = Action.ADD_ARGUMENT if isinstance(old, ast.Call) else Action.ADD_ITEM
    yield from (change.rewrite(old, action, code, find) for find in _holders(change.old, old, was))


def _holders(source: Source, node: ast.AST, entries: list[items.Item]) -> Iterator[str]:
    """Patterns for a call or a literal: by its name, by what it is assigned to, by an entry."""
    layout, parent = brackets.read(source, node), source.parents[node]
    anything = [Splice(layout.start, layout.end, "$$$")]
    if isinstance(node, ast.Call):
        yield quoting.of_node(source, node, anything)
    if isinstance(parent, ast.Assign | ast.AnnAssign | ast.Return):
        yield quoting.of_node(source, parent, anything)
    if entries:
        yield quoting.of_node(source, node, [Splice(entries[0].end, layout.end, ", $$$")])
        yield quoting.of_node(source, node)


def of_statements(change: Change, site: Site) -> Iterator[Rewrite]:
    if site.old and (code := _inserted_after(change, site)):
        if len(site.added) == 1 and isinstance(site.added[0], ast.Import | ast.ImportFrom):
            yield Rewrite(change.path, Action.ADD_IMPORT, code.strip())
        if not site.tail and isinstance(
            change.old.parents[site.old[0]], nodes.Definition | ast.Module
        ):
            yield change.rewrite(site.old[0], Action.APPEND, code.strip())
    for width in (1, 2):
        for detail in (Detail.LEAST, Detail.NEIGHBOURS, Detail.STATEMENTS):
            yield from sorted(_beside(change, site, width, detail), key=_awkwardness)


def _beside(change: Change, site: Site, width: int, detail: Detail) -> Iterator[Rewrite]:
    sides = (
        (Action.INSERT_AFTER, site.old[: site.head][-width:], _inserted_after(change, site)),
        (Action.INSERT_BEFORE, site.old[site.head :][:width], _inserted_before(change, site)),
    )
    for action, anchor, code in sides:
        if code and anchor:
            yield change.rewrite(anchor[0], action, code, _anchor(change.old, anchor, detail))


def _anchor(source: Source, statements: list[ast.stmt], detail: Detail) -> str:
    return "\n".join(_outlined(source, node, detail) for node in statements)


def _outlined(source: Source, node: ast.stmt, detail: Detail) -> str:
    if isinstance(node, ast.ImportFrom) and detail is Detail.LEAST:
        return f"from {'.' * node.level}{node.module or ''} import $$$"
    return quoting.of_node(source, node, Outline(source, source, detail).node(node, node).old_holes)


def _awkwardness(edit: Rewrite) -> tuple[bool, int]:
    """Prose and long patterns are the likeliest to change."""
    find = edit.find or ""
    return find.startswith(('"', "'")), find.count("\n")


def _inserted_after(change: Change, site: Site) -> str | None:
    if not site.head:
        return None
    return _inserted(change, site, change.old.next_line(change.old.end(site.old[site.head - 1])))


def _inserted_before(change: Change, site: Site) -> str | None:
    if not site.tail:
        return None
    below = site.old[site.head]
    if below is change.old.tree.body[0]:
        return _inserted(change, site, change.old.line_start(change.old.start(below)))
    return _inserted(change, site, change.old.above_statement(below))


def _inserted(change: Change, site: Site, at: int) -> str | None:
    """The new lines, if putting them at that offset is all of the change."""
    if change.growth <= 0 or at > change.prefix or len(change.old.text) - at > change.suffix:
        return None
    indent = change.new.indent(change.new.start(site.added[0]))
    return quoting.of_lines(change.new, at, at + change.growth, indent)

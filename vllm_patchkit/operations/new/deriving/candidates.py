"""Proposes rewrites that may make a change, the most durable first.

A candidate need not be right, or even valid: the search tries each one on the engine.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain

from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.model.patches import Action, Rewrite
from vllm_patchkit.operations.new.deriving.comparison import ChangedBlock, Comparison
from vllm_patchkit.operations.new.deriving.items import Item, entry_items, interior
from vllm_patchkit.operations.new.deriving.outline import (
    Detail,
    Splice,
    captures_of_node,
    captures_of_statements,
    quote_lines,
    quote_node,
    quote_span,
)
from vllm_patchkit.operations.new.deriving.source import Source

# How many unchanged statements above and below a change its `find` may take in.
_CONTEXTS = ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0))
_MOST_ENCLOSING_BLOCKS = 3
_MOST_ENCLOSING_EXPRESSIONS = 3
_SHORTEST_SPECIFIC_STRING = 16
_COLLECTIONS = ast.List | ast.Tuple | ast.Set | ast.Dict


def candidates(comparison: Comparison) -> Iterator[Rewrite]:
    """Each candidate once: those for the change alone, then those with ever more around it."""
    blocks = comparison.changed_blocks()[:_MOST_ENCLOSING_BLOCKS]
    seen: set[Rewrite] = set()
    for edit in chain(_narrow_forms(comparison, blocks[0]), _wider_forms(comparison, blocks)):
        if edit not in seen:
            seen.add(edit)
            yield edit


def _narrow_forms(comparison: Comparison, block: ChangedBlock) -> Iterator[Rewrite]:
    """The forms that suit the kind of change, and then a replacement of its statements."""
    if block.is_one_for_one:
        pairs = comparison.changed_nodes(block.removed[0], block.added[0])
        innermost_old, innermost_new = pairs[0]
        yield from _entry_additions(comparison, innermost_old, innermost_new)
        yield from _expression_replacements(comparison, pairs)
    elif block.added and not block.removed:
        yield from _statement_additions(comparison, block)
    if block.removed and block.added:
        yield from _statement_replacements(comparison, block)


def _wider_forms(comparison: Comparison, blocks: list[ChangedBlock]) -> Iterator[Rewrite]:
    """Replacements that take in neighbouring statements or enclosing headers, by their lines."""
    edits: list[Rewrite] = []
    for block in blocks:
        for above, below in _CONTEXTS:
            wider = block.widened(above, below)
            if wider and wider.removed and wider.added:
                edits += _statement_replacements(comparison, wider)
    # The sort is stable, so of two with as many lines, the one with more captures stays first.
    yield from sorted(edits, key=lambda edit: (edit.find or "").count("\n"))


def _entry_additions(comparison: Comparison, old: ast.AST, new: ast.AST) -> Iterator[Rewrite]:
    """`add_parameter`, `add_argument` or `add_item`, if the node has gained one entry."""
    if type(old) is not type(new) or not isinstance(old, ast.Call | _COLLECTIONS | nodes.Function):
        return
    old_entries = entry_items(comparison.old, old)
    new_entries = entry_items(comparison.new, new)
    known = {entry.text for entry in old_entries}
    added = [entry for entry in new_entries if entry.text not in known]
    if len(added) != 1 or len(new_entries) <= len(old_entries):
        return
    [entry] = added
    code = quote_span(comparison.new, entry.start, entry.end, comparison.new.indent(entry.start))
    if isinstance(old, nodes.Function):
        yield comparison.rewrite(old.args, Action.ADD_PARAMETER, code)
        return
    action = Action.ADD_ARGUMENT if isinstance(old, ast.Call) else Action.ADD_ITEM
    for find in _patterns_for(comparison.old, old, old_entries):
        yield comparison.rewrite(old, action, code, find)


def _patterns_for(source: Source, node: ast.AST, entries: list[Item]) -> Iterator[str]:
    """Patterns for a call or a collection: by name, by statement, by first entry, and in full."""
    inside = interior(source, node)
    parent = source.parents[node]
    any_entries = [Splice(inside.start, inside.end, "$$$")]
    if isinstance(node, ast.Call):
        yield quote_node(source, node, any_entries)
    if isinstance(parent, ast.Assign | ast.AnnAssign | ast.Return):
        yield quote_node(source, parent, any_entries)
    if entries:
        yield quote_node(source, node, [Splice(entries[0].end, inside.end, ", $$$")])
        yield quote_node(source, node)


def _statement_additions(comparison: Comparison, block: ChangedBlock) -> Iterator[Rewrite]:
    """`add_import` and `append` where they may fit, and then insertions beside a neighbour."""
    if code := _code_after_neighbour(comparison, block):
        if len(block.added) == 1 and isinstance(block.added[0], ast.Import | ast.ImportFrom):
            yield Rewrite(comparison.path, Action.ADD_IMPORT, code.strip())
        owner = comparison.old.parents[block.old[0]]
        if not block.tail and isinstance(owner, nodes.Definition | ast.Module):
            yield comparison.rewrite(block.old[0], Action.APPEND, code.strip())
    for width in (1, 2):
        for detail in (Detail.LEAST, Detail.NEIGHBOURS, Detail.STATEMENTS):
            yield from sorted(_insertions(comparison, block, width, detail), key=_fragility)


def _insertions(
    comparison: Comparison, block: ChangedBlock, width: int, detail: Detail
) -> Iterator[Rewrite]:
    """`insert_after` and `insert_before`, each anchored on up to `width` statements."""
    above = block.old[: block.head]
    below = block.old[block.head :]
    sides = (
        (Action.INSERT_AFTER, above[-width:], _code_after_neighbour(comparison, block)),
        (Action.INSERT_BEFORE, below[:width], _code_before_neighbour(comparison, block)),
    )
    for action, anchors, code in sides:
        if code and anchors:
            find = "\n".join(_anchor_pattern(comparison.old, node, detail) for node in anchors)
            yield comparison.rewrite(anchors[0], action, code, find)


def _anchor_pattern(source: Source, statement: ast.stmt, detail: Detail) -> str:
    """A pattern for an unchanged statement, such as `data = $VALUE`."""
    if isinstance(statement, ast.ImportFrom) and detail is Detail.LEAST:
        dots = "." * statement.level
        return f"from {dots}{statement.module or ''} import $$$"
    captures = captures_of_node(source, source, statement, statement, detail)
    return quote_node(source, statement, captures.old)


def _fragility(edit: Rewrite) -> tuple[bool, int]:
    """A sort key that puts docstrings and long patterns last, as the likeliest to change."""
    find = edit.find or ""
    return find.startswith(('"', "'")), find.count("\n")


def _code_after_neighbour(comparison: Comparison, block: ChangedBlock) -> str | None:
    """The new lines, if they can go directly after the last untouched statement above."""
    if not block.head:
        return None
    old = comparison.old
    neighbour = block.old[block.head - 1]
    return _code_inserted_at(comparison, block, old.next_line(old.end(neighbour)))


def _code_before_neighbour(comparison: Comparison, block: ChangedBlock) -> str | None:
    """The new lines, if they can go directly before the next statement and its comments."""
    if not block.tail:
        return None
    old = comparison.old
    neighbour = block.old[block.head]
    if neighbour is old.tree.body[0]:  # The comments above it are the file's header.
        return _code_inserted_at(comparison, block, old.line_start(old.start(neighbour)))
    return _code_inserted_at(comparison, block, old.above_comments(old.start(neighbour)))


def _code_inserted_at(comparison: Comparison, block: ChangedBlock, offset: int) -> str | None:
    """The new lines, if putting them at that offset of the old file is all of the change."""
    suffix_start = len(comparison.old.text) - comparison.suffix
    if comparison.growth <= 0 or not suffix_start <= offset <= comparison.prefix:
        return None
    new = comparison.new
    indent = new.indent(new.start(block.added[0]))
    return quote_lines(new, offset, offset + comparison.growth, indent)


def _expression_replacements(
    comparison: Comparison, pairs: list[tuple[ast.AST, ast.AST]]
) -> Iterator[Rewrite]:
    """`replace` of the innermost expressions among `pairs` of an old and a new node."""
    specific = [(old, new) for old, new in pairs if _is_specific(old) and isinstance(new, ast.expr)]
    for old, new in specific[:_MOST_ENCLOSING_EXPRESSIONS]:
        for detail in (Detail.LEAST, Detail.NEIGHBOURS, Detail.ALL):
            captures = captures_of_node(comparison.old, comparison.new, old, new, detail)
            find = quote_node(comparison.old, old, captures.old)
            code = quote_node(comparison.new, new, captures.new)
            yield comparison.rewrite(old, Action.REPLACE, code, find)


def _is_specific(node: ast.AST) -> bool:
    """Whether an expression says enough to be a `find`.

    A bare name, number or collection may be unique today, and mean something else tomorrow.
    """
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and len(node.value) >= _SHORTEST_SPECIFIC_STRING
    if isinstance(node, ast.UnaryOp):
        return _is_specific(node.operand)
    vague = ast.Name | ast.Attribute | ast.Slice | _COLLECTIONS
    return isinstance(node, ast.expr) and not isinstance(node, vague)


def _statement_replacements(comparison: Comparison, block: ChangedBlock) -> Iterator[Rewrite]:
    """`replace` of the changed statements with their comments, in ever more detail."""
    old, new = comparison.old, comparison.new
    first = block.removed[0]
    indent = old.indent(old.start(first))
    start, end = _replaced_lines(comparison, block)
    for detail in Detail:
        captures = captures_of_statements(old, new, block.removed, block.added, detail)
        for capture in captures.old:
            start = min(start, old.line_start(capture.start))
        find = quote_lines(old, start, end, indent, captures.old)
        code = quote_lines(new, start, end + comparison.growth, indent, captures.new)
        comment = _shared_last_comment(find, code)  # The engine leaves that where it is.
        yield comparison.rewrite(
            first, Action.REPLACE, code.removesuffix(comment), find.removesuffix(comment)
        )


def _replaced_lines(comparison: Comparison, block: ChangedBlock) -> tuple[int, int]:
    """The old offsets of the statements' lines, with changed comments and blank lines around."""
    old, new = comparison.old, comparison.new
    start = min(
        comparison.prefix,
        old.line_start(old.start(block.removed[0])),
        new.line_start(new.start(block.added[0])),
    )
    end = max(
        len(old.text) - comparison.suffix,
        old.next_line(old.end(block.removed[-1])),
        new.next_line(new.end(block.added[-1])) - comparison.growth,
    )
    return start, end


def _shared_last_comment(old: str, new: str) -> str:
    """The comment that follows code on the last line of both texts, or "" if there is none."""
    old_code, mark, old_words = old.split("\n")[-1].partition("  #")
    new_code, _, new_words = new.split("\n")[-1].partition("  #")
    if old_words != new_words or not old_code.strip() or not new_code.strip():
        return ""
    if "'" in old_words or '"' in old_words:  # The `#` may stand within a string.
        return ""
    return mark + old_words

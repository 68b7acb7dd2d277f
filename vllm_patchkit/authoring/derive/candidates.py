"""Proposes rewrites that may make a change, the most durable first.

A candidate need not be right, or even valid: the search tries each one on the engine.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import chain

from vllm_patchkit.authoring.derive.comparison import ChangedBlock, Comparison
from vllm_patchkit.authoring.derive.members import Member, entries_of, interior, is_bare_tuple
from vllm_patchkit.authoring.derive.patterns import (
    Detail,
    Substitution,
    captures_of_node,
    captures_of_statements,
    quote_lines,
    quote_node,
    quote_span,
)
from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.source import Source
from vllm_patchkit.edits.rewrite import Action, Rewrite

# How many unchanged statements above and below a change its `find` may take in.
_CONTEXTS = ((0, 0), (0, 1), (1, 0), (1, 1), (0, 2), (2, 0))
# How many statements an insertion is anchored on, and how much of them is written out.
_ANCHORS = (
    (1, Detail.LEAST),
    (1, Detail.NEIGHBOURS),
    (1, Detail.STATEMENTS),
    (2, Detail.NEIGHBOURS),
    (2, Detail.STATEMENTS),
)
_MOST_ENCLOSING_BLOCKS = 3
_MOST_ENCLOSING_EXPRESSIONS = 3
_SHORTEST_SPECIFIC_STRING = 16
_MOST_LINES_OF_A_WIDER_REPEAT = 4
# Changed statements of more lines are unique without neighbours, and each trial copies them whole.
_LONGEST_WIDENED = 200
_MOST_ADDED_ENTRIES = 3  # Any more read better as one `replace`.
_COLLECTIONS = ast.List | ast.Tuple | ast.Set | ast.Dict
_STATEMENTS_WITH_A_VALUE = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return
_HOLDERS_OF_ENTRIES = ast.Call | ast.Subscript | _COLLECTIONS | nodes.Function


def candidates(comparison: Comparison) -> Iterator[list[Rewrite]]:
    """Each candidate once: those for the change alone, then those with ever more around it.

    A candidate is one rewrite, or else one for each of several new entries.
    """
    blocks = comparison.changed_blocks()[:_MOST_ENCLOSING_BLOCKS]
    yield from _entry_additions(comparison, blocks[0])
    seen: set[Rewrite] = set()
    for edit in chain(_narrow_forms(comparison, blocks[0]), _wider_forms(comparison, blocks)):
        if edit not in seen:
            seen.add(edit)
            yield [edit]


def repeatable_forms(comparison: Comparison) -> list[Rewrite]:
    """The short rewrites of a change that other places may share, the plainest first.

    An addition stays an addition. One that needs no `find`, such as `append`, is not shared.
    """
    blocks = comparison.changed_blocks()[:_MOST_ENCLOSING_BLOCKS]
    block = blocks[0]
    if additions := list(_entry_additions(comparison, block)):
        return [edits[0] for edits in additions if len(edits) == 1 and edits[0].find]
    forms = list(_narrow_forms(comparison, block))
    if any(edit.action is Action.APPEND for edit in forms):
        return []
    if block.is_one_for_one:
        forms = [*_renames(comparison, block), *forms]
    if block.removed:
        for edit in _wider_forms(comparison, blocks):
            if len((edit.find or "").splitlines()) <= _MOST_LINES_OF_A_WIDER_REPEAT:
                forms.append(edit)
    return [edit for edit in forms if edit.find]


def _renames(comparison: Comparison, block: ChangedBlock) -> Iterator[Rewrite]:
    """`replace` of a changed name: of its call with any arguments, and of the name alone."""
    pairs = comparison.changed_nodes(block.removed[0], block.added[0])
    old_name, new_name = pairs[0]
    if not isinstance(old_name, ast.Name | ast.Attribute):
        return
    old_call, new_call = pairs[1]
    if isinstance(old_call, ast.Call) and old_call.func is old_name:
        finds = _patterns_for_any_arguments(comparison.old, old_call)
        codes = _patterns_for_any_arguments(comparison.new, new_call)
        for find, code in zip(finds, codes, strict=False):
            yield comparison.rewrite(old_call, Action.REPLACE, code, find)
    yield from _expression_replacements(comparison, [(old_name, new_name)])


def _patterns_for_any_arguments(source: Source, call: ast.AST) -> Iterator[str]:
    """Patterns for a call: by name, with its statement, and with each one of its keywords."""
    inside = interior(source, call)
    any_entries = [Substitution(inside.start, inside.end, "$$$")]
    yield quote_node(source, call, any_entries)
    if statement := _statement_of_value(source, call):
        yield quote_node(source, statement, any_entries)
    for entry in entries_of(source, call):
        if isinstance(entry.node, ast.keyword) and (name := entry.node.arg):
            arguments = f"$$$, {name}=${name.upper()}, $$$"
            yield quote_node(source, call, [Substitution(inside.start, inside.end, arguments)])


def _statement_of_value(source: Source, node: ast.AST) -> ast.stmt | None:
    """The assignment or `return` whose value the node is, awaited or not."""
    parent = source.parents[node]
    if isinstance(parent, ast.Await):
        return _statement_of_value(source, parent)
    if isinstance(parent, _STATEMENTS_WITH_A_VALUE) and parent.value is node:
        return parent
    return None


def _narrow_forms(comparison: Comparison, block: ChangedBlock) -> Iterator[Rewrite]:
    """The forms that suit the kind of change, and then a replacement of its statements."""
    if block.is_one_for_one:
        pairs = comparison.changed_nodes(block.removed[0], block.added[0])
        specific = [(old, new) for old, new in pairs if _is_specific(old)]
        yield from _expression_replacements(comparison, specific[:_MOST_ENCLOSING_EXPRESSIONS])
    elif block.added and not block.removed:
        yield from _statement_additions(comparison, block)
    if block.removed and block.added:
        yield from _statement_replacements(comparison, block)


def _wider_forms(comparison: Comparison, blocks: list[ChangedBlock]) -> Iterator[Rewrite]:
    """Replacements that take in neighbouring statements or enclosing headers, smallest first."""
    if sum(comparison.old.code(each).count("\n") for each in blocks[0].removed) > _LONGEST_WIDENED:
        return
    edits: list[Rewrite] = []
    for block in blocks:
        for above, below in _CONTEXTS:
            wider = block.widened(above, below)
            if wider and wider.removed and wider.added:
                edits += _statement_replacements(comparison, wider)
    yield from sorted(edits, key=_size)


def _size(edit: Rewrite) -> tuple[int, int]:
    """A sort key: the lines of `find`, and then its characters."""
    find = edit.find or ""
    return find.count("\n"), len(find)


def _entry_additions(comparison: Comparison, block: ChangedBlock) -> Iterator[list[Rewrite]]:
    """`add_parameter`, `add_argument` or `add_item` for each entry that a node has gained."""
    if not block.is_one_for_one:
        return
    pairs = comparison.changed_nodes(block.removed[0], block.added[0])
    # In a subscript, it is the second pair that has the brackets.
    for old, new in pairs[:2]:
        if type(old) is not type(new) or not isinstance(old, _HOLDERS_OF_ENTRIES):
            continue
        codes = _new_last_entries(comparison, old, new)
        if not 0 < len(codes) <= _MOST_ADDED_ENTRIES:
            continue
        if isinstance(old, nodes.Function):
            yield [comparison.rewrite(old.args, Action.ADD_PARAMETER, code) for code in codes]
            continue
        action = Action.ADD_ARGUMENT if isinstance(old, ast.Call) else Action.ADD_ITEM
        for find in _patterns_for(comparison.old, old):
            yield [comparison.rewrite(old, action, code, find) for code in codes]


def _new_last_entries(comparison: Comparison, old: ast.AST, new: ast.AST) -> list[str]:
    """The code of the entries that a node has gained at its end, or before its `**kwargs`."""
    was = entries_of(comparison.old, old)
    now = entries_of(comparison.new, new)
    while was and now and was[-1].text == now[-1].text and was[-1].text.startswith("**"):
        was.pop()
        now.pop()
    if [entry.text for entry in was] != [entry.text for entry in now[: len(was)]]:
        return []
    return [_quote_entry(comparison.new, entry) for entry in now[len(was) :]]


def _patterns_for(source: Source, node: ast.AST) -> Iterator[str]:
    """Patterns for a call or a collection: by name, by statement, by one entry, and in full."""
    inside = interior(source, node)
    any_entries = [Substitution(inside.start, inside.end, "$$$")]
    statement = _statement_of_value(source, node)
    if isinstance(node, ast.Call):
        yield quote_node(source, node, any_entries)
    if statement:
        yield quote_node(source, statement, any_entries)
    if isinstance(node, ast.Subscript):
        yield quote_node(source, node, any_entries)
    if not is_bare_tuple(source, node):
        yield from _patterns_by_entries(source, node, around=node)
    if statement:
        yield from _patterns_by_entries(source, node, around=statement)


def _patterns_by_entries(source: Source, node: ast.AST, around: ast.AST) -> Iterator[str]:
    """Patterns for `around` that show the node's first entry, its last one, and all of them."""
    inside = interior(source, node)
    entries = entries_of(source, node)
    if not entries:
        return
    first = _quote_entry(source, entries[0])
    last = _quote_entry(source, entries[-1])
    for shown in (f"{first}, $$$", f"$$$, {last}"):
        yield quote_node(source, around, [Substitution(inside.start, inside.end, shown)])
    yield quote_node(source, around)


def _quote_entry(source: Source, entry: Member) -> str:
    """An entry's code, moved to column 0."""
    return quote_span(source, entry.start, entry.end, source.indent_at(entry.start))


def _statement_additions(comparison: Comparison, block: ChangedBlock) -> Iterator[Rewrite]:
    """`add_import` and `append` where they may fit, and then insertions beside a neighbour."""
    if code := _code_after_neighbour(comparison, block):
        if len(block.added) == 1 and isinstance(block.added[0], ast.Import | ast.ImportFrom):
            yield Rewrite(comparison.path, Action.ADD_IMPORT, code.strip())
        owner = comparison.old.parents[block.old[0]]
        if not block.tail and isinstance(owner, nodes.Definition | ast.Module):
            yield comparison.rewrite(block.old[0], Action.APPEND, code.strip())
    for width, detail in _ANCHORS:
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
            if len(anchors) > 1:  # A name that stands twice would ask for two equal blocks.
                find = find.replace("$$$BODY", "$$$")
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
    return _code_inserted_at(comparison, block, old.offset_of_line(old.top_of_comments(neighbour)))


def _code_inserted_at(comparison: Comparison, block: ChangedBlock, offset: int) -> str | None:
    """The new lines, if putting them at that offset of the old file is all of the change."""
    suffix_start = len(comparison.old.text) - comparison.suffix
    if comparison.growth <= 0 or not suffix_start <= offset <= comparison.prefix:
        return None
    new = comparison.new
    indent = new.indent_at(new.start(block.added[0]))
    return quote_lines(new, offset, offset + comparison.growth, indent)


def _expression_replacements(
    comparison: Comparison, pairs: list[tuple[ast.AST, ast.AST]]
) -> Iterator[Rewrite]:
    """`replace` for each of the `pairs` of an old and a new expression, in ever more detail."""
    for old, new in pairs:
        if not isinstance(new, ast.expr):
            continue
        for detail in (Detail.LEAST, Detail.NEIGHBOURS, Detail.ALL):
            captures = captures_of_node(comparison.old, comparison.new, old, new, detail)
            find = quote_node(comparison.old, old, captures.old)
            code = quote_node(comparison.new, new, captures.new)
            yield comparison.rewrite(old, Action.REPLACE, code, find)


def _is_specific(node: ast.AST) -> bool:
    """Whether an expression is specific enough to be a `find`.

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
    indent = old.indent_at(old.start(first))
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

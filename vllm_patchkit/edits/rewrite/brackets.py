"""The layout of what stands between brackets: arguments, items and parameters."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any, NamedTuple

from vllm_patchkit.edits.rewrite import lexical, nodes
from vllm_patchkit.edits.rewrite.source import Source, Splice

DEEPEST_ENTRY = 150  # libcst's parser overflows the C stack on far deeper code.


class Entry(NamedTuple):
    """An argument, item or parameter with its own parentheses; `comma` is the offset past it."""

    start: int
    end: int
    comma: int | None


class Layout(NamedTuple):
    """`start` and `end` are just inside the brackets."""

    start: int
    end: int
    entries: list[Entry]


def is_bare_tuple(source: Source, node: ast.AST) -> bool:
    if not isinstance(node, ast.Tuple):
        return False
    start = source.start(node)
    if not node.elts or source.text[start] != "(":
        return bool(node.elts)
    return lexical.bracket_end(source.text, start) != source.end(node)


def _interior(source: Source, node: ast.AST) -> tuple[int, int]:
    if is_bare_tuple(source, node):
        return source.start(node), source.end(node)
    if isinstance(node, ast.Call):
        return _after_opener(source, source.end(node.func)), source.end(node) - 1
    if isinstance(node, nodes.Definition):
        before = [*node.decorator_list, *getattr(node, "type_params", ())]
        start = _after_opener(source, source.end(before[-1]) if before else source.start(node))
        return start, lexical.bracket_end(source.text, start - 1) - 1
    return source.start(node) + 1, source.end(node) - 1


def _after_opener(source: Source, offset: int) -> int:
    return next(t.end() for t in lexical.code_tokens(source.text, offset) if t[0] == "(")


def _concrete_entries(source: Source, node: ast.AST, text: str) -> list[Any]:
    import libcst

    if isinstance(node, nodes.Function):
        function: Any = libcst.parse_statement(f"def _({text}): pass\n")
        p = function.params
        every = [*p.posonly_params, p.posonly_ind, *p.params, p.star_arg, *p.kwonly_params]
        return [entry for entry in [*every, p.star_kwarg] if isinstance(entry, libcst.CSTNode)]
    form, field = "[{}]", "elements"
    if isinstance(node, ast.Call | ast.ClassDef):
        form, field = "_({})", "args"
    elif isinstance(node, ast.Dict):
        form = "{{{}}}"
    elif is_bare_tuple(source, node):
        form, field = "_[{}]", "slice"
    return list(getattr(libcst.parse_expression(form.format(text)), field))


@lru_cache(maxsize=16)
def read(source: Source, node: ast.AST) -> Layout:
    """`ast` drops parentheses and commas, so libcst is given the text between the brackets."""
    import libcst

    require_position(source, node)
    if any(nodes.depth(entry) > DEEPEST_ENTRY for entry in nodes.fields(node)["elts"]):
        message = f"this code is nested deeper than the limit of {DEEPEST_ENTRY} levels"
        raise source.refusal(node, message, "use a diff")
    start, end = _interior(source, node)
    try:
        concrete = _concrete_entries(source, node, source.text[start:end])
    except (libcst.ParserSyntaxError, libcst.CSTValidationError):
        raise source.refusal(node, "libcst cannot read this code", "use a diff") from None
    entries, offset = [], start
    for entry in concrete:
        entries.append(_locate(source, libcst.Module([]).code_for_node(entry), offset))
        offset = entries[-1].comma or end
    return Layout(start, end, entries)


def _locate(source: Source, code: str, offset: int) -> Entry:
    """Lay an entry's tokens over the source. Its whitespace may not have survived libcst."""
    pairs = zip(lexical.code_tokens(code), lexical.code_tokens(source.text, offset), strict=False)
    found = [token for _, token in pairs]
    comma = found.pop().end() if found[-1][0] == "," else None
    return Entry(found[0].start(), found[-1].end(), comma)


def require_position(source: Source, node: ast.AST) -> None:
    """Python 3.11 misplaces some of the nodes within f-strings."""
    outer = node
    while isinstance(outer, ast.expr | ast.keyword | ast.comprehension | ast.arguments):
        outer = source.parents[outer]
        if isinstance(outer, ast.JoinedStr) and not _stands_there(source, node):
            message = "this Python cannot locate the match within its f-string"
            remedy = "make `find` the whole f-string, or use Python 3.12 or later"
            raise source.refusal(source.statement_of(node), message, remedy)


def _stands_there(source: Source, node: ast.AST) -> bool:
    parsed = nodes.try_parse(f"({source.code(node)})")
    return parsed is not None and nodes.same(parsed.body, [ast.Expr(node)])  # type: ignore[arg-type]


def _has_own_lines(source: Source, layout: Layout) -> bool:
    last = layout.entries[-1]
    return source.starts_line(last.start) and (len(layout.entries) > 1 or last.comma is not None)


def insert(source: Source, layout: Layout, index: int, text: str, *, bare: bool) -> list[Splice]:
    """Make `text`, whose lines start at column 0, the entry at `index`."""
    if not layout.entries:
        return [_into_empty(source, layout, text)]
    beside = layout.entries[min(index, len(layout.entries) - 1)]
    indent, newline = source.indent(beside.start), source.newline(beside.start)
    text = lexical.shift(text, "", indent)
    own_line = not bare and _has_own_lines(source, layout) and source.starts_line(beside.start)
    if index < len(layout.entries):
        if not own_line:
            return [Splice(beside.start, beside.start, f"{text}, ")]
        floor = layout.entries[index - 1].end if index else layout.start
        at = source.above_comments(beside.start, floor)
        return [Splice(at, at, f"{indent}{text},{newline}")]
    if not own_line:
        return [Splice(beside.end, beside.end, f", {text}")]
    return _on_a_last_line(source, layout, f"{newline}{indent}{text}")


def _on_a_last_line(source: Source, layout: Layout, line: str) -> list[Splice]:
    last = layout.entries[-1]
    at = source.line_end(last.comma or last.end)
    if at > layout.end:
        return [Splice(last.end, last.end, f",{line}")]
    if last.comma:
        return [Splice(at, at, f"{line},")]
    return [Splice(last.end, last.end, ","), Splice(at, at, line)]


def _into_empty(source: Source, layout: Layout, text: str) -> Splice:
    indent = source.indent(layout.end)
    if not source.starts_line(layout.end):
        return Splice(layout.start, layout.start, lexical.shift(text, "", indent))
    indent += source.indent_unit or "    "
    at, text = source.line_start(layout.end), lexical.shift(text, "", indent).removesuffix(",")
    return Splice(at, at, f"{indent}{text},{source.newline(layout.start)}")

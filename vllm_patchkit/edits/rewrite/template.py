"""Turns a patch's code into text for the file: its indents, its line ends, and the captures."""

from __future__ import annotations

import ast
import re
from typing import Any

from vllm_patchkit.edits.rewrite import brackets, lexical, nodes
from vllm_patchkit.edits.rewrite.matching import Capture, Captures
from vllm_patchkit.edits.rewrite.pattern import HOLE, Pattern, run_name
from vllm_patchkit.edits.rewrite.refusal import RefusalError, quote
from vllm_patchkit.edits.rewrite.source import Source


def fitted(before: str, text: str, after: str) -> str:
    """`text`, in parentheses if it would otherwise bind differently between the two."""
    enclosed = nodes.try_parse(f"{before}({text}){after}")
    if enclosed is None or nodes.same(nodes.try_parse(before + text + after), enclosed):
        return text
    return f"({text})"


class Template:
    """Renders code for the place `at` in a source."""

    def __init__(self, source: Source, at: int, captures: Captures) -> None:
        self._source = source
        self._captures = captures
        self._newline = source.newline(at)

    def statements(self, code: Pattern, indent: str) -> str:
        """The text of the statements. The first line lacks its indent."""
        spelt = self._without_empty_runs(code)
        ours, theirs = code.source.indent_unit, self._source.indent_unit
        if ours and theirs and ours != theirs:
            converted = lexical.map_indents(spelt, lambda was: was.replace(ours, theirs))
            if nodes.same(nodes.try_parse(converted), nodes.try_parse(spelt)):
                spelt = converted
        return self.fragment(spelt, indent, ("", ""))

    def fragment(self, spelt: str, indent: str, frame: tuple[str, str] = ("(", ")")) -> str:
        """`frame` is the text around `spelt` that lets it parse."""
        spelt = self._with_tuple_commas(spelt, frame)
        holes = list(re.finditer(HOLE, spelt))
        text = lexical.shift(spelt, "", indent).replace("\n", self._newline)
        placed = list(re.finditer(HOLE, text))
        for hole, place in zip(reversed(holes), reversed(placed), strict=True):
            before, after = text[: place.start()], text[place.end() :]
            capture = self._captures[hole[hole.lastindex or 0]]
            line = lexical.split_lines(indent + before)[-1]
            around = frame[0] + spelt[: hole.start()], spelt[hole.end() :] + frame[1]
            if hole[1] or _is_single(capture):
                text = before + self._single(capture, lexical.margin_of(line), around) + after
            else:
                text = self._with_run(before, capture, after, lexical.margin_of(line))
        return text

    def _with_tuple_commas(self, spelt: str, frame: tuple[str, str]) -> str:
        """Keep a tuple a tuple when its runs leave it one item."""
        if not re.search("_pk[RT]_", spelt):
            return spelt
        code, ends = Source(spelt.join(frame)), []
        for node in ast.walk(code.tree):
            if isinstance(node, ast.Tuple) and sum(map(self._size, node.elts)) == 1:
                end = code.end(node.elts[-1])
                if code.code(node.elts[-1]).startswith("_pkT_"):
                    ends.append(end + 1)
                elif "," not in code.text[end : code.end(node)]:
                    ends.append(code.end(node) - (not brackets.is_bare_tuple(code, node)))
        for end in sorted((end - len(frame[0]) for end in ends), reverse=True):
            spelt = f"{spelt[:end]},{spelt[end:]}"
        return spelt

    def _size(self, item: ast.expr) -> int:
        name = run_name(item)
        return len(self._captures[name].items) if name else 1

    def _without_empty_runs(self, code: Pattern) -> str:
        spelt = code.spelt
        for block in (b for node in ast.walk(code.source.tree) for b in nodes.blocks(node)):
            empty = [code.source.code(s) for s in block if self._is_empty_run(code.source.code(s))]
            if len(empty) == len(block):
                indent = code.source.indent(code.source.start(block[0]))
                spelt = _replace_statement(spelt, indent, empty[-1])
        for name, capture in self._captures.items():
            if not capture.items and capture.owner is None:
                spelt = re.sub(rf"(?m)^[ \t]*_pkR_{name}[ \t]*(\n|\Z)", "", spelt)
        return spelt.strip()

    def _is_empty_run(self, text: str) -> bool:
        return bool(re.fullmatch(r"_pkR_\w+", text)) and not self._captures[text[5:]].items

    def _text(self, start: int, end: int, indent: str) -> str:
        return lexical.shift(self._source.text[start:end], self._source.indent(start), indent)

    def _single(self, capture: Capture, indent: str, around: tuple[str, str]) -> str:
        (node,) = capture.items
        if isinstance(node, str):
            return node
        brackets.require_position(self._source, node)
        text = self._text(self._source.start(node), self._source.end(node), indent)
        if isinstance(node, ast.keyword | ast.Starred) and not _is_an_entry(around):
            message = f"a capture holds {quote(text)}, which is not a value"
            raise self._source.refusal(node, message, "write that argument out in `find`")
        if isinstance(node, ast.GeneratorExp) and around[0][-1:] + around[1][:1] == "()":
            bare = nodes.try_parse(text[1:-1].join(around))
            if bare and nodes.same(bare, nodes.try_parse(text.join(around))):
                return text[1:-1]
        return fitted(around[0], text, around[1]) if isinstance(node, ast.expr) else text

    def _with_run(self, before: str, capture: Capture, after: str, indent: str) -> str:
        items = capture.items
        if not items:
            if (line := re.match(r",[ \t]*\r?\n", after)) and before.rstrip(" \t").endswith("\n"):
                return before.rstrip(" \t") + after[line.end() :]
            if comma := re.match(r"\s*,\s*", after):
                after = after[comma.end() :]
                return (before.rstrip(" ") if after[:1] in lexical.CLOSERS else before) + after
            return re.sub(r",\s*\Z", "", before) + after
        if capture.owner is not None and not isinstance(capture.owner, ast.Lambda):
            return self._entries(before, capture, after, indent)
        if isinstance(items[0], ast.stmt):
            return before + self._block(items, after, indent) + after
        if isinstance(items[0], ast.alias) and before.rstrip(" \t").endswith("\n"):
            span = self._source.start(items[0]), self._source.end(items[-1])
            return before + self._text(*span, indent) + after
        return before + ", ".join(map(self._loose, items)) + after

    def _block(self, statements: list[ast.stmt], after: str, indent: str) -> str:
        """Statements, with the comments above the first and beside the last."""
        source = self._source
        start, end = source.start(statements[0]), source.end(statements[-1])
        if source.starts_line(start):
            top = source.above_statement(statements[0])
            start = next(lexical.tokens(source.text, top)).start()
        rest = source.text[end : source.line_end(end)]
        comment = rest if rest.lstrip().startswith("#") and after[:1] in "\r\n" else ""
        old = source.indent(source.start(statements[0]))
        return lexical.shift(source.text[start:end], old, indent) + comment

    def _entries(self, before: str, capture: Capture, after: str, indent: str) -> str:
        """Bracketed entries between the two texts, in their own layout and with their comments."""
        assert capture.owner is not None
        source, layout = self._source, brackets.read(self._source, capture.owner)
        first, last = layout.entries[capture.start], layout.entries[capture.stop - 1]
        lead = source.text[layout.start : first.start] if capture.start == 0 else ""
        text, old = source.text[first.start : last.end], source.indent(layout.start)
        if not before.rstrip(" \t").endswith(tuple("([{,")):
            lead, old = lead.lstrip(), source.indent(first.start)
        elif lead.lstrip(" ").startswith(("\r", "\n")):
            before = before.rstrip(" ")
        if _borrows_parentheses(source, capture.items[0], layout):
            text = f"({text})"
        tail, after = _tail(source, layout, capture.stop, after)
        return before + lexical.shift(f"{lead}{text}{tail}_", old, indent)[:-1] + after

    def _loose(self, item: Any) -> str:
        """An entry of a list without brackets: of a lambda, an import or a `with`."""
        if isinstance(item, str):
            return item
        if isinstance(item, nodes.Pair):
            name = self._source.code(item.key) if item.key else ""
            return item.mark + name + (f"={self._loose(item.value)}" if item.value else "")
        if isinstance(item, ast.withitem):
            target = f" as {self._source.code(item.optional_vars)}" if item.optional_vars else ""
            return self._loose(item.context_expr) + target
        if not hasattr(item, "lineno"):
            raise RefusalError("a captured run cannot be pasted here", "use $NAME captures")
        text = self._source.code(item)
        return fitted("[", text, "]") if isinstance(item, ast.expr) else text


def _replace_statement(spelt: str, indent: str, run: str) -> str:
    """An empty run that is a whole block becomes `pass`."""
    return re.sub(rf"(?m)(^{indent}|: *){run}\b(?= *(#|$))", r"\1pass", spelt)


def _is_single(capture: Capture) -> bool:
    """A run can stand for one expression, as in `x[$$$]`."""
    only = capture.items[0] if len(capture.siblings) == 1 and capture.items else None
    return capture.owner is None and isinstance(only, ast.expr)


def _is_an_entry(around: tuple[str, str]) -> bool:
    """Whether what stands between the two is one whole argument or item."""
    alone = around[0].rstrip().endswith(tuple("([{,")) and around[1].lstrip()[:1] in ",)]}"
    return alone and any(nodes.try_parse(probe.join(around)) for probe in ("*_", "_=0"))


def _borrows_parentheses(source: Source, node: ast.AST, layout: brackets.Layout) -> bool:
    return isinstance(node, ast.GeneratorExp) and source.start(node) < layout.start


def _tail(source: Source, layout: brackets.Layout, stop: int, after: str) -> tuple[str, str]:
    """What follows a run in the source and is worth keeping, and what is left of `after`."""
    entries = layout.entries
    limit = entries[stop].start if stop < len(entries) else layout.end
    tail = source.text[entries[stop - 1].end : limit]
    closes = after[:1] in lexical.CLOSERS
    if closes and stop == len(entries):
        return tail, after
    if not lexical.comments(tail):
        ending = source.text[entries[-1].end : layout.end]
        return ending if closes and not lexical.comments(ending) else "", after
    tail = tail if closes or entries[stop - 1].comma else f",{tail}"
    after = re.sub(r"\A\s*, *", "", after)
    return tail.rstrip() if after.startswith(("\r", "\n")) else tail, after

"""Writes code as a pattern, with captures in place of what the old and the new code share.

A capture is `$NAME`, for one expression, or a *run*: `$$$` or `$$$BODY`, for any number of
entries or statements. Each is held as a Substitution, which says what text of the file it replaces.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import Enum, auto
from typing import Any, NamedTuple

from vllm_patchkit.authoring.derive.members import (
    Member,
    entries_of,
    is_bare_tuple,
    statements_of,
)
from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.source import Source

_LONGEST_WRITTEN_OUT = 30  # Up to this many characters, entries read better than a capture.
_BLOCK = "$$$BODY"
_NAMED_VALUES = ast.Assign | ast.AnnAssign | ast.keyword
_ELIF_AT_START = re.compile(r"\A((?:#.*\n|\n)*+)el(?=if\b)")  # after any comments and blank lines


class Detail(Enum):
    """How much unchanged code is written out."""

    LEAST = auto()
    NEIGHBOURS = auto()  # Also the entries beside a change.
    STATEMENTS = auto()  # Everything but blocks.
    ALL = auto()


class Substitution(NamedTuple):
    """New text for the characters from `start` to `end`."""

    start: int
    end: int
    text: str


class CapturePairs(NamedTuple):
    """The captures of the old code and of the new. They pair up in order, as unnamed runs must."""

    old: list[Substitution]
    new: list[Substitution]


def captures_of_node(
    old: Source, new: Source, old_node: ast.AST, new_node: ast.AST, detail: Detail
) -> CapturePairs:
    """The captures for what two versions of a node have in common."""
    finder = _CaptureFinder(old, new, detail)
    finder.visit(old_node, new_node)
    return finder.captures()


def captures_of_statements(
    old: Source, new: Source, removed: list[ast.stmt], added: list[ast.stmt], detail: Detail
) -> CapturePairs:
    """The captures inside these statements. None is a run, which may not start or end `find`."""
    finder = _CaptureFinder(old, new, detail)
    for stretch in _stretches(statements_of(old, removed), statements_of(new, added)):
        finder.visit_pairs(stretch.old, stretch.new)
    return finder.captures()


def quote_node(source: Source, node: ast.AST, captures: Sequence[Substitution] = ()) -> str:
    """A node's code as a pattern, moved to column 0. An `elif` becomes an `if`."""
    start = source.start(node)
    if source.is_elif(node):
        start += len("el")
    return quote_span(source, start, source.end(node), source.indent_at(start), captures)


def quote_lines(
    source: Source, start: int, end: int, indent: str, captures: Sequence[Substitution] = ()
) -> str:
    """Whole lines as a pattern, without `indent`. A leading `elif` becomes an `if`."""
    text = quote_span(source, start, end, indent, captures).removeprefix(indent)
    text = _ELIF_AT_START.sub(r"\1", text)
    # Blank lines at either end stay, since the engine carries them into the file.
    if text.endswith("\n\n"):
        return text
    return text.removesuffix("\n")


def quote_span(
    source: Source, start: int, end: int, indent: str, captures: Sequence[Substitution] = ()
) -> str:
    """The text between two offsets with the captures put in, less `indent` after each line end."""
    pieces = []
    for capture in sorted(captures):
        pieces.append(_dedented(source, start, capture.start, indent))
        pieces.append(capture.text.replace("\n" + indent, "\n"))
        start = capture.end
    pieces.append(_dedented(source, start, end, indent))
    return "".join(pieces)


def _dedented(source: Source, start: int, end: int, indent: str) -> str:
    """The text between two offsets, less `indent` after each line end outside a string."""
    first, *rest = source.text[start:end].split("\n")
    lines = [first]
    line_start = start + len(first) + 1
    for line in rest:
        if source.is_in_string(line_start):
            lines.append(line)
        else:
            lines.append(line.removeprefix(indent))
        line_start += len(line) + 1
    return "\n".join(lines)


class _Stretch(NamedTuple):
    """Consecutive items of both versions. `tag` is "equal", "insert", "delete" or "replace"."""

    tag: str
    old: list[Member]
    new: list[Member]


def _stretches(old: list[Member], new: list[Member]) -> list[_Stretch]:
    """A diff of two lists of items, by their text."""
    matcher = SequenceMatcher(None, _texts(old), _texts(new))
    return [
        _Stretch(tag, old[old_start:old_stop], new[new_start:new_stop])
        for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes()
    ]


def _texts(items: list[Member]) -> list[str]:
    return [item.text for item in items]


class _CaptureFinder:
    """Walks the old and the new code side by side, and collects their captures."""

    def __init__(self, old: Source, new: Source, detail: Detail) -> None:
        self._found = CapturePairs([], [])
        self._old = old
        self._new = new
        self._detail = detail

    def captures(self) -> CapturePairs:
        """What was found. A single block is `$$$BODY`, and several are each a plain `$$$`."""
        if sum(capture.text == _BLOCK for capture in self._found.old) < 2:
            return self._found
        return CapturePairs(_with_plain_runs(self._found.old), _with_plain_runs(self._found.new))

    def visit(self, old: Any, new: Any) -> None:
        """Looks for captures in two versions of a node. Any other value has none."""
        if self._detail is Detail.ALL or type(old) is not type(new):
            return
        if isinstance(old, _NAMED_VALUES) and self._can_capture_value(old, new):
            self._capture_value(old, new)
        elif isinstance(old, ast.AST) and not isinstance(old, ast.JoinedStr):
            new_fields = nodes.fields(new)
            for name, value in nodes.fields(old).items():
                self._visit_field(old, new, name, value, new_fields[name])

    def visit_pairs(self, old: list[Member], new: list[Member]) -> None:
        """Visits the items pair by pair, if there are as many new ones as old ones."""
        if len(old) != len(new):
            return
        for was, now in zip(old, new, strict=True):
            if isinstance(was.node, ast.stmt) and was.text == now.text:
                self._visit_neighbour(was.node, now.node)
            else:
                self.visit(was.node, now.node)

    def _visit_neighbour(self, old: ast.stmt, new: ast.stmt) -> None:
        """Visits an unchanged statement. It is written out, but for long brackets and blocks."""
        if old.lineno == old.end_lineno:
            return
        detail = self._detail
        if detail is Detail.LEAST:
            self._detail = Detail.NEIGHBOURS
        self.visit(old, new)
        self._detail = detail

    def _visit_field(self, old: ast.AST, new: ast.AST, name: str, was: Any, now: Any) -> None:
        """Visits the field `name`, which holds `was` in the old node and `now` in the new."""
        if name in ("body", "orelse", "finalbody") and isinstance(was, list):
            self._visit_block(was, now)
            return
        if self._detail is Detail.STATEMENTS and name not in ("handlers", "cases"):
            return
        if name == "elts" or (name == "names" and isinstance(old, ast.ImportFrom)):
            self._visit_entries(old, new)
        elif isinstance(was, list):
            if len(was) == len(now):
                for old_member, new_member in zip(was, now, strict=True):
                    self.visit(old_member, new_member)
        elif name == "value" or not nodes.same(was, now):
            self.visit(was, now)

    def _visit_block(self, old: list[ast.stmt], new: list[ast.stmt]) -> None:
        # To `ast` an `elif` is a block of one statement, but no run can stand in its place.
        if old and new and (self._old.is_elif(old[0]) or self._new.is_elif(new[0])):
            self.visit(old[0], new[0])
        else:
            self._capture_runs(statements_of(self._old, old), statements_of(self._new, new))

    def _visit_entries(self, old_owner: ast.AST, new_owner: ast.AST) -> None:
        """Visits what stands between a node's brackets."""
        if is_bare_tuple(self._old, old_owner) or is_bare_tuple(self._new, new_owner):
            return
        old = entries_of(self._old, old_owner)
        new = entries_of(self._new, new_owner)
        if not old or not new:
            return
        if _texts(old) == _texts(new):
            is_long = old[-1].end - old[0].start > _LONGEST_WRITTEN_OUT
            if is_long or isinstance(old_owner, ast.stmt):
                self._capture_run([_as_one_item(old)], [_as_one_item(new)])
            return
        if isinstance(old_owner, ast.Call | ast.Tuple):
            old_positional = _positional(old)
            new_positional = _positional(new)
            # A run among changed positional entries would hide that they have shifted.
            if _texts(old_positional) != _texts(new_positional):
                self._visit_changed_pairs(old_positional, new_positional)
                old = old[len(old_positional) :]
                new = new[len(new_positional) :]
        if old and new:
            self._capture_runs(old, new)
            self._allow_more_keywords(old[-1], new[-1])

    def _visit_changed_pairs(self, old: list[Member], new: list[Member]) -> None:
        """Like `visit_pairs`, but an unchanged item stays written out in full."""
        if len(old) == len(new):
            for was, now in zip(old, new, strict=True):
                if was.text != now.text:
                    self.visit(was.node, now.node)

    def _can_capture_value(self, old: Any, new: Any) -> bool:
        """Whether the value of an assignment or a keyword is unchanged, and has a free name."""
        if self._detail is not Detail.LEAST or not old.value or not new.value:
            return False
        if isinstance(old, ast.keyword) and old.arg is None:  # **kwargs
            return False
        if any(capture.text == _name_for_value(old) for capture in self._found.old):
            return False
        return self._old.code(old.value) == self._new.code(new.value)

    def _capture_value(self, old: Any, new: Any) -> None:
        name = _name_for_value(old)
        self._found.old.append(
            Substitution(self._old.start(old.value), self._old.end(old.value), name)
        )
        self._found.new.append(
            Substitution(self._new.start(new.value), self._new.end(new.value), name)
        )

    def _capture_runs(self, old: list[Member], new: list[Member]) -> None:
        """Puts a run in place of each unchanged stretch, and visits the items that are left."""
        stretches = _stretches(old, new)
        for index, (tag, was, now) in enumerate(stretches):
            if tag != "equal":
                self.visit_pairs(was, now)
                continue
            start, stop = self._extent_of_run(stretches, index)
            self.visit_pairs(was[:start] + was[stop:], now[:start] + now[stop:])
            self._capture_run(was[start:stop], now[start:stop])

    def _extent_of_run(self, stretches: list[_Stretch], index: int) -> tuple[int, int]:
        """The slice of an unchanged stretch that a run replaces. The rest is written out."""
        start = 0
        stop = len(stretches[index].old)
        if self._detail is Detail.LEAST:
            # An insertion between two runs needs one written item to say where it goes.
            if index > 1 and stretches[index - 1].tag == "insert":
                start += 1
        else:
            if index > 0:
                start += 1
            if index < len(stretches) - 1:
                stop -= 1
        return start, max(start, stop)

    def _capture_run(self, old: list[Member], new: list[Member]) -> None:
        """Puts one run in place of these items, if there are any."""
        if not old:
            return
        name = "$$$"
        if isinstance(old[0].node, ast.stmt):
            name = _BLOCK
        # The engine brings the comments around a run along, so the patterns leave them out.
        keeps_lead = old[0].lead.lstrip() == new[0].lead.lstrip()
        for run, found in ((old, self._found.old), (new, self._found.new)):
            found.append(Substitution(run[0].start, run[-1].end, name))
            if keeps_lead:
                found.extend(_drop_comments_above(run[0]))
            found.extend(_drop_comments_after(run[-1], original=old[-1]))

    def _allow_more_keywords(self, old_last: Member, new_last: Member) -> None:
        """Adds an empty run after a last keyword, to take the arguments of later versions."""
        if any(each.start <= old_last.start < each.end for each in self._found.old):
            return
        if isinstance(old_last.node, ast.keyword) and isinstance(new_last.node, ast.keyword):
            self._found.old.append(_run_after(self._old, old_last))
            self._found.new.append(_run_after(self._new, new_last))


def _with_plain_runs(captures: list[Substitution]) -> list[Substitution]:
    """The captures, with `$$$` for each `$$$BODY`."""
    return [each._replace(text="$$$") if each.text == _BLOCK else each for each in captures]


def _name_for_value(owner: ast.AST) -> str:
    """The capture for a keyword's value, which has the keyword's name, or else `$VALUE`."""
    return "$" + getattr(owner, "arg", "value").upper()


def _positional(entries: list[Member]) -> list[Member]:
    """The entries up to the last one that is not a keyword."""
    count = len(entries)
    while count and isinstance(entries[count - 1].node, ast.keyword):
        count -= 1
    return entries[:count]


def _as_one_item(entries: list[Member]) -> Member:
    """All of the entries as one item, which reaches from bracket to bracket."""
    first, last = entries[0], entries[-1]
    return Member(first.node, first.start - len(first.lead), last.end + len(last.tail), "")


def _drop_comments_above(entry: Member) -> list[Substitution]:
    """The substitution that removes the comments above an entry, if it has any."""
    if "#" not in entry.lead:
        return []
    return [Substitution(entry.start - len(entry.lead.lstrip()), entry.start, "")]


def _drop_comments_after(entry: Member, original: Member) -> list[Substitution]:
    """The substitution that removes an entry's trailing comments, if the old file had them too."""
    carried = original.tail.rstrip()
    if "#" not in carried or not entry.tail.startswith(carried):
        return []
    return [Substitution(entry.end, entry.end + len(carried), ",")]


def _run_after(source: Source, last: Member) -> Substitution:
    """A `$$$` after the last entry. It gets a line of its own if that entry has one."""
    if not source.starts_line(last.start) or not last.tail.startswith(","):
        return Substitution(last.end, last.end, ", $$$")
    offset = last.end + len(",")
    if "\n" in last.tail:
        offset = source.line_end(last.end)
    return Substitution(offset, offset, f"\n{source.indent_at(last.start)}$$$,")

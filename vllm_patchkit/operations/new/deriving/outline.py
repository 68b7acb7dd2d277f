"""Puts captures in place of what old and new code have in common."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import Enum, auto
from typing import Any

from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.edits.rewrite.source import Source, Splice
from vllm_patchkit.operations.new.deriving import items
from vllm_patchkit.operations.new.deriving.items import Item

_SHORT = 30  # Characters of code that read better than a capture.
_NAMED_VALUES = ast.Assign | ast.AnnAssign | ast.keyword


class Detail(Enum):
    """How much unchanged code is written out."""

    LEAST = auto()
    NEIGHBOURS = auto()  # Also the entries beside a change.
    STATEMENTS = auto()  # Everything but blocks.
    ALL = auto()


class Outline:
    """Collects the captures for both sides. They pair up in order, as unnamed runs must."""

    def __init__(self, old: Source, new: Source, detail: Detail) -> None:
        self._old, self._new, self._detail = old, new, detail
        self._names = Counter[str]()
        self.old_holes: list[Splice] = []
        self.new_holes: list[Splice] = []

    def statements(self, old: Sequence[ast.stmt], new: Sequence[ast.stmt]) -> Outline:
        """A whole `find`, which may neither start nor end with a run."""
        was, now = items.statements(self._old, old), items.statements(self._new, new)
        for _, a, a_end, b, b_end in _opcodes(was, now):
            self._side_by_side(was[a:a_end], now[b:b_end])
        return self

    def node(self, old: Any, new: Any) -> Outline:
        if self._detail is Detail.ALL or type(old) is not type(new):
            return self
        if isinstance(old, _NAMED_VALUES) and self._captures_value(old, new):
            return self
        if isinstance(old, ast.AST) and not isinstance(old, ast.JoinedStr):
            theirs = nodes.fields(new)
            for name, value in nodes.fields(old).items():
                self._field(old, new, name, value, theirs[name])
        return self

    def _field(self, old: ast.AST, new: ast.AST, name: str, was: Any, now: Any) -> None:
        if name in ("body", "orelse", "finalbody") and isinstance(was, list):
            self._block(was, now)
        elif self._detail is Detail.STATEMENTS and name not in ("handlers", "cases"):
            return
        elif name == "elts" or (name == "names" and isinstance(old, ast.ImportFrom)):
            self._entries(old, new)
        elif isinstance(was, list):
            for pair in zip(was, now, strict=True) if len(was) == len(now) else ():
                self.node(*pair)
        elif name == "value" or not nodes.same(was, now):
            self.node(was, now)

    def _captures_value(self, old: Any, new: Any) -> bool:
        """An unchanged value does not matter where a name says which it is."""
        if self._detail is not Detail.LEAST or not (old.value and new.value):
            return False
        if self._old.code(old.value) != self._new.code(new.value) or getattr(old, "arg", 1) is None:
            return False
        hole = self._fresh("$" + getattr(old, "arg", "value").upper())
        self.old_holes.append(Splice(self._old.start(old.value), self._old.end(old.value), hole))
        self.new_holes.append(Splice(self._new.start(new.value), self._new.end(new.value), hole))
        return True

    def _block(self, old: list[ast.stmt], new: list[ast.stmt]) -> None:
        if old and new and (self._old.is_elif(old[0]) or self._new.is_elif(new[0])):
            self.node(old[0], new[0])
        else:
            self._runs(items.statements(self._old, old), items.statements(self._new, new))

    def _entries(self, old: ast.AST, new: ast.AST) -> None:
        was, now = items.entries(self._old, old), items.entries(self._new, new)
        if not (was and now):
            return
        if [item.text for item in was] == [item.text for item in now]:
            if was[-1].end - was[0].start > _SHORT or isinstance(old, ast.stmt):
                self._run(items.with_padding(was), items.with_padding(now))
            return
        if isinstance(old, ast.Call | ast.Tuple):
            was, now = self._past_changed_positions(was, now)
        if was and now:
            self._runs(was, now)
            self._leave_open(was[-1], now[-1])

    def _past_changed_positions(
        self, old: list[Item], new: list[Item]
    ) -> tuple[list[Item], list[Item]]:
        """The entries that runs may take. One among changed positions would hide a shift."""
        was, now = old[: _positions(old)], new[: _positions(new)]
        if [item.text for item in was] == [item.text for item in now]:
            return old, new
        self._side_by_side(was, now, only_changed=True)
        return old[len(was) :], new[len(now) :]

    def _leave_open(self, old: Item, new: Item) -> None:
        """An empty run after the last keyword takes the arguments of later versions."""
        is_in_run = any(h.start <= old.start < h.end for h in self.old_holes)
        if not is_in_run and all(isinstance(item.node, ast.keyword) for item in (old, new)):
            self.old_holes.append(items.run_after(self._old, old))
            self.new_holes.append(items.run_after(self._new, new))

    def _runs(self, old: list[Item], new: list[Item]) -> None:
        opcodes = _opcodes(old, new)
        for index, (tag, a, a_end, b, b_end) in enumerate(opcodes):
            was, now = old[a:a_end], new[b:b_end]
            if tag != "equal":
                self._side_by_side(was, now)
                continue
            first, last = self._landmarks([code[0] for code in opcodes], index)
            stop = max(first, len(was) - last)
            self._side_by_side(was[:first] + was[stop:], now[:first] + now[stop:])
            self._run(was[first:stop], now[first:stop])

    def _landmarks(self, tags: list[str], index: int) -> tuple[bool, bool]:
        """Whether the first and the last of some unchanged items are written out."""
        above, below = tags[index - 1] if index else None, [*tags, None][index + 1]
        if self._detail is Detail.LEAST:
            return above == "insert" and index > 1, False
        return above is not None, below is not None

    def _side_by_side(self, old: list[Item], new: list[Item], only_changed: bool = False) -> None:
        for was, now in zip(old, new, strict=True) if len(old) == len(new) else ():
            if not (only_changed and was.text == now.text):
                self.node(was.node, now.node)

    def _run(self, old: list[Item], new: list[Item]) -> None:
        if not old:
            return
        hole = self._fresh("$$$BODY") if isinstance(old[0].node, ast.stmt) else "$$$"
        self.old_holes.append(Splice(old[0].start, old[-1].end, hole))
        self.new_holes.append(Splice(new[0].start, new[-1].end, hole))
        self.old_holes += items.carried_comments(old, old)
        self.new_holes += items.carried_comments(new, old)

    def _fresh(self, name: str) -> str:
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"


def _positions(entries: list[Item]) -> int:
    placed = (n for n, item in enumerate(entries, 1) if not isinstance(item.node, ast.keyword))
    return max(placed, default=0)


def _opcodes(old: list[Item], new: list[Item]) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, [i.text for i in old], [i.text for i in new]).get_opcodes()

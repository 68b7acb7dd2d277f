"""One changed place of a file, and where it lies in the two syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.edits.rewrite.source import Source
from vllm_patchkit.model.patches import Action, Rewrite


class Site(NamedTuple):
    """A block in both files. Its first `head` and last `tail` statements are untouched."""

    old: list[ast.stmt]
    new: list[ast.stmt]
    head: int
    tail: int

    @property
    def removed(self) -> list[ast.stmt]:
        return self.old[self.head : len(self.old) - self.tail]

    @property
    def added(self) -> list[ast.stmt]:
        return self.new[self.head : len(self.new) - self.tail]

    def widened(self, above: int, below: int) -> Site | None:
        if above > self.head or below > self.tail:
            return None
        return self._replace(head=self.head - above, tail=self.tail - below)


class Change:
    """The first `prefix` and the last `suffix` characters are whole lines that both files have."""

    def __init__(self, path: str, old: Source, new: Source) -> None:
        self.path, self.old, self.new = path, old, new
        self.growth = len(new.text) - len(old.text)
        was, now = old.text.splitlines(keepends=True), new.text.splitlines(keepends=True)
        self.prefix = _common_length(was, now)
        self.suffix = _common_length(was[::-1], now[::-1])

    def rewrite(self, at: ast.AST, action: Action, code: str, find: str | None = None) -> Rewrite:
        """A rewrite that is scoped to the definitions around the old node `at`."""
        names = []
        while at in self.old.parents:
            at = self.old.parents[at]
            names += [at.name] if isinstance(at, nodes.Definition) else []
        return Rewrite(self.path, action, code, find, ".".join(reversed(names)) or None)

    def sites(self) -> list[Site]:
        """The blocks that hold the change, from the innermost outwards."""
        found = [self._site(self.old.tree.body, self.new.tree.body)]
        while len(found[-1].removed) == len(found[-1].added) == 1:
            inner = list(self._changed_blocks(found[-1].removed[0], found[-1].added[0]))
            if len(inner) != 1:
                break
            found.append(self._site(*inner[0]))
        return found[::-1]

    def _changed_blocks(
        self, old: ast.stmt, new: ast.stmt
    ) -> Iterator[tuple[list[ast.stmt], list[ast.stmt]]]:
        for was, now in zip(_blocks(old), _blocks(new), strict=False):
            if list(map(self.old.code, was)) != list(map(self.new.code, now)):
                yield was, now

    def _site(self, old: list[ast.stmt], new: list[ast.stmt]) -> Site:
        head = len(list(takewhile(self._is_above, zip(old, new, strict=False))))
        backwards = zip(old[head:][::-1], new[head:][::-1], strict=False)
        return Site(old, new, head, len(list(takewhile(self._is_below, backwards))))

    def _is_above(self, pair: tuple[ast.stmt, ast.stmt]) -> bool:
        return self.old.end(pair[0]) == self.new.end(pair[1]) < self.prefix

    def _is_below(self, pair: tuple[ast.stmt, ast.stmt]) -> bool:
        start = self.old.start(pair[0])
        is_in_suffix = len(self.old.text) - start <= self.suffix
        return is_in_suffix and self.new.start(pair[1]) == start + self.growth

    def changed_parts(self, old: ast.AST, new: ast.AST) -> list[tuple[ast.AST, ast.AST]]:
        """The pairs of nodes that hold all of a statement's change, from the innermost outwards."""
        was, now = list(_parts(old)), list(_parts(new))
        if type(old) is not type(new) or len(was) != len(now) or isinstance(old, ast.JoinedStr):
            return [(old, new)]
        pairs = zip(was, now, strict=True)
        changed = [(a, b) for a, b in pairs if self.old.code(a) != self.new.code(b)]
        if len(changed) != 1 or isinstance(changed[0][0], ast.stmt):
            return [(old, new)]
        return [*self.changed_parts(*changed[0]), (old, new)]


def _common_length(old: list[str], new: list[str]) -> int:
    common = takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))
    return sum(len(line) for line, _ in common)


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [block for owner in (statement, *clauses) for block in nodes.blocks(owner)]


def _parts(node: ast.AST) -> Iterator[ast.AST]:
    """The nearest descendants that have a position."""
    for child in ast.iter_child_nodes(node):
        yield from [child] if hasattr(child, "lineno") else _parts(child)

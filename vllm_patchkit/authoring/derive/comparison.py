"""Takes two versions of a file apart: the blocks and the nodes that hold the change."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.source import Source
from vllm_patchkit.edits.rewrite import Action, Rewrite

Block = list[ast.stmt]


class ChangedBlock(NamedTuple):
    """A block in both files. Its first `head` and last `tail` statements are untouched."""

    old: Block
    new: Block
    head: int
    tail: int

    @property
    def removed(self) -> Block:
        """The old statements between the untouched ones."""
        return self.old[self.head : len(self.old) - self.tail]

    @property
    def added(self) -> Block:
        """The new statements between the untouched ones."""
        return self.new[self.head : len(self.new) - self.tail]

    @property
    def is_one_for_one(self) -> bool:
        """Whether a single statement became another."""
        return len(self.removed) == len(self.added) == 1

    def widened(self, above: int, below: int) -> ChangedBlock | None:
        """The block with that many neighbours counted as changed, or None if it has too few."""
        if above > self.head or below > self.tail:
            return None
        return self._replace(head=self.head - above, tail=self.tail - below)


class Comparison:
    """Two versions of a file that differ in one stretch of lines.

    The first `prefix` and the last `suffix` characters are whole lines that both versions have.
    `growth` is the number of characters by which the new one is longer.
    """

    def __init__(self, path: str, old: Source, new: Source) -> None:
        self.path = path
        self.old = old
        self.new = new
        self.growth = len(new.text) - len(old.text)
        old_lines = old.text.splitlines(keepends=True)
        new_lines = new.text.splitlines(keepends=True)
        self.prefix = _common_length(old_lines, new_lines)
        self.suffix = _common_length(old_lines[::-1], new_lines[::-1])

    def rewrite(self, at: ast.AST, action: Action, code: str, find: str | None = None) -> Rewrite:
        """A rewrite whose `inside` names the definitions around the old node `at`."""
        names = []
        while at in self.old.parents:
            at = self.old.parents[at]
            if isinstance(at, nodes.Definition):
                names.append(at.name)
        inside = ".".join(reversed(names))
        return Rewrite(self.path, action, code, find, inside or None)

    def changed_blocks(self) -> list[ChangedBlock]:
        """The blocks that hold all of the change, from the innermost outwards."""
        block = self._compare_blocks(self.old.tree.body, self.new.tree.body)
        found = [block]
        while block.is_one_for_one:
            inner = self._differing_blocks(block.removed[0], block.added[0])
            if len(inner) != 1:
                break
            [(old, new)] = inner
            block = self._compare_blocks(old, new)
            found.append(block)
        return found[::-1]

    def changed_nodes(self, old: ast.AST, new: ast.AST) -> list[tuple[ast.AST, ast.AST]]:
        """The pairs of nodes that hold all of a statement's change, from the innermost outwards."""
        old_children = list(_children(old))
        new_children = list(_children(new))
        is_same_shape = type(old) is type(new) and len(old_children) == len(new_children)
        if not is_same_shape or isinstance(old, ast.JoinedStr):
            return [(old, new)]
        changed = []
        for was, now in zip(old_children, new_children, strict=True):
            if self.old.code(was) != self.new.code(now):
                changed.append((was, now))
        if len(changed) != 1:
            return [(old, new)]
        [(was, now)] = changed
        if isinstance(was, ast.stmt):
            return [(old, new)]
        return [*self.changed_nodes(was, now), (old, new)]

    def _differing_blocks(self, old: ast.stmt, new: ast.stmt) -> list[tuple[Block, Block]]:
        """The pairs of blocks directly within a statement whose code differs."""
        differing = []
        for was, now in zip(_blocks(old), _blocks(new), strict=False):
            if list(map(self.old.code, was)) != list(map(self.new.code, now)):
                differing.append((was, now))
        return differing

    def _compare_blocks(self, old: Block, new: Block) -> ChangedBlock:
        """Counts the untouched statements at both ends of a block."""
        head = 0
        for was, now in zip(old, new, strict=False):
            if not self._is_in_prefix(was, now):
                break
            head += 1
        tail = 0
        for was, now in zip(reversed(old[head:]), reversed(new[head:]), strict=False):
            if not self._is_in_suffix(was, now):
                break
            tail += 1
        return ChangedBlock(old, new, head, tail)

    def _is_in_prefix(self, old: ast.stmt, new: ast.stmt) -> bool:
        """Whether the two are the same statement, above the changed lines."""
        end = self.old.end(old)
        return end < self.prefix and self.new.end(new) == end

    def _is_in_suffix(self, old: ast.stmt, new: ast.stmt) -> bool:
        """Whether the two are the same statement, below the changed lines."""
        start = self.old.start(old)
        suffix_start = len(self.old.text) - self.suffix
        return start >= suffix_start and self.new.start(new) == start + self.growth


def _common_length(old: list[str], new: list[str]) -> int:
    """The number of characters in the lines that both lists start with."""
    length = 0
    for was, now in zip(old, new, strict=False):
        if was != now:
            break
        length += len(was)
    return length


def _blocks(statement: ast.stmt) -> list[Block]:
    """The blocks directly within a statement, with those of its `except` and `case` clauses."""
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [block for owner in (statement, *clauses) for block in nodes.blocks(owner)]


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """The nearest descendants that have a position in the file."""
    for child in ast.iter_child_nodes(node):
        if hasattr(child, "lineno"):
            yield child
        else:
            yield from _children(child)

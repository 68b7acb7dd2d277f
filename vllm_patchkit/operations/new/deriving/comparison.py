"""Takes two versions of a file apart: the blocks, nodes and list members that hold the change."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from vllm_patchkit.edits.rewrite import brackets, lexical, nodes
from vllm_patchkit.edits.rewrite.source import Source
from vllm_patchkit.model.patches import Action, Rewrite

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


class Item(NamedTuple):
    """A statement of a block, or an entry between brackets, with its offsets and its text.

    A first entry's `lead` is the text between the opening bracket and it. An entry's `tail` is
    the text after it, up to the next entry or the closing bracket.
    """

    node: Any
    start: int
    end: int
    text: str
    lead: str = ""
    tail: str = ""


def statement_items(source: Source, block: Sequence[ast.stmt]) -> list[Item]:
    """The statements of a block, each with the comments above it and beside it."""
    if not block:
        return []
    items = []
    previous_end = source.above_statement(block[0]) - 1
    for node in block:
        start = source.start(node)
        if source.starts_line(start):
            first_line = source.above_comments(start, previous_end)
            start = next(lexical.tokens(source.text, first_line)).start()
        end = source.end(node)
        rest_of_line = source.text[end : source.line_end(end)]
        if rest_of_line.lstrip().startswith("#"):
            end = source.line_end(end)
        items.append(Item(node, start, end, source.text[start:end]))
        previous_end = end
    return items


def entry_items(source: Source, owner: ast.AST) -> list[Item]:
    """The arguments, items or parameters between a node's brackets, or the names it imports."""
    if isinstance(owner, ast.ImportFrom):
        return [
            Item(name, source.start(name), source.end(name), source.code(name))
            for name in owner.names
        ]
    members = nodes.fields(owner)["elts"]
    if not members or isinstance(owner, ast.Lambda) or brackets.is_bare_tuple(source, owner):
        return []
    layout = brackets.read(source, owner)
    tail_ends = [entry.start for entry in layout.entries[1:]] + [layout.end]
    items = []
    for node, entry, tail_end in zip(members, layout.entries, tail_ends, strict=False):
        text = source.text[entry.start : entry.end]
        tail = source.text[entry.end : tail_end]
        items.append(Item(node, entry.start, entry.end, text, tail=tail))
    first = items[0]
    return [first._replace(lead=source.text[layout.start : first.start]), *items[1:]]

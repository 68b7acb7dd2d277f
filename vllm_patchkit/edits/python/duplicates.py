"""Finds what a change of a file has made twice.

Two `items` of a scope are duplicates if they have one label and can both run. So are a new
statement and an old one that has all of its words: the old one may be the new one, reworded.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.items import (
    Item,
    Kind,
    ScopePath,
    items_by_scope,
    unchanged_definitions,
)
from vllm_patchkit.edits.python.refusal import quote
from vllm_patchkit.edits.python.source import Source

_FEWEST_WORDS_OF_A_REWORDING = 5

Key = tuple[ScopePath, object]  # a scope and a label
Words = frozenset[str]


class Duplicate(NamedTuple):
    """Two items, in the order of the file."""

    first: Item
    second: Item
    is_first_new: bool = False

    @property
    def overrides(self) -> bool:
        """Whether the second takes the place of the first, and is not merely a repetition."""
        if self.first.kind is self.second.kind is Kind.IMPORT:
            return self.first.imported != self.second.imported
        return self.first.kind not in (Kind.ENTRY, Kind.STATEMENT)

    @property
    def is_in_a_row(self) -> bool:
        """Whether it is one statement, twice in a row."""
        first, second = self.first.node, self.second.node
        if self.first.kind is not Kind.STATEMENT or not nodes.same(first, second):
            return False
        owners = (self.first.holder, *nodes.all_clauses(self.first.holder))
        blocks = (block for owner in owners for block in nodes.blocks(owner))
        return any(pair == (first, second) for block in blocks for pair in pairwise(block))

    def describe(self, source: Source) -> str:
        """Words such as "`f` is defined twice (lines 3 and 9)"."""
        item = self.first
        if item.kind is Kind.STATEMENT:
            what = f"{quote(source.code(item.node).partition(chr(10))[0])} stands"
            if not nodes.same(item.node, self.second.node):
                what += ", in much the same words,"
        elif item.kind in (Kind.KEY, Kind.ENTRY):
            what = f"{quote(source.code(item.node))} stands"
        elif item.kind is self.second.kind is Kind.IMPORT:
            what = f"`{item.label}` is imported"
        else:
            what = f"`{item.label}` is defined"
        return "{} twice (lines {} and {})".format(what, *self.lines)

    @property
    def lines(self) -> list[int]:
        """The lines of the two."""
        return [getattr(item.node, "lineno", 1) for item in (self.first, self.second)]


def new_duplicates(
    before: Source, after: Source, with_statements: bool = True
) -> dict[Key, Duplicate]:
    """The duplicates that a change has made of what `before` had.

    New code may repeat itself, and the duplicates that were there do not count.
    """
    unchanged = unchanged_definitions(before, after)

    def items_of(source: Source) -> dict[ScopePath, list[Item]]:
        return items_by_scope(
            source, lambda node: source.whole_text(node) in unchanged, with_statements
        )

    old_scopes = items_of(before)
    made = {}
    for path, items in items_of(after).items():
        old = _by_label(old_scopes[path])
        for label, new in _by_label(items).items():
            if len(new) < 2:
                continue
            # Code that leaves its `if` is new to the code that always runs.
            always = [[item for item in side if not item.branches] for side in (old[label], new)]
            if pair := _new_duplicate(old[label], new) or _new_duplicate(*always):
                made[path, label] = pair
        for words, pair in _rewordings(old_scopes[path], items):
            made[path, words] = pair
    return made


def has_overrides(source: Source, code: set[ast.AST]) -> bool:
    """Whether one of the nodes in `code` takes the place of something, or has its own taken.

    `code` must also have the definitions that hold those nodes.
    """
    for items in items_by_scope(source, lambda node: node not in code, False).values():
        for alike in _by_label(items).values():
            is_in_code = any(item.node in code for item in alike)
            if is_in_code and any(pair.overrides for pair in _duplicates(alike)):
                return True
    return False


def _by_label(items: list[Item]) -> dict[object, list[Item]]:
    found = defaultdict(list)
    for item in items:
        found[item.label].append(item)
    return found


# Items with one label


def _new_duplicate(old: list[Item], new: list[Item]) -> Duplicate | None:
    """The worst duplicate among the items of one label, if there are more than before."""
    if not 0 < len(old) < len(new):
        return None
    pairs = _duplicates(new)
    if len(pairs) <= len(_duplicates(old)):
        return None
    known = {(nodes.fingerprint(item.node), item.imported) for item in old}
    found = []
    for first, second, _ in pairs:
        is_known = [
            (nodes.fingerprint(each.node), each.imported) in known for each in (first, second)
        ]
        is_first_new = is_known == [False, True]
        added, other = (first, second) if is_first_new else (second, first)
        # A new value under a further condition refines the old one.
        is_refinement = not added.branches.items() <= other.branches.items()
        if not (is_refinement and added.kind is other.kind is Kind.ASSIGNMENT):
            found.append(Duplicate(first, second, is_first_new))
    return max(found, key=lambda pair: pair.overrides, default=None)


def _duplicates(items: list[Item]) -> list[Duplicate]:
    """Each of these items of one label that duplicates an earlier one, with that one."""
    found = []
    earlier: dict[ast.AST, list[Item]] = defaultdict(list)
    for second in items:
        for first in earlier[second.holder]:
            if _can_both_run(first, second) and not _is_meant(first, second):
                found.append(Duplicate(first, second))
                break
        earlier[second.holder].append(second)
    return found


def _can_both_run(first: Item, second: Item) -> bool:
    return all(second.branches.get(fork, taken) == taken for fork, taken in first.branches.items())


def _is_meant(first: Item, second: Item) -> bool:
    """Whether Python code usually has one thing twice in this way."""
    if first.kind is Kind.ENTRY and isinstance(first.holder, ast.List | ast.Tuple):
        return len(first.holder.elts) == 2  # a pair, such as the two sides of a square
    if first.kind is second.kind is Kind.IMPORT:
        # `import a.b` and `import a.c` both bind `a`, to the same module.
        is_plain = all(_is_plain_import(item) for item in (first, second))
        return is_plain and first.imported != second.imported
    if first.kind is second.kind is Kind.ASSIGNMENT:
        is_loop = any(nodes.inner_clauses(item.node) for item in (first, second))
        is_local = isinstance(first.holder, nodes.Function) and "." not in str(first.label)
        are_declarations = all(isinstance(item.node, ast.AnnAssign) for item in (first, second))
        if is_loop or (is_local and not are_declarations):
            return True  # a variable, and no constant or field
        if first.branches != second.branches and _is_default(first.node):
            return True
    if isinstance(first.node, nodes.Definition) and _is_overload(first.node):
        # An overload goes before the function, and beside those with other parameters.
        if not isinstance(second.node, nodes.Definition) or not _is_overload(second.node):
            return True
        return not nodes.same(getattr(first.node, "args", None), getattr(second.node, "args", None))
    if isinstance(second.node, nodes.Definition) and _builds_on(second.node, str(second.label)):
        # A setter follows its property, but not another setter.
        decorators = getattr(first.node, "decorator_list", None)
        return not nodes.same(decorators, second.node.decorator_list)
    return second.kind is Kind.ASSIGNMENT and _builds_on(second.node, str(second.label))


def _is_default(assignment: ast.AST) -> bool:
    """Whether it sets `None`, `False` or the like, which a later branch is to replace."""
    value = getattr(assignment, "value", None)
    return value is None or (isinstance(value, ast.Constant) and value.value in (None, 0, 1, ""))


def _is_plain_import(item: Item) -> bool:
    return (
        isinstance(item.node, ast.alias)
        and not item.node.asname
        and item.node.name == item.imported
    )


def _is_overload(definition: nodes.Definition) -> bool:
    return any("overload" in nodes.header_words(each) for each in definition.decorator_list)


def _builds_on(statement: ast.AST, name: str) -> bool:
    """Whether the statement reads the name that it binds, as `@x.setter` and `f = wrap(f)` do."""
    for node in nodes.header_nodes(statement):
        match node:
            case ast.Name(found, ast.Load()) if found == name:
                return True
            case ast.Attribute(ast.Name("self"), found, ast.Load()) if f"self.{found}" == name:
                return True
    return False


# Statements in other words


def _rewordings(old: list[Item], new: list[Item]) -> Iterator[tuple[Words, Duplicate]]:
    """Each new statement of a scope whose words all stand in one that it keeps, with that one."""
    had, has = _by_words(old), _by_words(new)
    removed = had.keys() - has.keys()
    for words, alike in has.items():
        if len(alike) <= len(had.get(words, ())):
            continue
        if any(2 * len(words & other) >= len(words | other) for other in removed):
            continue  # an old statement, changed
        fuller = [(other, kept) for other in had if words <= other for kept in has.get(other, ())]
        for added, (other, kept) in product(alike, fuller):
            is_long = len(words) >= _FEWEST_WORDS_OF_A_REWORDING and len(other) <= 2 * len(words)
            if (is_long or _has_more_arguments(kept, added)) and _may_repeat(added, kept):
                in_order = sorted((kept, added), key=lambda item: getattr(item.node, "lineno", 0))
                yield words, Duplicate(in_order[0], in_order[1])
                break


def _has_more_arguments(kept: Item, added: Item) -> bool:
    """Whether the two statements are one call, to which `kept` passes further arguments."""
    longer, shorter = (getattr(item.node, "value", None) for item in (kept, added))
    if not isinstance(longer, ast.Call) or not isinstance(shorter, ast.Call):
        return False
    targets = [getattr(item.node, "targets", None) for item in (kept, added)]
    theirs, ours = (set(map(nodes.fingerprint, nodes.fields(c)["elts"])) for c in (longer, shorter))
    return nodes.same(*targets) and nodes.same(longer.func, shorter.func) and ours < theirs


def _may_repeat(added: Item, kept: Item) -> bool:
    if added.node is kept.node or isinstance(added.node, ast.Return):
        return False
    return added.holder is kept.holder and _can_both_run(added, kept)


def _by_words(items: list[Item]) -> dict[Words, list[Item]]:
    statements = {item.node: item for item in items if item.kind is Kind.STATEMENT}
    found: dict[Words, list[Item]] = {}
    for item in statements.values():
        found.setdefault(_words(item.node), []).append(item)
    return found


def _words(statement: ast.AST) -> Words:
    """The names of a statement and the words of its strings, less those of an `elif` or `else`."""
    parts = [statement.test, *statement.body] if isinstance(statement, ast.If) else [statement]
    words: set[object] = set()
    for part in parts:
        words.update(*map(nodes.header_words, nodes.all_clauses(part)))
    found = re.findall(r"\w+", " ".join(map(str, words)))
    # Upstream often changes which kind of error it raises.
    return frozenset(word for word in found if word != "self" and not word.endswith("Error"))

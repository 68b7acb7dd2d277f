"""Finds what a scope has twice, and what a change of a file has made twice.

A scope is a module, a class or a function. Its items are the names that it binds, its statements,
and the entries of its literals. Two items are duplicates if they have one label and can both run.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.refusal import RefusalError, quote
from vllm_patchkit.edits.python.source import Source


class Kind(Enum):
    """What an item is."""

    DEFINITION = auto()
    IMPORT = auto()
    ASSIGNMENT = auto()
    KEY = auto()
    ENTRY = auto()  # of a list or a set; a decorator is one too
    STATEMENT = auto()


class Item(NamedTuple):
    """One thing that a scope has. `holder` is its literal, or else its scope.

    `branches` has the branch that it stands in, for each `if`, `try` and `match` around it.
    """

    kind: Kind
    label: object
    node: ast.AST
    holder: ast.AST
    branches: dict[ast.AST, int]
    imported: str | None = None  # what an import loads


class Duplicate(NamedTuple):
    """Two items, in the order of the file."""

    first: Item
    second: Item

    @property
    def overrides(self) -> bool:
        """Whether the second takes the place of the first, and is not merely a repetition."""
        if self.first.kind is self.second.kind is Kind.IMPORT:
            return self.first.imported != self.second.imported
        return self.first.kind not in (Kind.ENTRY, Kind.STATEMENT)

    def describe(self, source: Source) -> str:
        """Words such as "`f` is defined twice (lines 3 and 9)"."""
        item = self.first
        if item.kind is Kind.STATEMENT:
            what = f"{quote(source.code(item.node).partition(chr(10))[0])} stands"
        elif item.kind is Kind.KEY:
            what = f"the key {quote(source.code(item.node))} stands"
        elif item.kind is Kind.ENTRY:
            what = f"{quote(source.code(item.node))} stands"
        elif item.kind is self.second.kind is Kind.IMPORT:
            what = f"`{item.label}` is imported"
        else:
            what = f"`{item.label}` is defined"
        return "{} twice (lines {} and {})".format(what, *self.lines)

    @property
    def lines(self) -> list[int]:
        """The lines of the two."""
        return [getattr(item.node, "lineno", 1) for item in self]


Key = tuple[tuple[str, ...], object]  # the names of a scope and those around it, and a label


def new_duplicates(before: Source, after: Source) -> dict[Key, Duplicate]:
    """The duplicates that a change has made of what `before` had.

    New code may repeat itself, and the duplicates that were there do not count.
    """
    unchanged = _definition_texts(before) & _definition_texts(after)
    new = _items(after, unchanged)
    found = {key: pairs for key, items in new.items() if (pairs := _duplicates(items))}
    if not found:
        return {}
    old = _items(before, unchanged)
    made = {}
    for key, pairs in found.items():
        if 0 < len(old[key]) < len(new[key]) and len(pairs) > len(_duplicates(old[key])):
            made[key] = max(pairs, key=lambda pair: pair.overrides)
    return made


def refuse_new_duplicates(before: Source, after: Source) -> None:
    """Raises RefusalError if the change has made anything twice."""
    for duplicate in new_duplicates(before, after).values():
        lines = duplicate.lines
        message = f"in the result, {duplicate.describe(after)}"
        raise RefusalError(message, "keep one of the two", lines[0], after.excerpt(lines))


def has_overrides(source: Source) -> bool:
    """Whether anything in the file takes the place of something else."""
    every_item = _items(source, set(), with_statements=False).values()
    return any(pair.overrides for items in every_item for pair in _duplicates(items))


# Which items are duplicates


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
    """Whether Python code usually binds one name twice in this way."""
    if first.kind is second.kind is Kind.IMPORT:
        # `import a.b` and `import a.c` both bind `a`, to the same module.
        is_plain = all(_is_plain_import(item) for item in (first, second))
        return is_plain and first.imported != second.imported
    if first.kind is second.kind is Kind.ASSIGNMENT:
        is_loop = any(nodes.inner_clauses(item.node) for item in (first, second))
        if is_loop or isinstance(first.holder, nodes.Function) or first.branches != second.branches:
            return True  # a variable, and no constant or field
    if isinstance(first.node, nodes.Definition) and _is_overload(first.node):
        return not (
            isinstance(second.node, nodes.Definition) and nodes.same(first.node, second.node)
        )
    if isinstance(second.node, nodes.Definition) and _builds_on(second.node, str(second.label)):
        # A setter follows its property, but not another setter.
        decorators = getattr(first.node, "decorator_list", None)
        return not nodes.same(decorators, second.node.decorator_list)
    return second.kind is Kind.ASSIGNMENT and _builds_on(second.node, str(second.label))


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
    every_node = nodes.header_nodes(statement)
    reads = (n for n in every_node if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load))
    return any(node.id == name for node in reads)


# The items of a file


def _definition_texts(source: Source) -> set[tuple[str, ...]]:
    every_clause = nodes.all_clauses(source.tree)
    return {_text(source, each) for each in every_clause if isinstance(each, nodes.Definition)}


def _text(source: Source, definition: nodes.Definition) -> tuple[str, ...]:
    return tuple(source.lines[definition.lineno - 1 : definition.end_lineno])


def _items(
    source: Source, unchanged: set[tuple[str, ...]], with_statements: bool = True
) -> dict[Key, list[Item]]:
    """The items of each scope whose text is not among the `unchanged`, in the order of the file."""
    items: dict[Key, list[Item]] = defaultdict(list)
    scopes: list[tuple[tuple[str, ...], ast.AST]] = [((), source.tree)]
    for path, scope in scopes:
        for statement, branches in _statements(scope):
            found = [*_bindings(statement, scope, branches), *_entries(statement)]
            if with_statements:
                for label in _labels(statement, source.owner(statement)):
                    found.append(Item(Kind.STATEMENT, label, statement, scope, branches))
            for item in found:
                items[path, item.label].append(item)
            if (
                isinstance(statement, nodes.Definition)
                and _text(source, statement) not in unchanged
            ):
                scopes.append(((*path, statement.name), statement))
    return items


def _statements(scope: ast.AST) -> Iterator[tuple[ast.stmt, dict[ast.AST, int]]]:
    """The scope's own statements, each with the branches that it stands in."""
    branches: dict[ast.AST, dict[ast.AST, int]] = defaultdict(dict)
    for statement in nodes.own_statements(scope):
        outer = branches[statement]
        yield statement, outer
        for block in nodes.blocks(statement):
            branches.update(dict.fromkeys(block, outer))
        for number, block in enumerate(_alternatives(statement)):
            branches.update({inner: {**outer, statement: number} for inner in block})


def _alternatives(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a statement, of which only one runs to its end."""
    match statement:
        case ast.If():
            return [statement.body, statement.orelse]
        case ast.Try() | ast.TryStar():
            return [statement.body + statement.orelse, *(each.body for each in statement.handlers)]
        case ast.Match():
            return [case.body for case in statement.cases]
    return []


def _bindings(statement: ast.stmt, scope: ast.AST, branches: dict[ast.AST, int]) -> Iterator[Item]:
    """The names that a statement's header binds. `_` is a name that nobody reads."""
    if isinstance(statement, nodes.Definition):
        if statement.name != "_":
            yield Item(Kind.DEFINITION, statement.name, statement, scope, branches)
    elif isinstance(statement, ast.Import):
        for alias in statement.names:
            name = alias.asname or alias.name.partition(".")[0]
            yield Item(Kind.IMPORT, name, alias, scope, branches, alias.name)
    elif isinstance(statement, ast.ImportFrom):
        module = "." * statement.level + (statement.module or "")
        for alias in statement.names:
            name = alias.asname or alias.name.replace("*", f"{module}.*")
            yield Item(Kind.IMPORT, name, alias, scope, branches, f"{module}.{alias.name}")
    else:
        for name in sorted(_assigned_names(statement, scope) - {"_"}):
            yield Item(Kind.ASSIGNMENT, name, statement, scope, branches)


def _assigned_names(statement: ast.stmt, scope: ast.AST) -> set[str]:
    targets: list[object] = []
    match statement:
        case ast.Assign():
            targets += statement.targets
        case ast.For() | ast.AsyncFor():
            targets.append(statement.target)
        case ast.With() | ast.AsyncWith():
            targets += [item.optional_vars for item in statement.items]
        # An annotation alone makes a field in a class, and nothing elsewhere.
        case ast.AnnAssign() if statement.value or isinstance(scope, ast.ClassDef):
            targets.append(statement.target)
    names = (node for node in nodes.descendants(targets) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _entries(statement: ast.stmt) -> Iterator[Item]:
    """The keys of the statement's dicts, its decorators, and the entries of its lists of names."""
    for holder in nodes.header_nodes(statement):
        kind = Kind.ENTRY
        entries: list[ast.expr] = []
        match holder:
            case ast.Dict():
                kind, entries = Kind.KEY, [key for key in holder.keys if key]
            case ast.Set():
                entries = holder.elts
            case ast.List() | ast.Tuple():
                entries = [entry for entry in holder.elts if _is_listed_once(entry, holder)]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                entries = holder.decorator_list
        for entry in entries:
            yield Item(kind, (kind, nodes.fingerprint(entry)), entry, holder, {})


def _is_listed_once(entry: ast.expr, holder: ast.AST) -> bool:
    """Whether it is a word, or in a list a name such as `Kind.FP8`. Sizes and types may repeat."""
    match entry:
        case ast.Constant(str(text)):
            return len(text) > 1
        case ast.Name(name) | ast.Attribute(ast.Name(name)):
            return isinstance(holder, ast.List) and name[0].isupper() and not name.isupper()
    return False


def _labels(statement: ast.stmt, owner: ast.AST) -> Iterator[object]:
    """What makes two statements the same. `owner` is the clause that holds this one."""
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
            return
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return
        case ast.Expr(ast.Call(callee, [ast.Constant(str(name)), *_])) if name.startswith("-"):
            yield nodes.fingerprint(callee), name  # a command-line option
    if _has_effect(statement):
        yield nodes.fingerprint(statement)
    else:
        # `return x` or `x = None` under another condition is another thing.
        yield nodes.fingerprint(statement), _condition(statement, owner)


def _has_effect(statement: ast.stmt) -> bool:
    """Whether running the statement twice may differ from running it once."""
    if isinstance(statement, ast.Return):
        return False
    if isinstance(statement, ast.AugAssign) or nodes.inner_clauses(statement):
        return True
    if isinstance(statement, ast.Assign):
        read = set(map(nodes.fingerprint, nodes.header_nodes(statement.value)))
        if any(nodes.fingerprint(target) in read for target in statement.targets):
            return True
    return any(isinstance(node, ast.Call | ast.Await | ast.Yield) for node in ast.walk(statement))


def _condition(statement: ast.stmt, owner: ast.AST) -> object:
    """What decides whether a statement runs: the header above it, and which block it is in."""
    if isinstance(owner, ast.Module | nodes.Definition):
        return None
    return nodes.header_words(owner), statement in getattr(owner, "body", ())

"""Lists what each scope of a file has: the names that it binds, its statements, and their entries.

A scope is a module, a class or a function. Items with one label are the same thing to it.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from types import UnionType
from typing import NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.source import Source

# The branch that a statement stands in, for each `if`, `try` and `match` around it.
Branches = dict[ast.AST, int]
# The names of a scope and of those around it, from the outside in.
ScopePath = tuple[str, ...]

_CONSTRUCTORS = ("__init__", "__post_init__")
_EXITS = ast.Return | ast.Raise | ast.Continue | ast.Break
_WITHOUT_ENTRIES = (ast.Name, ast.Attribute, ast.Constant, ast.Call)  # most nodes are
_NAME = re.compile(r"\w[\w.:-]*")
_WORDS_OF_A_MESSAGE = 5  # an error's text of this length is not there twice by chance


class Kind(Enum):
    """What an item is."""

    DEFINITION = auto()
    IMPORT = auto()
    ASSIGNMENT = auto()
    KEY = auto()  # of a dict, or an option of a parser
    ENTRY = auto()  # of a list, a set, an `and` or an `elif` chain; also a decorator or a base
    STATEMENT = auto()


class Item(NamedTuple):
    """One thing that a scope has. `holder` is its literal, or else its scope."""

    kind: Kind
    label: object
    node: ast.AST
    holder: ast.AST
    branches: Branches
    imported: str | None = None  # what an import loads


def items_by_scope(
    source: Source, is_left_out: Callable[[nodes.Definition], bool], with_statements: bool = True
) -> dict[ScopePath, list[Item]]:
    """The items of each scope, in order. A definition that `is_left_out` is just a name.

    Without `with_statements`, only the items that can override another are sure to be there.
    """
    items: dict[ScopePath, list[Item]] = defaultdict(list)
    scopes: list[tuple[ScopePath, ast.AST]] = [((), source.tree)]
    for path, scope in scopes:
        for statement, branches in _statements(scope):
            items[path] += _bindings(statement, scope, branches)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                continue
            if isinstance(statement, nodes.Definition):
                if is_left_out(statement):
                    continue
                scopes.append(((*path, statement.name), statement))
            if with_statements or "{" in source.whole_text(statement):  # only a dict has keys
                items[path] += _entries(statement, source)
            for parser, option in _options(statement):
                items[path].append(Item(Kind.KEY, (parser, option.value), option, scope, branches))
            if with_statements:
                for label in _labels(statement, scope, source):
                    items[path].append(Item(Kind.STATEMENT, label, statement, scope, branches))
    return items


def unchanged_definitions(before: Source, after: Source) -> set[str]:
    """The texts of the functions and classes that both files have, but not of those within."""
    unchanged: set[str] = set()
    old: list[ast.AST] = [before.tree]
    new: list[ast.AST] = [after.tree]
    while old and new:
        had, has = _inner_definitions(before, old), _inner_definitions(after, new)
        unchanged |= had.keys() & has.keys()
        old = [had[text] for text in had.keys() - unchanged]
        new = [has[text] for text in has.keys() - unchanged]
    return unchanged


def _inner_definitions(source: Source, scopes: list[ast.AST]) -> dict[str, ast.AST]:
    statements = (each for scope in scopes for each in nodes.own_statements(scope))
    definitions = (each for each in statements if isinstance(each, nodes.Definition))
    return {source.whole_text(each): each for each in definitions}


def _statements(scope: ast.AST) -> Iterator[tuple[ast.stmt, Branches]]:
    """The scope's own statements, each with the branches that it stands in."""
    branches: dict[ast.AST, Branches] = defaultdict(dict)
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


def _bindings(statement: ast.stmt, scope: ast.AST, branches: Branches) -> Iterator[Item]:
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
    """The names that it assigns; in a constructor also attributes, such as `self.size`."""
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
    names = set()
    for node in nodes.descendants(targets):
        match node:
            case ast.Name(name, ast.Store()):
                names.add(name)
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                if getattr(scope, "name", None) in _CONSTRUCTORS:
                    names.add(f"self.{name}")
    return names


def _entries(statement: ast.stmt, source: Source) -> Iterator[Item]:
    """The statement's dict keys, and the entries of its lists in which none may repeat."""
    header = nodes.header_nodes(statement)
    for holder in (node for node in header if not isinstance(node, _WITHOUT_ENTRIES)):
        kind = Kind.ENTRY
        entries: list[ast.expr] = []
        match holder:
            case ast.Dict():
                kind, entries = Kind.KEY, [key for key in holder.keys if key]
            case ast.Set():
                entries = holder.elts
            case ast.List() | ast.Tuple():
                entries = [entry for entry in holder.elts if _is_listed_once(entry, holder)]
            case ast.BoolOp():
                entries = holder.values
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                entries = holder.decorator_list
            case ast.ClassDef():
                entries = holder.decorator_list + holder.bases
            case ast.If() if getattr(source.owner(holder), "orelse", None) != [holder]:
                entries = _tests(holder)
        for entry in entries:
            yield Item(kind, (kind, nodes.fingerprint(entry)), entry, holder, {})


def _tests(statement: ast.If) -> list[ast.expr]:
    tests = [statement.test]
    while len(statement.orelse) == 1 and isinstance(statement.orelse[0], ast.If):
        statement = statement.orelse[0]
        tests.append(statement.test)
    return tests


def _is_listed_once(entry: ast.expr, holder: ast.AST) -> bool:
    """Whether it is a word, or in a list anything but a constant. Sizes and types may repeat."""
    if isinstance(entry, ast.Constant):
        return isinstance(entry.value, str) and len(entry.value) > 1
    return isinstance(holder, ast.List) and not isinstance(entry, ast.UnaryOp)


def _options(statement: ast.stmt) -> Iterator[tuple[str, ast.Constant]]:
    """The parser and the names of the command-line option that the statement adds."""
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(parser, "add_argument"), arguments)):
            names = (each for each in arguments if isinstance(each, ast.Constant))
            yield from ((ast.unparse(parser), name) for name in names)


def _labels(statement: ast.stmt, scope: ast.AST, source: Source) -> Iterator[object]:
    """Each thing that makes another statement the same as this one."""
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()):
            return
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return
        case ast.Expr(ast.Call(callee, [ast.Constant(str(name)), *_])) if _NAME.fullmatch(name):
            yield nodes.fingerprint(callee), name  # as in `register("new", ...)`
        case ast.Return() if _condition(statement, source) is None:
            return  # only the first of them runs
    if not isinstance(scope, nodes.Function):
        yield from (("key", nodes.fingerprint(each)) for each in _keys_set(statement))
    # Two groups of one parser cannot have the same option either.
    yield from (("option", option.value) for _, option in _options(statement))
    if isinstance(statement, ast.Raise | ast.Assert):
        texts = sorted(word for word in nodes.header_words(statement) if isinstance(word, str))
        if message := [text for text in texts if len(text.split()) >= _WORDS_OF_A_MESSAGE]:
            yield "message", *message

    code: ast.AST = statement
    if isinstance(statement, ast.AugAssign):  # `x *= 2` is `x = x * 2`
        value = ast.BinOp(statement.target, statement.op, statement.value)
        code = ast.Assign([statement.target], value)
    if _has_effect(code) and not _is_on_a_way_out(statement, source):
        yield nodes.fingerprint(code)
    else:
        # `return x` or `x = None` under another condition is another thing.
        yield nodes.fingerprint(code), _condition(statement, source)


def _keys_set(statement: ast.stmt) -> list[ast.Subscript]:
    """`MODELS["new"]`, for an assignment to that and for `MODELS = {"new": ...}` alike."""
    match statement:
        case ast.Assign([ast.Subscript(_, ast.Constant(str())) as target]):
            return [target]
        case ast.Assign([table], ast.Dict(keys)) | ast.AnnAssign(table, _, ast.Dict(keys)):
            return [ast.Subscript(table, key, ast.Store()) for key in keys if key]
    return []


def _has_effect(statement: ast.AST) -> bool:
    """Whether running the statement twice may differ from running it once."""
    if isinstance(statement, _EXITS):
        return False
    if nodes.inner_clauses(statement):
        return True
    every_node = nodes.header_nodes(statement)
    if any(isinstance(node, ast.Call | ast.Await | ast.Yield) for node in every_node):
        return True
    if not isinstance(statement, ast.Assign):
        return False
    read = nodes.header_nodes(statement.value)
    return any(nodes.same(target, node) for target in statement.targets for node in read)


def _is_on_a_way_out(statement: ast.stmt, source: Source) -> bool:
    """Whether it is directly under an `if` that ends by leaving, so that no later copy runs."""
    owner = source.owner(statement)
    if not isinstance(owner, ast.If) or statement.lineno > source.last_line(owner.body[-1]):
        return False
    return isinstance(owner.body[-1], _EXITS)


def _condition(statement: ast.stmt, source: Source) -> object:
    """What decides whether a statement runs: the test above it, and which branch it is in."""
    forks = ast.If | ast.While | ast.ExceptHandler | ast.match_case
    fork = _nearest(statement, source, forks | nodes.Definition)
    if not isinstance(fork, forks):
        return None
    return nodes.header_words(fork), statement.lineno <= source.last_line(fork.body[-1])


def _nearest(statement: ast.stmt, source: Source, kinds: UnionType) -> ast.AST | None:
    """The innermost clause of these kinds that holds the statement."""
    return next((each for each in source.ancestors(statement)[1:] if isinstance(each, kinds)), None)

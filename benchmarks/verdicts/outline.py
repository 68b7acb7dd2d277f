"""What the oracle counts in a Python file, scope by scope. It uses `ast` alone."""

import ast
import copy
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")


class Statement(NamedTuple):
    """A simple statement, or the header of a compound one."""

    node: ast.AST
    block: int  # the same for the statements of one block
    in_function: bool


class Counts(NamedTuple):
    """Counts for some scopes. Each key starts with its scope's dotted name."""

    statements: Counter  # whole statements, without their layout
    heads: Counter  # what a statement assigns, calls or defines
    parts: Counter  # names, constants and operators, each with its place in its statement
    words: Counter  # the same, without the place
    entries: Counter  # keys, items, keywords, parameters and options
    repeats: Counter  # what stands again in the same block, dict or list


class Outline:
    """The statements of a file, by the definition that holds them. Raises SyntaxError."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self.scopes: dict[str, list[Statement]] = defaultdict(list)
        self._add_blocks(ast.parse(text), "", in_function=False)

    def _add_blocks(self, owner: ast.AST, scope: str, in_function: bool) -> None:
        for field in BLOCKS:
            block = getattr(owner, field, ())
            for node in block:
                self.scopes[scope].append(Statement(node, id(block), in_function))
                if isinstance(node, DEFINITIONS):
                    inner = f"{scope}.{node.name}".lstrip(".")
                    self._add_blocks(node, inner, not isinstance(node, ast.ClassDef))
                else:
                    self._add_blocks(node, scope, in_function)

    def scopes_that_differ(self, other: "Outline") -> set[str]:
        """The scopes whose own statements are not the same in both files."""
        return {
            scope
            for scope in self.scopes.keys() | other.scopes.keys()
            if self._source(scope) != other._source(scope)
            and self._code(scope) != other._code(scope)
        }

    def _source(self, scope: str) -> list[list[str]]:
        """The lines of each statement, which are much quicker to compare than its code."""
        found = []
        for node, _, _ in self.scopes.get(scope, ()):
            if isinstance(node, ast.match_case):
                start = node.pattern.lineno
            else:
                start = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            stop = node.body[0].lineno if hasattr(node, "body") else node.end_lineno
            found.append(self._lines[start - 1 : stop])
        return found

    def _code(self, scope: str) -> list[str]:
        return [ast.dump(_header(each.node)) for each in self.scopes.get(scope, ())]

    def counts(self, scopes: set[str]) -> Counts:
        counts = Counts(*(Counter() for _ in Counts._fields))
        for scope in scopes:
            members = Counter()
            for statement in self.scopes.get(scope, ()):
                header = _header(statement.node)
                head = _head(header)
                counts.statements[scope, head, ast.unparse(header)] += 1
                counts.heads[scope, head] += 1
                for place, word in _parts(header, ()):
                    counts.parts[scope, head, place, word] += 1
                    counts.words[scope, word] += 1
                members.update(set(_members(statement)))
                for holder, entry in _entries(header):
                    members[holder, entry] += 1
                    counts.entries[scope, entry] += 1
            for (_, what), count in members.items():
                if count > 1:
                    counts.repeats[scope, what] += count - 1
        return counts


def _header(node: ast.AST) -> ast.AST:
    """The statement without its blocks."""
    header = copy.copy(node)
    for field in BLOCKS:
        if hasattr(header, field):
            setattr(header, field, [])
    return header


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return node.targets
    if isinstance(node, ast.AnnAssign | ast.AugAssign):
        return [node.target]
    return []


def _head(node: ast.AST) -> str:
    """What stays of a statement when its values are changed."""
    if isinstance(node, DEFINITIONS):
        return f"def {node.name}"
    if targets := _targets(node):
        return f"{ast.unparse(targets[0])} ="
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return f"{ast.unparse(node.value.func)}({_option(node.value) or ''})"
    if isinstance(node, ast.ImportFrom):
        return f"from {'.' * node.level}{node.module or ''}"
    return type(node).__name__


def _parts(node: ast.AST, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each word of the node with the way to it, which leaves out positions in lists."""
    if isinstance(node, ast.Constant):
        yield place, repr(node.value)
        return
    words = [value for _, value in ast.iter_fields(node) if isinstance(value, str)]
    if isinstance(node, ast.Global | ast.Nonlocal):
        words = node.names
    for word in words or [type(node).__name__]:
        yield place, word
    if isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values, strict=True):
            name = ast.unparse(key) if key else "**"
            yield place, name
            yield from _parts(value, (*place, name))
        return
    if isinstance(node, ast.Call):
        words = [ast.unparse(node.func)]
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and not isinstance(child, ast.expr_context):
                yield from _parts(child, (*place, *words, field))


def _members(statement: Statement) -> Iterator[tuple[int, str]]:
    """What the statement adds to its block. A function may well assign a name twice."""
    node, block, in_function = statement
    if isinstance(node, DEFINITIONS):
        yield block, f"the name {node.name}"
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            yield block, f"the name {alias.asname or alias.name}"
    elif _targets(node) and not in_function and not isinstance(node, ast.AugAssign):
        for target in _targets(node):
            yield block, f"the name {ast.unparse(target)}"
    elif not _is_string(node) and not isinstance(node, ast.match_case | ast.ExceptHandler):
        yield block, f"the statement {ast.unparse(node)}"


def _is_string(node: ast.AST) -> bool:
    """Whether it is a docstring, which two fields may share."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _entries(header: ast.AST) -> Iterator[tuple[int, str]]:
    """The keys, items, keywords, parameters and options in a statement, each with its holder."""
    for node in ast.walk(header):
        if isinstance(node, ast.Dict):
            yield from ((id(node), f"the key {ast.unparse(key)}") for key in node.keys if key)
        elif isinstance(node, ast.List | ast.Set | ast.Tuple):
            yield from ((id(node), f"the item {ast.unparse(item)}") for item in node.elts)
        elif isinstance(node, ast.arguments):
            for each in [*node.posonlyargs, *node.args, *node.kwonlyargs]:
                yield id(node), f"the parameter {each.arg}"
        elif isinstance(node, ast.Call):
            yield from ((id(node), f"the keyword {each.arg}") for each in node.keywords if each.arg)
            if option := _option(node):
                yield 0, f"the option {option}"  # its holder is the whole scope


def _option(call: ast.Call) -> str | None:
    """The command-line option that the call registers."""
    if getattr(call.func, "attr", None) == "add_argument" and call.args:
        return ast.unparse(call.args[0])
    return None

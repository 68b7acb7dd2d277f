"""Finds a pattern in a syntax tree.

All ways to match advance together, and those that cannot differ later are merged. So runs cost
polynomial time; only repeated captures keep ways apart, and a budget bounds those.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from vllm_patchkit.edits.rewrite import nodes
from vllm_patchkit.edits.rewrite.pattern import Pattern, run_name, single_name
from vllm_patchkit.edits.rewrite.refusal import RefusalError

MOST_REPEAT_STEPS = 50_000


class Capture(NamedTuple):
    """A slice of a list of nodes. `owner` is set where that list stands in the owner's brackets."""

    siblings: Sequence[Any]
    start: int
    stop: int
    owner: ast.AST | None = None

    @property
    def items(self) -> list[Any]:
        return list(self.siblings[self.start : self.stop])


Captures = dict[str, Capture]
_Way = tuple[int, Captures]


class Match(NamedTuple):
    """One expression, or a run of statements."""

    nodes: Sequence[Any]
    captures: Captures

    @property
    def line(self) -> int:
        return int(self.nodes[0].lineno)


class Matcher:
    def __init__(self, pattern: Pattern) -> None:
        self._repeated = pattern.repeated
        self._steps = 0

    def node(self, wanted: Any, found: Any, known: Captures) -> list[Captures]:
        """Every distinct way in which `found` is `wanted`."""
        if name := single_name(wanted) or run_name(wanted):
            return [] if found is None else self._bind(name, Capture([found], 0, 1), known)
        if type(wanted) is not type(found) and not _is_any_braces(wanted, found):
            return []
        if isinstance(wanted, ast.Constant):
            return [known] if nodes.same(wanted.value, found.value) else []
        if isinstance(wanted, ast.AST):
            return self._fields(wanted, found, known)
        return [known] if wanted == found else []

    def _fields(self, wanted: ast.AST, found: ast.AST, known: Captures) -> list[Captures]:
        ways, theirs = [known], nodes.fields(found)
        for name, value in nodes.fields(wanted).items():
            if isinstance(value, list):
                owner = found if name == "elts" else None
                ends = self.prefix(value, theirs[name], [(0, way) for way in ways], owner)
                ways = [way for end, way in ends if end == len(theirs[name])]
            else:
                ways = [new for way in ways for new in self.node(value, theirs[name], way)]
            if not ways:
                break
        return ways

    def prefix(
        self,
        wanted: Sequence[Any],
        found: Sequence[Any],
        ways: list[_Way],
        owner: ast.AST | None = None,
    ) -> list[_Way]:
        """Advance each way through `found` by all of `wanted`."""
        for item in wanted:
            if name := run_name(item):
                ways = self._merged(self._runs(name, found, ways, owner))
            else:
                ways = self._merged(
                    (at + 1, new)
                    for at, way in ways
                    if at < len(found)
                    for new in self.node(item, found[at], way)
                )
            if not ways:
                break
        return ways

    def _runs(
        self, name: str, found: Sequence[Any], ways: list[_Way], owner: ast.AST | None
    ) -> Iterator[_Way]:
        covered_from: dict[object, int] = {}
        for at, way in ways:
            limit = covered_from.get(self._key(way), len(found) + 1)
            if name not in self._repeated and name not in way:
                covered_from[self._key(way)] = min(at, limit)
            for stop in range(at, limit):
                for new in self._bind(name, Capture(found, at, stop, owner), way):
                    yield stop, new

    def _bind(self, name: str, capture: Capture, known: Captures) -> list[Captures]:
        if name not in known:
            return [{**known, name: capture}]
        self._spend()
        earlier = known[name]
        if earlier.stop - earlier.start != capture.stop - capture.start:
            return []
        return [known] if nodes.same(_plain(earlier), _plain(capture)) else []

    def _key(self, way: Captures) -> object:
        bound = (way[name] for name in self._repeated if name in way)
        return tuple((id(c.siblings[c.start]), c.stop) if c.stop > c.start else () for c in bound)

    def _merged(self, ways: Iterable[_Way]) -> list[_Way]:
        distinct: dict[object, _Way] = {}
        for at, way in ways:
            if key := self._key(way):
                self._spend()
            distinct.setdefault((at, key), (at, way))
        return list(distinct.values())

    def _spend(self) -> None:
        self._steps += 1
        if self._steps > MOST_REPEAT_STEPS:
            message = "the pattern's repeated captures can match in too many ways"
            raise RefusalError(message, "repeat fewer captures, or narrow the search with `inside`")


def _plain(capture: Capture) -> list[object]:
    """A name is the same name as a variable, an attribute or a parameter."""
    items = (item.value if isinstance(item, ast.Expr) else item for item in capture.items)
    return [item.id if isinstance(item, ast.Name) else item for item in items]


def _is_any_braces(wanted: object, found: object) -> bool:
    """`{$$$}` parses as a set, but stands for a dict just as well."""
    is_set_for_dict = isinstance(wanted, ast.Set) and isinstance(found, ast.Dict)
    return is_set_for_dict and all(map(run_name, getattr(wanted, "elts", ())))


def statements_at(
    pattern: Pattern, block: Sequence[ast.stmt], start: int, known: Captures
) -> Match | None:
    """The shortest match of the pattern's statements that begins at `block[start]`."""
    ways = Matcher(pattern).prefix(pattern.statements, block, [(start, known)])
    ends = [way for way in ways if way[0] > start]
    if not ends:
        return None
    end, captures = min(ends, key=lambda way: way[0])
    return Match(block[start:end], captures)


def search(
    pattern: Pattern, scopes: Sequence[ast.AST], *, as_statements: bool = False
) -> list[Match]:
    """All matches in source order, nested and overlapping ones too."""
    if pattern.expression is None or as_statements:
        blocks = (block for scope in scopes for block in nodes.all_blocks(scope))
        tries = (statements_at(pattern, b, start, {}) for b in blocks for start in range(len(b)))
        found = [match for match in tries if match]
    else:
        everything = [node for scope in scopes for node in ast.walk(scope)]
        found = list(_expressions(pattern, everything))
    return sorted(found, key=lambda match: (match.line, match.nodes[0].col_offset))


def _expressions(pattern: Pattern, everything: list[ast.AST]) -> Iterator[Match]:
    matcher, wanted = Matcher(pattern), pattern.expression
    kinds = (type(wanted), ast.Dict) if single_name(wanted) is None else ast.expr
    text = {part for node in everything for part in _f_string_text(node)}
    for node in everything:
        if isinstance(node, kinds) and node not in text:
            yield from (Match([node], way) for way in matcher.node(wanted, node, {})[:1])


def _f_string_text(node: ast.AST) -> list[ast.AST]:
    """The literal parts of an f-string or t-string: they are nodes, but not expressions."""
    if type(node).__name__ in ("JoinedStr", "TemplateStr"):
        return list(ast.iter_child_nodes(node))
    spec = getattr(node, "format_spec", None)
    return [spec] if spec else []

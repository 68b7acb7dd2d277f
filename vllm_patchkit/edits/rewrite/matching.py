"""Finds a pattern in a syntax tree.

A *way* is one choice of captures under which the pattern has matched so far. All ways advance
together, and those that cannot differ later are merged, so runs cost polynomial time. Only repeated
captures keep ways apart, and a budget bounds those.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from vllm_patchkit.edits.python import nodes
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.rewrite.pattern import Pattern, run_name, single_name

MOST_REPEAT_STEPS = 50_000


class Capture(NamedTuple):
    """What a capture holds: a slice of `siblings`, which are the `field` of the node `owner`.

    Where that field is no list, its value is the only sibling.
    """

    siblings: Sequence[Any]
    start: int
    stop: int
    owner: ast.AST | None = None
    field: str = ""

    @property
    def items(self) -> list[Any]:
        """The captured nodes or names."""
        return list(self.siblings[self.start : self.stop])

    @property
    def is_from_commas(self) -> bool:
        """Whether the items were entries of a list that commas separate."""
        if isinstance(self.owner, ast.Delete):
            return True
        is_list = self.field in ("elts", "names", "items", "patterns")
        return is_list and not isinstance(self.owner, ast.MatchOr)

    def spread(self) -> Capture:
        """The run as entries: in `t[$$$]` or `return $$$`, a tuple stands for its items."""
        match self.items:
            case [ast.Tuple(elts) as whole] if not self.is_from_commas:
                return Capture(elts, 0, len(elts), whole, "elts")
        return self


Captures = dict[str, Capture]
_Way = tuple[int, Captures]  # how far a list is matched, and with which captures


class Match(NamedTuple):
    """One expression, or a run of statements. `clause` is the one in which it starts."""

    nodes: Sequence[Any]
    captures: Captures
    clause: Any

    @property
    def line(self) -> int:
        """The line on which it starts."""
        return int(self.nodes[0].lineno)


class Matcher:
    """Matches the nodes of one pattern, within one budget."""

    def __init__(self, pattern: Pattern) -> None:
        self._repeated = pattern.repeated
        self._steps = 0

    def node(
        self,
        wanted: Any,
        found: Any,
        known: Captures,
        owner: ast.AST | None = None,
        field: str = "",
    ) -> list[Captures]:
        """Every distinct way in which `found`, the `field` of `owner`, matches `wanted`."""
        if name := single_name(wanted) or run_name(wanted):
            if found is None:
                return []
            capture = Capture([found], 0, 1, owner, field)
            return self._bind(name, capture, known, is_run=run_name(wanted) is not None)
        if type(wanted) is not type(found) and not _is_dict_for_braces(wanted, found):
            return []
        if isinstance(wanted, ast.Constant):
            is_equal = nodes.same(wanted.value, found.value)
        elif isinstance(wanted, ast.AST):
            return self._fields(wanted, found, known)
        else:
            is_equal = wanted == found
        return [known] if is_equal else []

    def _fields(self, wanted: ast.AST, found: ast.AST, known: Captures) -> list[Captures]:
        """Every way in which all fields of two nodes of one kind match."""
        ways = [known]
        found_fields = nodes.fields(found)
        for name, value in nodes.fields(wanted).items():
            theirs = found_fields[name]
            if isinstance(value, list):
                ends = self.prefix(value, theirs, [(0, way) for way in ways], found, name)
                ways = [way for end, way in ends if end == len(theirs)]
            else:
                ways = [new for way in ways for new in self.node(value, theirs, way, found, name)]
            if not ways:
                break
        return ways

    def prefix(
        self,
        wanted: Sequence[Any],
        found: Sequence[Any],
        ways: list[_Way],
        owner: ast.AST | None = None,
        field: str = "",
    ) -> list[_Way]:
        """Advances each way through `found` by all of `wanted`."""
        for item in wanted:
            if name := run_name(item):
                ways = self._merged(self._runs(name, Capture(found, 0, 0, owner, field), ways))
            else:
                ways = self._merged(
                    (at + 1, new)
                    for at, way in ways
                    if at < len(found)
                    for new in self.node(item, found[at], way, owner, field)
                )
            if not ways:
                break
        return ways

    def _runs(self, name: str, within: Capture, ways: list[_Way]) -> Iterator[_Way]:
        """Each way, advanced by each run of the siblings of `within` that can start there."""
        siblings, _, _, owner, field = within
        # Where an earlier way with the same key started. It has reached every stop from there on.
        covered_from: dict[object, int] = {}
        for at, way in ways:
            limit = covered_from.get(self._key(way), len(siblings) + 1)
            if name not in self._repeated and name not in way:
                covered_from[self._key(way)] = min(at, limit)
            for stop in range(at, limit):
                capture = Capture(siblings, at, stop, owner, field)
                for new in self._bind(name, capture, way, is_run=True):
                    yield stop, new

    def _bind(
        self, name: str, capture: Capture, known: Captures, *, is_run: bool
    ) -> list[Captures]:
        """The captures with this one, or nothing if the name already holds other code."""
        if name not in known:
            return [{**known, name: capture}]
        self._count_step()
        earlier = known[name]
        is_same = _holds_the_same(earlier, capture)
        if is_run and not is_same:
            is_same = _holds_the_same(earlier.spread(), capture.spread())
        return [known] if is_same else []

    def _key(self, way: Captures) -> tuple[object, ...]:
        """What can make this way differ from another later on: its repeated captures."""
        key: list[object] = []
        for name in self._repeated:
            capture = way.get(name)
            if capture and capture.stop > capture.start:
                key.append((id(capture.siblings[capture.start]), capture.stop))
            elif capture:
                key.append(())
        return tuple(key)

    def _merged(self, ways: Iterable[_Way]) -> list[_Way]:
        """The first of each group of ways that have come equally far and have the same key."""
        distinct: dict[object, _Way] = {}
        for at, way in ways:
            if key := self._key(way):
                self._count_step()
            distinct.setdefault((at, key), (at, way))
        return list(distinct.values())

    def _count_step(self) -> None:
        self._steps += 1
        if self._steps > MOST_REPEAT_STEPS:
            message = "the pattern's repeated captures can match in too many ways"
            raise RefusalError(message, "repeat fewer captures, or narrow the search with `inside`")


def _holds_the_same(one: Capture, other: Capture) -> bool:
    if one.stop - one.start != other.stop - other.start:
        return False
    return nodes.same(list(map(_plain, one.items)), list(map(_plain, other.items)))


def _plain(item: object) -> object:
    """The item in a form to compare, so that a variable equals an attribute of the same name."""
    if isinstance(item, ast.Expr):
        item = item.value
    if isinstance(item, ast.Name):
        return item.id
    return item


def _is_dict_for_braces(wanted: object, found: object) -> bool:
    """Whether `found` is a dict and `wanted` is `{$$$}`, which parses as a set."""
    if not isinstance(wanted, ast.Set) or not isinstance(found, ast.Dict):
        return False
    return all(map(run_name, wanted.elts))


def statements_at(
    pattern: Pattern, block: Sequence[ast.stmt], start: int, known: Captures
) -> Match | None:
    """The shortest match of the pattern's statements that begins at `block[start]`."""
    if not 0 <= start < len(block) or not _may_start_at(pattern, block[start]):
        return None
    ways = Matcher(pattern).prefix(pattern.statements, block, [(start, known)])
    ways = [(end, captures) for end, captures in ways if end > start]
    if not ways:
        return None
    end, captures = min(ways, key=lambda way: way[0])
    return Match(block[start:end], captures, block[start])


def _may_start_at(pattern: Pattern, statement: ast.stmt) -> bool:
    """A quick test of the statement's kind and words, which rules out nearly all."""
    if not pattern.first_words:
        return True  # it may start with a capture
    is_same_kind = type(statement) is type(pattern.statements[0])
    return is_same_kind and pattern.first_words <= nodes.header_words(statement)


def clauses_with_words(pattern: Pattern, scopes: Sequence[ast.AST]) -> Iterator[nodes.Clause]:
    """The clauses of these scopes in which a match of the pattern may start, in source order."""
    for scope in scopes:
        for clause in nodes.all_clauses(scope):
            if pattern.first_words <= nodes.header_words(clause):
                yield clause


def search(
    pattern: Pattern, scopes: Sequence[ast.AST], *, as_statements: bool = False
) -> list[Match]:
    """All matches in source order, nested and overlapping ones too."""
    if pattern.expression is None or as_statements:
        return [match for scope in scopes for match in _statements(pattern, scope)]
    matcher = Matcher(pattern)
    found = []
    for clause in clauses_with_words(pattern, scopes):
        for node in expressions_of(clause):
            if ways := matcher.node(pattern.expression, node, {}):
                found.append(Match([node], ways[0], clause))
    return found


def _statements(pattern: Pattern, scope: ast.AST) -> list[Match]:
    """The matches of the pattern as statements, in source order."""
    clauses = nodes.all_clauses(scope)
    owners = [node for node in dict.fromkeys([scope, *clauses]) if hasattr(node, "body")]
    found = {}
    for block in chain.from_iterable(map(nodes.blocks, owners)):
        for start, statement in enumerate(block):
            if match := statements_at(pattern, block, start, {}):
                found[statement] = match
    return [found[clause] for clause in clauses if clause in found]


def expressions_of(clause: ast.AST) -> list[ast.expr]:
    """The expressions of a clause's header, in source order and outer ones first."""
    header = nodes.header_nodes(clause)
    text = {part for node in header for part in _f_string_text(node)}
    found = [node for node in header if isinstance(node, ast.expr) and node not in text]
    return sorted(found, key=lambda node: (node.lineno, node.col_offset))


def _f_string_text(node: ast.AST) -> list[ast.AST]:
    """The literal parts of an f-string or t-string: they are nodes, but not expressions."""
    if nodes.is_f_or_t_string(node):
        return list(ast.iter_child_nodes(node))
    if spec := getattr(node, "format_spec", None):
        return [spec]
    return []


class PatternIndex:
    """Many patterns, each filed under its rarest word, so that few of them need to be tried.

    `words` has, for each pattern, names and constants that any code which it matches must have.
    """

    def __init__(self, words: dict[Pattern, frozenset[object]]) -> None:
        uses = Counter(chain.from_iterable(words.values()))
        self._by_word: dict[object, list[Pattern]] = {}
        self._wordless = []
        for pattern, own in words.items():
            if own:
                self._by_word.setdefault(min(own, key=uses.__getitem__), []).append(pattern)
            else:
                self._wordless.append(pattern)

    def candidates(self, headers: Iterable[ast.AST]) -> list[Pattern]:
        """The patterns that may match the code which has these headers or entries."""
        found = list(self._wordless)
        for header in headers:
            for word in nodes.header_words(header):
                found += self._by_word.get(word, ())
        return list(dict.fromkeys(found))

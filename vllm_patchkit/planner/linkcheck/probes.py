"""Finds version probes, and the stretches of code that run only on one outcome of them.

A probe is a condition that asks whether a module, an attribute or a parameter exists. It may do so
through a variable or a helper function of the same file.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.definitions import (
    Function,
    caught_in,
    end_of,
    imported_module,
    last_name,
    start_of,
)
from vllm_patchkit.planner.linkcheck.summary import Link, Position, Probe, ProbeKind
from vllm_patchkit.planner.linkcheck.walker import CATCH_IMPORT_ERRORS, Walker

# The functions and attributes by which a probe is known.
_KINDS = {
    "find_spec": ProbeKind.MODULE,
    "_has_module": ProbeKind.MODULE,  # vLLM's
    "hasattr": ProbeKind.ATTRIBUTE,
    "getattr": ProbeKind.ATTRIBUTE,
    "dir": ProbeKind.ATTRIBUTE,
    "vars": ProbeKind.ATTRIBUTE,
    "globals": ProbeKind.ATTRIBUTE,
    "__dict__": ProbeKind.ATTRIBUTE,
    "__all__": ProbeKind.ATTRIBUTE,
    "signature": ProbeKind.PARAMETER,
    "getfullargspec": ProbeKind.PARAMETER,
    "supports_kw": ProbeKind.PARAMETER,  # vLLM's
    "fields": ProbeKind.PARAMETER,
    "_fields": ProbeKind.PARAMETER,
    "__code__": ProbeKind.PARAMETER,
    "__annotations__": ProbeKind.PARAMETER,
    "__dataclass_fields__": ProbeKind.PARAMETER,
}
_DEEPEST = 8  # variables that lead to variables, and conditions within conditions


class _Mentions(NamedTuple):
    """The names and the strings in an expression, and in the variables that it uses."""

    names: frozenset[str] = frozenset()
    strings: frozenset[str] = frozenset()


class _Stretch(NamedTuple):
    """Code that runs only if a condition has this outcome."""

    start: Position
    end: Position
    condition: ast.expr | ast.Try
    outcome: bool


class Guards:
    """The probes that guard each place in a file that has been walked."""

    def __init__(self, path: str, tree: ast.Module, walker: Walker) -> None:
        self._path = path
        self._globals = walker.module_scope.names
        self._stretches: list[_Stretch] = []
        self._values: dict[str, list[ast.expr]] = defaultdict(list)  # assigned or returned
        # These three are caches.
        self._mentions: dict[str, _Mentions] = {}
        self._words: dict[ast.expr, tuple[list[str], list[str]]] = {}
        self._flags: dict[tuple[str, bool], frozenset[Probe]] = {}
        lines = _lines_by_name(walker)
        if walker.attempts_imports or not lines.keys().isdisjoint(_KINDS):
            self._scan_statements(tree)
            for choice in walker.choices:
                self._scan_choice(choice)
            self._drop_ordinary_conditions(lines)
        self._by_line: dict[int, list[tuple[_Stretch, frozenset[Probe]]]] = defaultdict(list)
        for stretch in self._stretches:
            if probes := self._probes_of(stretch.condition, stretch.outcome, depth=0):
                for line in range(stretch.start.line, stretch.end.line + 1):
                    self._by_line[line].append((stretch, probes))

    def at(self, position: Position) -> frozenset[Probe]:
        """The probes whose outcome is known when the code at this place runs."""
        found: frozenset[Probe] = frozenset()
        for stretch, probes in self._by_line.get(position.line, ()):
            if stretch.start <= position < stretch.end:
                found |= probes
        return found

    # Where conditions hold

    def _scan_statements(self, tree: ast.Module) -> None:
        """Notes the stretches that statements guard, and the values of variables and functions."""
        pending = [(tree.body, "")]
        while pending:
            block, function = pending.pop()
            for statement in block:
                self._note_values(statement, function)
                if isinstance(statement, ast.If | ast.Try):
                    self._note_stretches(statement, end_of(block[-1]))
                if isinstance(statement, Function):
                    pending.append((statement.body, statement.name))
                elif hasattr(statement, "body") or hasattr(statement, "cases"):
                    pending += [(inner, function) for inner in _blocks(statement)]

    def _note_values(self, statement: ast.stmt, function: str) -> None:
        """Notes what a statement assigns to a variable, or returns from `function`."""
        match statement:
            case ast.Assign(targets, value):
                for target in targets:
                    self._values[last_name(target)].append(value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._values[last_name(target)].append(value)
            case ast.Return(ast.expr() as value):
                self._values[function].append(value)

    def _note_stretches(self, statement: ast.If | ast.Try, block_end: Position) -> None:
        after = end_of(statement)
        if isinstance(statement, ast.If):
            self._guard(statement.body, statement.test, True)
            self._guard(statement.orelse, statement.test, False)
            if _ends_in_jump(statement.body):
                self._stretches.append(_Stretch(after, block_end, statement.test, False))
            if _ends_in_jump(statement.orelse):
                self._stretches.append(_Stretch(after, block_end, statement.test, True))
        elif caught_in(statement) & CATCH_IMPORT_ERRORS:
            self._guard(statement.body, statement, True)
            self._guard(statement.orelse, statement, True)
            for handler in statement.handlers:
                if last_name(handler.type) in ("ImportError", "ModuleNotFoundError"):
                    self._guard(handler.body, statement, False)
            if all(_ends_in_jump(handler.body) for handler in statement.handlers):
                self._stretches.append(_Stretch(after, block_end, statement, True))

    def _scan_choice(self, node: ast.IfExp | ast.BoolOp) -> None:
        if isinstance(node, ast.IfExp):
            self._guard([node.body], node.test, True)
            self._guard([node.orelse], node.test, False)
            return
        goes_on_if = isinstance(node.op, ast.And)
        for operand in node.values[:-1]:
            self._stretches.append(_Stretch(end_of(operand), end_of(node), operand, goes_on_if))

    def _guard(
        self, nodes: Sequence[ast.stmt | ast.expr], condition: ast.expr | ast.Try, outcome: bool
    ) -> None:
        if nodes:
            stretch = _Stretch(start_of(nodes[0]), end_of(nodes[-1]), condition, outcome)
            self._stretches.append(stretch)

    def _drop_ordinary_conditions(self, lines_by_name: dict[str, list[int]]) -> None:
        """Keeps only the conditions on a line with a probe, or with a name that comes from one.

        That is a quick way to rule out nearly all of them.
        """
        probing_lines: set[int] = set()
        seen: set[str] = set()
        names = set(_KINDS)
        for _ in range(_DEEPEST):
            seen |= names
            for name in names:
                probing_lines.update(lines_by_name.get(name, ()))
            names = set()
            for name, values in self._values.items():
                if name not in seen and any(_may_probe(each, probing_lines) for each in values):
                    names.add(name)
            if not names:
                break
        self._stretches = [
            stretch for stretch in self._stretches if _may_probe(stretch.condition, probing_lines)
        ]

    # What conditions say

    def _probes_of(self, node: ast.expr | ast.Try, outcome: bool, depth: int) -> frozenset[Probe]:
        """What is known when a condition has this outcome, or a `try` has got its imports."""
        if depth > _DEEPEST:
            return frozenset()
        depth += 1
        match node:
            case ast.Try():
                probe = Probe(ProbeKind.MODULE, frozenset(), self._imports_in(node), outcome)
                return frozenset([probe])
            case ast.UnaryOp(ast.Not(), operand):
                return self._probes_of(operand, not outcome, depth)
            case ast.NamedExpr(value=value) | ast.Call(ast.Name("bool"), [value]):
                return self._probes_of(value, outcome, depth)
            case ast.BoolOp(operator, operands):
                each = [self._probes_of(operand, outcome, depth) for operand in operands]
                return _combined(each, operator, outcome)
            case ast.Compare(left, [operator], [ast.Constant(None | True | False as constant)]):
                # `x is None` and `x != True` both mean `not x`.
                is_negated = isinstance(operator, ast.Is | ast.Eq) != bool(constant)
                return self._probes_of(left, outcome != is_negated, depth)
            case ast.Compare(ops=[ast.NotIn()]):
                outcome = not outcome
            case ast.Name() | ast.Attribute() | ast.Call(args=[], keywords=[]):
                if last_name(node) in self._values:
                    return self._flag_probes(last_name(node), outcome, depth)
        return self._own_probes(node, outcome, depth)

    def _own_probes(self, node: ast.expr, outcome: bool, depth: int) -> frozenset[Probe]:
        """The probes of a condition that has no logic of its own, such as `"x" in dir(module)`."""
        names, strings = self._mentions_in(node, depth)
        kinds = {_KINDS[name] for name in names & _KINDS.keys()}
        return frozenset(Probe(kind, names, strings, outcome) for kind in kinds)

    def _flag_probes(self, name: str, outcome: bool, depth: int) -> frozenset[Probe]:
        """What is known when a variable, or a function without arguments, gives this outcome."""
        if (name, outcome) not in self._flags:
            self._flags[name, outcome] = frozenset()  # what a flag that uses itself will find
            probes: set[Probe] = set()
            for value in self._values[name]:
                if not isinstance(value, ast.Constant):
                    probes |= self._probes_of(value, outcome, depth)
                elif value.value is True:
                    probes |= self._probes_around(value, outcome, depth)
            self._flags[name, outcome] = frozenset(probes)
        return self._flags[name, outcome]

    def _probes_around(self, value: ast.expr, outcome: bool, depth: int) -> set[Probe]:
        """What a flag's outcome says of the probes that guard the place where it is set to True."""
        probes: set[Probe] = set()
        position = start_of(value)
        for stretch in self._stretches:
            if stretch.start <= position < stretch.end:
                for probe in self._probes_of(stretch.condition, stretch.outcome, depth):
                    probes.add(probe._replace(found=probe.found == outcome))
        return probes

    def _imports_in(self, node: ast.Try) -> frozenset[str]:
        """The dotted names of all that a `try` imports."""
        names: set[str] = set()
        for statement in node.body:
            if isinstance(statement, ast.Import):
                names.update(alias.name for alias in statement.names)
            elif isinstance(statement, ast.ImportFrom):
                module = imported_module(statement, self._path)
                names.update(f"{module}.{alias.name}" for alias in statement.names)
        return frozenset(names)

    def _mentions_in(self, expression: ast.expr, depth: int) -> _Mentions:
        """What an expression mentions, itself and through the names that it uses."""
        if expression not in self._words:
            self._words[expression] = _words_in(expression)
        own_names, own_strings = self._words[expression]
        names: set[str] = set()
        strings = set(own_strings)
        for name in own_names:
            behind = self._mentions_behind(name, depth)
            names |= behind.names
            strings |= behind.strings
        return _Mentions(frozenset(names), frozenset(strings))

    def _mentions_behind(self, name: str, depth: int) -> _Mentions:
        """What a name mentions: itself, its original name if imported, and its values."""
        if name in self._mentions:
            return self._mentions[name]
        self._mentions[name] = _Mentions(frozenset([name]))  # what a value that uses it will find
        names = {name}
        strings: set[str] = set()
        binding = self._globals.get(name)
        if isinstance(binding, Link):
            names.add(binding.name or binding.module.rpartition(".")[2])
        if depth <= _DEEPEST:
            for value in self._values.get(name, ()):
                mentions = self._mentions_in(value, depth + 1)
                if _is_alias_or_literal(value) or not mentions.names.isdisjoint(_KINDS):
                    names |= mentions.names
                    strings |= mentions.strings
        self._mentions[name] = _Mentions(frozenset(names), frozenset(strings))
        return self._mentions[name]


def _words_in(expression: ast.expr) -> tuple[list[str], list[str]]:
    """The names and the strings that an expression spells itself."""
    names = []
    strings = []
    for node in ast.walk(expression):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.append(node.value)
        elif isinstance(node, ast.Name | ast.Attribute):
            names.append(last_name(node))
    return names, strings


def _combined(
    each: list[frozenset[Probe]], operator: ast.boolop, outcome: bool
) -> frozenset[Probe]:
    """What an `and` or an `or` says, from what each operand would say with the same outcome."""
    all_have_that_outcome = isinstance(operator, ast.And) == outcome
    if all_have_that_outcome:
        return frozenset.union(*each)
    return frozenset.intersection(*each)


def _lines_by_name(walker: Walker) -> dict[str, list[int]]:
    """The lines on which each name or attribute is read."""
    lines = defaultdict(list)
    for use in walker.reads:
        lines[use.name].append(use.node.lineno)
        for name in use.attributes:
            lines[name].append(use.node.lineno)
    return lines


def _may_probe(node: ast.expr | ast.Try, probing_lines: set[int]) -> bool:
    """Whether a node lies on one of these lines, attempts an import, or sets a flag."""
    if isinstance(node, ast.Constant):
        return node.value is True
    if isinstance(node, ast.Try):
        return True
    return not probing_lines.isdisjoint(range(node.lineno, (node.end_lineno or node.lineno) + 1))


def _is_alias_or_literal(value: ast.expr) -> bool:
    """Whether a value is an alias, a string, a few strings, or a module imported by its name."""
    if isinstance(value, ast.Call):
        return last_name(value) == "import_module"
    return isinstance(value, ast.Name | ast.Attribute | ast.Constant | ast.Tuple | ast.Set)


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    """The lists of statements that lie directly in a statement."""
    for field in ("body", "orelse", "finalbody"):
        if block := getattr(statement, field, None):
            yield block
    for field in ("handlers", "cases"):
        for clause in getattr(statement, field, ()):
            yield clause.body


def _ends_in_jump(block: list[ast.stmt]) -> bool:
    """Whether a block ends in `return`, `raise`, `continue` or `break`."""
    return bool(block) and isinstance(block[-1], ast.Return | ast.Raise | ast.Continue | ast.Break)

"""Finds the code that runs under a feature test, such as `if hasattr(lib, "gemm"):`.

A use there is not judged if it shares a word with the test: here `lib` or `gemm`. Which outcome of
the test leads to the use plays no part.
"""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection

from vllm_patchkit.edits.python import nodes, scope
from vllm_patchkit.edits.python.source import Source
from vllm_patchkit.planner.linkcheck.definitions import caught_in, end_of, last_name, start_of
from vllm_patchkit.planner.linkcheck.summary import Position, Reference, Symbol
from vllm_patchkit.planner.linkcheck.walker import Walker

# The functions and attributes by which code asks what exists.
_TESTERS = {
    "find_spec", "hasattr", "getattr", "dir", "vars", "globals", "__dict__", "__all__",
    "signature", "getfullargspec", "fields", "_fields", "__code__", "__annotations__",
    "__dataclass_fields__",
    "_has_module", "supports_kw",  # vLLM's
}  # fmt: skip
_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_JUMPS = ast.Return | ast.Raise | ast.Continue | ast.Break
_WORD = re.compile(r"\w+")
_CALLED_WORD = re.compile(r"(\w+)\(")


class FeatureTests:
    """The feature tests of a file that has been walked, and the code that each one covers."""

    def __init__(self, source: Source, walker: Walker, packages: Collection[str]) -> None:
        self._source = source
        self._globals = walker.module_scope.names
        self._packages = packages
        self._strings: dict[str, str] = {}  # by the variable that holds each
        self._flags: dict[str, set[str]] = {}  # the variables and functions that give a test
        self._by_line: dict[int, list[tuple[Position, Position, set[str]]]] = defaultdict(list)

        # Only an expression on one of `_testing_lines` is looked at, which rules out nearly all.
        self._lines_by_name: dict[str, list[int]] = defaultdict(list)
        for use in walker.reads:
            for name in (use.name, *use.attributes):
                self._lines_by_name[name].append(use.node.lineno)
        self._testing_lines = {line for name in _TESTERS for line in self._lines_by_name[name]}

        clauses = nodes.all_clauses(source.tree)
        for clause in clauses:
            self._note_flag(clause)
        for clause in clauses:
            if isinstance(clause, ast.If | ast.Try):
                self._cover_statement(clause)
        for choice in walker.choices:
            self._cover_choice(choice)

    def covers(self, reference: Reference, position: Position) -> bool:
        """Whether the use at this place runs under a test of what it uses."""
        for start, end, words in self._by_line.get(position.line, ()):
            if start <= position < end:
                names = reference.names()
                if isinstance(reference.root, Symbol):
                    names.append(reference.root.last_name())
                if not words.isdisjoint(names):
                    return True
        return False

    def _note_flag(self, statement: nodes.Clause) -> None:
        """Notes a variable that the statement sets from a test, or a function that returns one."""
        match statement:
            case ast.Assign([target], ast.Constant(str(text))):
                self._strings[last_name(target)] = text
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._add_flag(last_name(target), self._tested_words(value))
            case ast.Return(ast.expr() as value):
                self._add_returned_flag(statement, self._tested_words(value))
            case ast.If() | ast.Try():
                for inner in statement.body + statement.orelse:
                    match inner:
                        case ast.Assign([target], ast.Constant(True)):
                            self._add_flag(last_name(target), self._words_of_statement(statement))
                        case ast.Return(ast.Constant(True)):
                            self._add_returned_flag(inner, self._words_of_statement(statement))

    def _add_returned_flag(self, statement: ast.Return, words: set[str]) -> None:
        if words and (function := scope.enclosing(self._source, statement)):
            self._add_flag(scope.path_of(function)[-1], words)

    def _add_flag(self, name: str, words: set[str]) -> None:
        if name and words:
            self._flags[name] = words | self._flags.get(name, set())
            self._testing_lines.update(self._lines_by_name[name])

    def _cover_statement(self, statement: ast.If | ast.Try) -> None:
        words = self._words_of_statement(statement)
        if not words:
            return
        block = self._source.span(statement).block
        branches = [statement.body, statement.orelse]
        if isinstance(statement, ast.Try):
            branches = [*(handler.body for handler in statement.handlers), statement.orelse]
        for branch in filter(None, branches):
            self._cover(start_of(branch[0]), end_of(branch[-1]), words)
            if isinstance(branch[-1], _JUMPS):
                # The word `vllm` would cover every import in the rest of the block.
                self._cover(end_of(statement), end_of(block[-1]), words.difference(self._packages))

    def _cover_choice(self, choice: ast.IfExp | ast.BoolOp) -> None:
        if isinstance(choice, ast.IfExp):
            words = self._tested_words(choice.test)
            for branch in (choice.body, choice.orelse):
                self._cover(start_of(branch), end_of(branch), words)
        else:
            for operand in choice.values[:-1]:
                self._cover(end_of(operand), end_of(choice), self._tested_words(operand))

    def _cover(self, start: Position, end: Position, words: set[str]) -> None:
        if words:
            for line in range(start.line, end.line + 1):
                self._by_line[line].append((start, end, words))

    def _words_of_statement(self, statement: ast.If | ast.Try) -> set[str]:
        """The words of an `if`'s test, or of the imports that a `try` attempts."""
        if isinstance(statement, ast.If):
            return self._tested_words(statement.test)
        words: set[str] = set()
        if caught_in(statement) & _IMPORT_ERRORS:
            for inner in statement.body:
                if isinstance(inner, ast.Import | ast.ImportFrom):
                    words.update(_WORD.findall(self._source.code(inner)))
        return words

    def _tested_words(self, expression: ast.expr) -> set[str]:
        """The words of the tests that an expression makes or reads from flags; mostly none."""
        if self._testing_lines.isdisjoint(range(expression.lineno, end_of(expression).line + 1)):
            return set()
        code = self._source.code(expression)
        spelt = set(_WORD.findall(code))
        flags = spelt & self._flags.keys()
        words = {word for flag in flags for word in self._flags[flag]}
        if spelt & _TESTERS or (flags and flags.intersection(_CALLED_WORD.findall(code))):
            for word in spelt:
                words.add(word)
                words.update(_WORD.findall(self._strings.get(word, "")))
                if isinstance(imported := self._globals.get(word), Symbol):
                    words.add(imported.last_name())
        return words

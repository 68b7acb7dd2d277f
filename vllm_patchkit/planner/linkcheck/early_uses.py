"""Finds the names that a file uses at import time, before anything can have bound them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.definitions import start_of
from vllm_patchkit.planner.linkcheck.import_time import always_evaluated, first_bindings
from vllm_patchkit.planner.linkcheck.summary import ANY_NAME, Class, Position, Signature
from vllm_patchkit.planner.linkcheck.walker import Scope, ScopeKind, Use, Walker

_CATCH_NAME_ERRORS = {"NameError", "Exception", "BaseException"}


class EarlyUse(NamedTuple):
    """A use that needs `name` too early. It is a call if the function's body needs the name."""

    name: str
    use: Use


def early_uses(walker: Walker, bound_at: dict[str, Position]) -> Iterator[EarlyUse]:
    """The early uses in a file that has been walked, and that binds its globals at `bound_at`."""
    finder = _Finder(walker, bound_at)
    for use in walker.reads + walker.updates:
        context = use.context
        if not context.runs or not context.scope.runs_at_import:
            continue
        if not context.caught.isdisjoint(_CATCH_NAME_ERRORS):
            continue
        if finder.is_early(use):
            yield EarlyUse(use.name, use)
        elif not use.attributes and not context.caught:
            for name in finder.unbound_in_call(use):
                yield EarlyUse(name, use)


class _Finder:
    """Compares the place of a use with those of the bindings that it could see."""

    def __init__(self, walker: Walker, bound_at: dict[str, Position]) -> None:
        self._globals = walker.module_scope
        self._bound_at = {walker.module_scope: bound_at}
        self._needs: dict[Scope, list[tuple[str, bool]]] = {}
        self._functions: dict[str, Scope] = {}  # by the name whose call runs them
        self._decorators: set[Position] = set()
        # A function that declares a name global may bind it at any time.
        self._exempt = walker.declared_names | walker.type_parameters
        for scope in walker.scopes:
            if isinstance(scope.node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                self._decorators.update(map(start_of, scope.node.decorator_list))
            if name := self._name_that_calls(scope):
                self._functions[name] = scope

    def is_early(self, use: Use) -> bool:
        """Whether the name of a use is bound further down, and nowhere before."""
        scope = use.context.scope.find(use.name)
        if scope is None or use.name in self._exempt:
            return False
        if scope.kind is ScopeKind.COMPREHENSION:
            return False
        if isinstance(scope.node, ast.ClassDef):
            if scope not in self._bound_at:
                self._bound_at[scope] = first_bindings(scope.node.body)
            if use.name in self._bound_at[scope]:
                # Until the class has bound the name, Python looks for a global.
                scopes = (scope, self._globals)
                return not any(self._may_be_bound(use.name, use.position, each) for each in scopes)
        return self._is_later_global(use.name, use.position)

    def unbound_in_call(self, use: Use) -> list[str]:
        """The globals that are not bound yet, although this call of a function needs them."""
        if use.context.scope.find(use.name) is not self._globals:
            return []
        if use.call is None and use.position not in self._decorators:
            return []
        needed = set()
        called = {use.name}
        pending = [use.name]
        while pending:
            function = self._functions.get(pending.pop())
            if function is None:
                continue
            for name, is_called in self._certain_needs(function):
                if is_called and name not in called:
                    called.add(name)
                    pending.append(name)
                needed.add(name)
        return sorted(name for name in needed if self._is_later_global(name, use.position))

    def _is_later_global(self, name: str, position: Position) -> bool:
        if name in self._exempt or name not in self._bound_at[self._globals]:
            return False
        return not self._may_be_bound(name, position, self._globals)

    def _may_be_bound(self, name: str, position: Position, scope: Scope) -> bool:
        bound_at = self._bound_at[scope]
        return any(key in bound_at and bound_at[key] <= position for key in (name, ANY_NAME))

    def _name_that_calls(self, scope: Scope) -> str | None:
        """The global whose call is sure to run this scope: a function, or an `__init__`'s class."""
        node = scope.node
        if not isinstance(node, ast.FunctionDef) or node.decorator_list or scope.parent is None:
            return None
        if not isinstance(scope.parent.names.get(node.name), Signature):
            return None  # the name is bound to something else too
        if scope.parent is self._globals:
            return node.name
        if scope.owner and node.name == "__init__" and scope.owner.has_plain_constructor:
            is_bound_once = isinstance(self._globals.names.get(scope.owner.name), Class)
            if is_bound_once and "__new__" not in scope.owner.members:
                return scope.owner.name
        return None

    def _certain_needs(self, function: Scope) -> list[tuple[str, bool]]:
        """The globals that every call of a function reads, each with whether it is called."""
        if function not in self._needs:
            self._needs[function] = [
                (name, is_called)
                for name, is_called in _certain_reads(function.node)
                if function.find(name) is self._globals
            ]
        return self._needs[function]


def _certain_reads(function: ast.AST | None) -> Iterator[tuple[str, bool]]:
    """The names that a function reads before it can return, outside all of its branches."""
    assert isinstance(function, ast.FunctionDef)
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function)):
        return  # calling a generator runs none of it
    for statement in function.body:
        for node in always_evaluated(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                yield node.id, False
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                yield node.func.id, True
        if any(isinstance(node, ast.Return) for node in ast.walk(statement)):
            return

"""Python's rules for which binding a name means. The order of statements plays no part."""

from __future__ import annotations

from vllm_patchkit.planner.linkcheck.summary import Binding, Class


class Scope:
    """`kind` is "module", "class", "function" or "comprehension"."""

    def __init__(self, kind: str, parent: Scope | None = None) -> None:
        self.kind = kind
        self.parent = parent
        self.top: Scope = parent.top if parent else self
        self.names: dict[str, Binding] = {}
        self.typing_only: set[str] = set()
        self.declared: dict[str, str] = {}  # "global" or "nonlocal"
        self.owner: Class | None = None  # of a top-level class's body and of its methods
        self.receiver = ("", "")  # a method's first parameter, and "self" or "cls"

    def bind(self, name: str, binding: Binding = None) -> None:
        """A name that is bound to two things is bound to an unknown one."""
        self.names[name] = binding if self.names.get(name, binding) == binding else None

    def hand_over_declared(self) -> None:
        for name, reach in self.declared.items():
            if self.parent and name in self.names:
                del self.names[name]
                holder = self.top if reach == "global" else self.holder_of(name)
                (holder or self.top).bind(name)

    def holder_of(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope:
            if scope is self or scope.kind != "class":
                if scope.declared.get(name) == "global":
                    scope = self.top
                if name in scope.names or name == scope.receiver[0]:
                    return scope
            scope = scope.parent
        return None

    def outside_comprehensions(self) -> Scope:
        scope = self
        while scope.kind == "comprehension" and scope.parent:
            scope = scope.parent
        return scope

"""Follows one reference, and hands it to the check that it calls for."""

from __future__ import annotations

from collections.abc import Callable

from vllm_patchkit.planner.linkcheck import classes
from vllm_patchkit.planner.linkcheck.calls import call_fault
from vllm_patchkit.planner.linkcheck.findings import Fault
from vllm_patchkit.planner.linkcheck.imports import missing_import, missing_member
from vllm_patchkit.planner.linkcheck.names import unbound_local, undefined_name
from vllm_patchkit.planner.linkcheck.resolver import Defined, Missing, Resolver
from vllm_patchkit.planner.linkcheck.summary import Link, Module, Reference, Signature


class Judge:
    """`was_removed` tells a member that the change took away from one that a subclass supplies."""

    def __init__(
        self, resolver: Resolver, was_removed: Callable[[Defined, str, int], bool]
    ) -> None:
        self.resolver = resolver
        self._was_removed = was_removed

    def fault(self, reference: Reference, home: Module) -> Fault | None:
        kind, root = reference.kind, reference.root
        self.resolver.trail.clear()
        if kind == "unbound":
            return unbound_local(root.name)
        value = self.resolver.link(root, home) if isinstance(root, Link) else root
        if isinstance(value, Missing):
            if kind == "free":
                return undefined_name(root.name, home)
            return missing_import(value) if kind == "import" else None
        rest = list(reference.attributes)
        while rest and isinstance(value, str):
            value = self.resolver.attribute(value, rest.pop(0))
        if isinstance(value, Missing):
            return missing_import(value)
        if isinstance(value, Defined):
            return self._on_class(value, rest, reference)
        if isinstance(value, Signature) and reference.call and not rest:
            return call_fault(value, reference.call, 0)
        return None

    def _on_class(self, owner: Defined, rest: list[str], reference: Reference) -> Fault | None:
        kind, call = reference.kind, reference.call
        if not rest:
            named = kind in ("bound", "free")
            made = classes.constructor(self.resolver, owner) if call and named else None
            return call_fault(made, call, 1) if made and call else None
        skip = int(kind == "super")
        found = classes.member(self.resolver, owner, rest[0], skip)
        if isinstance(found, Missing):
            return missing_member(found) if self._was_removed(owner, rest[0], skip) else None
        if not found or not call or len(rest) > 1 or (found.stub and kind in ("self", "cls")):
            return None
        bound = found.receiver == "cls" or (found.receiver == "self" and kind in ("self", "super"))
        if found.name == "__init__":
            found = found._replace(name="super().__init__" if kind == "super" else found.name)
        return call_fault(found, call, bound)

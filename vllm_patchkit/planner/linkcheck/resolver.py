"""Follows a name through imports and re-exports to what it stands for."""

from __future__ import annotations

from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import Class, Link, Module, Signature

_LONGEST_CHAIN = 40
_MODULE_ATTRIBUTES = {
    *dir(object),
    "__name__",
    "__dict__",
    "__file__",
    "__path__",
    "__spec__",
    "__package__",
}
_MODULE_ATTRIBUTES |= {"__loader__", "__cached__", "__builtins__", "__annotations__"}


class Missing(NamedTuple):
    """Certainly not there. Without a name, it is the module that is missing."""

    module: str
    name: str = ""


class Defined(NamedTuple):
    module: Module
    summary: Class


Value = str | Signature | Defined | Missing | None  # a str is a module's name; None is unknown


class Resolver:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.trail: list[str] = []  # the files consulted, for blame
        self.lineages: dict[Class, list[Defined | str]] = {}
        self._visited: set[tuple[str, str]] = set()  # in this look-up, since imports have cycles
        self._depth = 0

    def link(self, link: Link, home: Module) -> Value:
        if not link.module:
            return self.global_name(home, link.name)
        module = self._module(link.module)
        return (
            self.attribute(module, link.name) if isinstance(module, str) and link.name else module
        )

    def attribute(self, module_name: str, name: str) -> Value:
        path = self.sources.locate(module_name) or ""
        module = self.sources.module(path)
        if module is None and not path.endswith("/"):
            return None
        found = self.global_name(module, name) if module else Missing(module_name, name)
        if not isinstance(found, Missing):
            return found
        if name in _MODULE_ATTRIBUTES or (module and (module.lazy is None or name in module.lazy)):
            return f"{module_name}.{name}" if self.sources.locate(f"{module_name}.{name}") else None
        is_package = path.endswith(("/", "/__init__.py"))
        child = self._module(f"{module_name}.{name}") if is_package else found
        return found if isinstance(child, Missing) else child

    def global_name(self, module: Module, name: str) -> Value:
        self.trail.append(module.path)
        step = module.path, name
        if not self._depth:
            self._visited.clear()
        if step in self._visited:
            return Missing(module.name, name)
        if self._depth > _LONGEST_CHAIN:
            return None
        self._visited.add(step)
        self._depth += 1
        found = self._bound(module, name) if name in module.names else self._starred(module, name)
        self._depth -= 1
        return found

    def _bound(self, module: Module, name: str) -> Value:
        binding = module.names[name]
        if isinstance(binding, Link):
            found = self.link(binding, module)
            return None if isinstance(found, Missing) else found  # the import itself is reported
        return Defined(module, binding) if isinstance(binding, Class) else binding

    def _starred(self, module: Module, name: str) -> Value:
        if module.writes_globals:
            return None
        offers = [self._offer(Link(source, name), module) for source in module.stars]
        found = [offer for offer in offers if not isinstance(offer, Missing)]
        if not found:
            return Missing(module.name, name)
        return found[0] if len(found) == 1 else None

    def _offer(self, link: Link, home: Module) -> Value:
        found = self.link(link, home)
        return None if isinstance(found, Missing) and not found.name else found

    def _module(self, name: str) -> str | Missing | None:
        top = name.partition(".")[0]
        if top not in self.sources.packages:
            return None
        if path := self.sources.locate(name):
            self.trail.append(path)
            return name
        return None if self._may_appear(name) else Missing(name)

    def _may_appear(self, name: str) -> bool:
        """Whether a module that has no file here could be imported all the same."""
        parts = name.split(".")
        top = self.sources.locate(parts[0])
        if top is None or (top.endswith("/") and parts[0] != "vllm"):
            return True  # installed elsewhere, or a namespace that other folders add to
        if "C" in parts[-1].split("_") and parts[-1].startswith("_"):
            return True  # named like an extension, and each platform builds its own
        paths = (self.sources.locate(".".join(parts[:n])) for n in range(len(parts) - 1, 0, -1))
        nearest = next(path for path in paths if path)
        parent = self.sources.module(nearest)
        alters = parent.alters_imports if parent else not nearest.endswith("/")
        return alters or self.sources.was_shipped(name)

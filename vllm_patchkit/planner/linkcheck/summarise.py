"""From source to its summary: what the file defines, and the references that can be checked."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Iterator

from vllm_patchkit.planner.linkcheck.definitions import call_of
from vllm_patchkit.planner.linkcheck.dynamic_globals import adds_globals
from vllm_patchkit.planner.linkcheck.lazy_names import lazy_names
from vllm_patchkit.planner.linkcheck.scopes import Scope
from vllm_patchkit.planner.linkcheck.summary import Link, Module, Reference, Signature
from vllm_patchkit.planner.linkcheck.walker import Use, Walker, split_dotted

_ALWAYS_DEFINED = {
    *dir(builtins),
    *("__file__", "__path__", "__cached__", "__builtins__", "__annotations__", "__annotate__"),
    *("__class__", "__module__", "__qualname__", "WindowsError", "PythonFinalizationError"),
    *("copyright", "credits", "exit", "help", "license", "quit"),
} - {"_"}
_ALTERS_IMPORTS = rb"\.modules(?:\[.*\](?: *=[^=]|[.,)])|\.setdefault|\.update)|\.meta_path"


def summarise(path: str, source: bytes, tree: ast.Module, packages: Collection[str]) -> Module:
    """References that lead out of `packages` are dropped."""
    module = Module(path)
    walker = Walker(module)
    walker.walk(tree)
    top = walker.scopes[0]
    module.names, module.typing_only = top.names, tuple(top.typing_only)
    module.assigned = tuple(walker.assigned)
    module.alters_imports = "__path__" in top.names or b"__path__." in source
    module.alters_imports |= re.search(_ALTERS_IMPORTS, source) is not None
    module.writes_globals |= b"globals()" in source and adds_globals(tree)
    module.writes_globals |= b"modules[__name__]" in source
    if "__getattr__" in top.names:
        module.lazy = lazy_names(tree, source)
    for summary, node in walker.classes:
        summary.bases = [_base(base, top) for base in node.bases]
    for reference, line in _references(walker):
        root = reference.root
        if isinstance(root, Signature) or not root.module or root[0].partition(".")[0] in packages:
            module.references[reference] = min(line, module.references.get(reference, line))
    return module


def _base(node: ast.expr, top: Scope) -> tuple[Link, tuple[str, ...]] | None:
    root, attributes = split_dotted(node.value if isinstance(node, ast.Subscript) else node)
    if not isinstance(root, ast.Name):
        return None
    binding = top.names.get(root.id)
    return binding if isinstance(binding, Link) else Link("", root.id), attributes


def _references(walker: Walker) -> Iterator[tuple[Reference, int]]:
    for link, line in walker.imports:
        yield Reference("import", link), line
    for place, node in walker.updates:
        scope = place.scope
        if scope.kind != "function" or node.id in scope.declared:
            walker.uses.append((place, node.id, (), None, node.lineno))
        elif place.runs and scope.holder_of(node.id) is not scope:
            yield Reference("unbound", Link("", node.id)), node.lineno
    for use in walker.uses:
        if use[0].runs and (reference := _reference(use, walker)):
            yield reference, use[4]


def _reference(use: Use, walker: Walker) -> Reference | None:
    place, name, attributes, call, _ = use
    holder = place.scope.holder_of(name)
    start: tuple[str, Link | Signature] | None
    if name == "super()":
        start = _receiver(place.scope, "super")
    elif holder:
        start = _bound(holder, name) if attributes or call else None
    elif name in _ALWAYS_DEFINED or name in walker.type_parameters or "NameError" in place.caught:
        return None
    else:
        start = "free", Link("", name)
    if start is None:
        return None
    if "AttributeError" in place.caught or not walker.assigned.isdisjoint(attributes):
        return Reference(*start) if start[0] == "free" else None
    checked = call_of(call) if call and "TypeError" not in place.caught else None
    return Reference(*start, attributes, checked)


def _bound(holder: Scope, name: str) -> tuple[str, Link | Signature] | None:
    if name not in holder.names:
        return _receiver(holder, holder.receiver[1])
    binding = holder.names[name]
    if isinstance(binding, Link):
        return "bound", binding
    if holder.kind == "module" and binding is not None:
        return "bound", Link("", name)
    if holder.kind == "function" and isinstance(binding, Signature):
        return "bound", binding
    return None


def _receiver(method: Scope, kind: str) -> tuple[str, Link] | None:
    if method.owner is None or (kind == "super" and method.receiver[1] != "self"):
        return None
    return kind, Link("", method.owner.name)

"""A class's ancestors, members and constructor, where they are certain."""

from __future__ import annotations

from vllm_patchkit.planner.linkcheck.resolver import Defined, Missing, Resolver
from vllm_patchkit.planner.linkcheck.summary import Field, Link, Signature

_LONGEST_LINEAGE = 60
_UNKNOWN, _TORCH_MODULE = "unknown", "torch.nn.Module"
_ADD_NOTHING = {".object", "abc.ABC"} | {
    f"{module}.{name}"
    for module in ("typing", "typing_extensions")
    for name in ("Generic", "Protocol", "NamedTuple")
}
# How the attributes of torch.nn.Module start.
_TORCH_MEMBERS = (
    *("add_module", "apply", "bfloat16", "buffers", "children", "compile", "cpu", "cuda", "double"),
    *("eval", "extra_repr", "float", "forward", "get_buffer", "get_extra_state", "get_parameter"),
    *("get_submodule", "half", "load_state_dict", "modules", "named_", "parameters", "register_"),
    *("requires_grad_", "set_extra_state", "set_submodule", "share_memory", "state_dict", "to"),
    *("train", "type", "xpu", "zero_grad", "_apply", "_call_impl", "_get_name", "_load_from_state"),
    *("_save_to_state", "_named_members", "_modules", "_parameters", "_buffers"),
)


def lineage(resolver: Resolver, start: Defined, depth: int = 0) -> list[Defined | str]:
    """The class and its ancestors in the order of look-up. A str is a class from outside."""
    known = resolver.lineages
    if start.summary not in known and depth < _LONGEST_LINEAGE:
        known[start.summary] = [_UNKNOWN]  # what a cycle sees
        found: list[Defined | str] = [start]
        for base in start.summary.bases:
            found += _ancestors(resolver, start, base, depth) if base else [_UNKNOWN]
        last_places = list(dict.fromkeys(reversed(found)))[::-1]
        unknown_at = found.index(_UNKNOWN) if _UNKNOWN in found else len(found)
        certain = [each for each in last_places if each not in found[unknown_at:]]
        known[start.summary] = certain + [_UNKNOWN] * (unknown_at < len(found))
    return known.get(start.summary, [_UNKNOWN])


def _ancestors(
    resolver: Resolver, child: Defined, base: tuple[Link, tuple[str, ...]], depth: int
) -> list[Defined | str]:
    link, attributes = base
    spelled = ".".join([link.module, *filter(None, [link.name, *attributes])])
    if spelled in _ADD_NOTHING:
        return []
    if spelled == _TORCH_MODULE:
        return [spelled]
    value = resolver.link(link, child.module)
    for name in attributes:
        value = resolver.attribute(value, name) if isinstance(value, str) else None
    return lineage(resolver, value, depth + 1) if isinstance(value, Defined) else [_UNKNOWN]


def member(
    resolver: Resolver, start: Defined, name: str, skip: int = 0
) -> Signature | Missing | None:
    """`skip` is 1 for `super()`."""
    if name == "__init__":
        return _initialiser(resolver, lineage(resolver, start)[skip:])
    if name.startswith("__"):
        return None
    dynamic = False
    for each in lineage(resolver, start)[skip:]:
        if each == _TORCH_MODULE and not name.startswith(_TORCH_MEMBERS):
            continue
        if isinstance(each, str) or name in each.module.assigned:
            return None
        resolver.trail.append(each.module.path)
        if name in each.summary.members:
            found = each.summary.members[name]
            return found if isinstance(found, Signature) else None
        dynamic |= "__getattr__" in each.summary.members
    return None if dynamic else Missing(start.summary.name, name)


def declares(resolver: Resolver, start: Defined, name: str, skip: int = 0) -> bool:
    ancestors = lineage(resolver, start)[skip:]
    return any(name in each.summary.members for each in ancestors if isinstance(each, Defined))


def constructor(resolver: Resolver, start: Defined) -> Signature | None:
    ancestors = lineage(resolver, start)
    if _UNKNOWN in ancestors or declares(resolver, start, "__new__"):
        return None
    found = _initialiser(resolver, ancestors)
    return found and found._replace(name=start.summary.name)


def _initialiser(resolver: Resolver, ancestors: list[Defined | str]) -> Signature | None:
    for each in ancestors:
        if isinstance(each, str) or not each.summary.plain or "__init__" in each.module.assigned:
            return None
        resolver.trail.append(each.module.path)
        if "__init__" in each.summary.members:
            found = each.summary.members["__init__"]
            return found if isinstance(found, Signature) else None
        if each.summary.fields is not None:
            return _from_fields(resolver, each)
    return None


def _from_fields(resolver: Resolver, start: Defined) -> Signature | None:
    fields: dict[str, Field] = {}
    seen: set[str] = set()
    for each in reversed(lineage(resolver, start)):
        if isinstance(each, str) or not each.summary.plain:
            return None
        resolver.trail.append(each.module.path)
        for field in each.summary.fields or ():  # An inherited attribute is a default.
            fields[field.name] = field._replace(required=field.required and field.name not in seen)
        seen.update(each.summary.members)
    taken = [field for field in fields.values() if field.in_constructor]
    positional = ("(self)", *(field.name for field in taken if not field.keyword_only))
    required = tuple(field.name for field in taken if field.required)
    return Signature("__init__", positional, tuple(field.name for field in taken), required)

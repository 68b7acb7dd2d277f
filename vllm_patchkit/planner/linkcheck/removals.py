"""What a change took away or altered."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vllm_patchkit.planner.linkcheck.calls import accepts_all_calls_of
from vllm_patchkit.planner.linkcheck.sources import IMPORTABLE, Sources
from vllm_patchkit.planner.linkcheck.summary import (
    Binding,
    Class,
    Link,
    Module,
    Signature,
    module_name,
)


def altered_names(before: Sources, after: Sources) -> set[Link]:
    """The top-level names and the modules that the change may have broken for their users."""
    altered: set[Link] = set()
    for path in (path for path in after.changed if path.endswith(IMPORTABLE)):
        name, old, new = module_name(path), before.module(path), after.module(path)
        deleted = new is None and after.locate(name) != path
        if deleted or (old and new and old.lazy is None and new.lazy is not None):
            parent, _, stem = name.rpartition(".")
            altered.add(Link(parent, stem))
        if old and (new or deleted):
            names = _altered_in_module(old, new or Module(path), before)
            altered.update(Link(name, each) for each in names)
    return altered


def _altered_in_module(old: Module, new: Module, before: Sources) -> Iterator[str]:
    yield from _altered(old.names, new.names)
    if old.lazy and new.lazy is not None:
        yield from old.lazy - new.lazy
    pending, seen = set(old.stars) - set(new.stars), set()
    while pending:
        seen.add(source := pending.pop())
        ours = source.partition(".")[0] in before.packages
        if ours and (module := before.module(before.locate(source) or "")):
            yield from module.names
            pending |= set(module.stars) - seen


def _altered(old: Mapping[str, Binding], new: Mapping[str, Binding]) -> Iterator[str]:
    for name, was in old.items():
        now = new.get(name)
        if isinstance(was, Class) and isinstance(now, Class):
            yield from [name] if _class_altered(was, now) else ()
        elif isinstance(was, Signature) and isinstance(now, Signature):
            yield from () if accepts_all_calls_of(now, was) else [name]
        elif name not in new or (now is not None and now != was):
            yield name


def _class_altered(old: Class, new: Class) -> bool:
    gained = "__init__" in new.members and "__init__" not in old.members
    lost = any(_altered(old.members, new.members))
    return gained or lost or old.bases != new.bases or _fields_altered(old, new)


def _fields_altered(old: Class, new: Class) -> bool:
    was, now = old.fields or (), new.fields or ()
    return now[: len(was)] != was or any(field.required for field in now[len(was) :])

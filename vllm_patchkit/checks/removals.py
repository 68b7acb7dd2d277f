"""What a change took away or altered, and which other files could be using it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vllm_patchkit.checks.calls import accepts_all_calls_of
from vllm_patchkit.checks.sources import IMPORTABLE, Sources
from vllm_patchkit.checks.summary import Binding, Class, Link, Module, Signature, module_name

_SPACES = bytes(c if c > 127 or chr(c).isalnum() or c == ord("_") else 32 for c in range(256))
_FEW_WORDS = 8


def altered_words(before: Sources, after: Sources) -> set[str]:
    """The names that the change may have broken for those who use them."""
    words: set[str] = set()
    for path in after.changed:
        if not path.endswith(IMPORTABLE):
            continue
        name, old, new = module_name(path), before.module(path), after.module(path)
        deleted = new is None and after.locate(name) != path
        if deleted:
            words.add(name.rpartition(".")[2])
        if old and (new or deleted):
            words.update(_altered_in_module(old, new or Module(path), before))
    return words


def _altered_in_module(old: Module, new: Module, before: Sources) -> Iterator[str]:
    yield from _altered(old.names, new.names)
    if new.lazy is not None:
        yield from [old.name.rpartition(".")[2]] if old.lazy is None else old.lazy - new.lazy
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
            yield from _altered_in_class(was, now)
        elif isinstance(was, Signature) and isinstance(now, Signature):
            yield from () if accepts_all_calls_of(now, was) else [name]
        elif name not in new or (now is not None and now != was):
            yield name


def _altered_in_class(old: Class, new: Class) -> Iterator[str]:
    members = set(_altered(old.members, new.members))
    yield from (name for name in members if not name.startswith("__"))
    gained = "__init__" in new.members and "__init__" not in old.members
    if "__init__" in members or gained or old.bases != new.bases or _fields_altered(old, new):
        yield old.name


def _fields_altered(old: Class, new: Class) -> bool:
    was, now = old.fields or (), new.fields or ()
    return now[: len(was)] != was or any(field.required for field in now[len(was) :])


def users_of(words: set[str], after: Sources) -> list[Module]:
    """The unchanged modules that mention one of `words`, which gains their other names."""
    if not words:
        return []
    unread = (path for path in after.python_files() if path not in after.changed)
    waiting = {path: after.read(path) or b"" for path in unread}
    changed = [module for path in after.changed if (module := after.module(path))]
    users: list[Module] = []
    fresh = set(words)
    while fresh:
        encoded = {word.encode(errors="replace") for word in fresh}
        for path in [path for path, source in waiting.items() if _mentions(source, encoded)]:
            users += filter(None, [after.module(path, waiting.pop(path))])
        fresh = {name for each in changed + users for name in _other_names(each, words)} - words
        words |= fresh
    return users


def _mentions(source: bytes, words: set[bytes]) -> bool:
    if len(words) <= _FEW_WORDS and not any(word in source for word in words):
        return False
    return not words.isdisjoint(source.translate(_SPACES).split())


def _other_names(module: Module, words: set[str]) -> Iterator[str]:
    """Aliases, and subclasses, which inherit a constructor."""
    for name, binding in module.names.items():
        if isinstance(binding, Link) and binding.name in words:
            yield name
        elif isinstance(binding, Class):
            bases = [(link.name, *rest)[-1] for link, rest in filter(None, binding.bases)]
            yield from () if words.isdisjoint(bases) else [name]

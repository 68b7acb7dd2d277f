"""Finds the unchanged files that could be using an altered name. Bytes are searched first."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import Class, Link, Module

_SPACES = bytes(c if c > 127 or chr(c).isalnum() or c == ord("_") else 32 for c in range(256))
_FEW_NAMES = 8


def users_of(altered: set[Link], after: Sources) -> list[Module]:
    """`altered` gains the re-exports, aliases and subclasses that are met on the way."""
    if not altered:
        return []
    unchanged = (path for path in after.python_files() if path not in after.changed)
    waiting = {path: after.read(path) or b"" for path in unchanged}
    changed = [module for path in after.changed if (module := after.module(path))]
    users: list[Module] = []
    fresh = set(altered)
    while fresh:
        search = _Search(fresh)
        for path in [path for path, source in waiting.items() if search.hits(path, source)]:
            users += filter(None, [after.module(path, waiting.pop(path))])
        names = {link.name for link in altered}
        fresh = {link for each in changed + users for link in _passed_on(each, altered, names)}
        fresh -= altered
        altered |= fresh
    return users


class _Search:
    """To use a name, a file must spell it and its module, or else lie within that package."""

    def __init__(self, links: set[Link]) -> None:
        self._by_module: dict[bytes, set[bytes]] = {}
        for module, name in links:
            stem = _encode(module.rpartition(".")[2])
            self._by_module.setdefault(stem, set()).add(_encode(name))
        self._names = {b"import *"}.union(*self._by_module.values())

    def hits(self, path: str, source: bytes) -> bool:
        folders = [b"", *_encode(path).split(b"/")]
        if len(self._names) <= _FEW_NAMES and not (
            any(name in source for name in self._names)
            and any(stem in folders or stem in source for stem in self._by_module)
        ):
            return False
        words = {*source.translate(_SPACES).split(), *folders}
        wanted = [self._by_module[stem] for stem in words & self._by_module.keys()]
        return any(b"import *" in source or not words.isdisjoint(names) for names in wanted)


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _passed_on(module: Module, altered: set[Link], names: set[str]) -> Iterator[Link]:
    for name, binding in module.names.items():
        if isinstance(binding, Link) and binding in altered:
            yield Link(module.name, name)
        elif isinstance(binding, Class):
            bases = [(link.name, *rest)[-1] for link, rest in filter(None, binding.bases)]
            if not names.isdisjoint(bases):
                yield Link(module.name, name)
    for source in module.stars:
        yield from (Link(module.name, link.name) for link in altered if link.module == source)

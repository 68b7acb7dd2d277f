"""What a change can affect: the names that it removes or alters, and the files that use them.

Most changes alter no name, and then no other file is read. Otherwise the bytes of every file are
searched, and a file is parsed only if its text shows that it may break.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Set
from functools import lru_cache
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.sources import IMPORTABLE_SUFFIXES, Sources
from vllm_patchkit.planner.linkcheck.summary import (
    Binding,
    Class,
    Module,
    Signature,
    Symbol,
    module_name,
    top_package,
)

_STAR_IMPORT = b"import *"
_FEW_NAMES = 8  # up to this many, looking for each is quicker than splitting a file into words
# A table for `bytes.translate`, which turns all that cannot be part of a name into spaces.
_ASCII_SEPARATORS = bytes(c for c in range(128) if not chr(c).isalnum() and chr(c) != "_")
_SEPARATORS_TO_SPACES = bytes.maketrans(_ASCII_SEPARATORS, b" " * len(_ASCII_SEPARATORS))
# The next word, past a dot, a closing parenthesis or a line end. A comment may hide it.
_NEXT_WORD = rb"(?=[\s\\).]*+(#|[\w\x80-\xff]+))"
# After a name: a call, an attribute or an import of it. A comment may hide one.
_ASKS_MORE = rb"[\s\\)]*+(?:[(.#]|as\b|import\b)"
_CLASS_WITH_BASES = re.compile(rb"class[\s\\]+[\w\x80-\xff]+[\s\\]*[(\[](?:#.*+|[^#])*?\)[\s\\]*:")


class Impact(NamedTuple):
    """What a change may have broken outside the code that it adds."""

    altered_names: set[str]  # with the re-exports, aliases and subclasses that pass them on
    users: list[Module]  # the unchanged files that may use one of them


def impact_of(before: Sources, after: Sources) -> Impact:
    """The impact of the change from `before` to `after`."""
    altered = _altered_symbols(before, after)
    if not altered:
        return Impact(altered_names=set(), users=[])
    unmatched = {}
    for path in after.python_files():
        if path not in after.changed:
            unmatched[path] = after.read(path) or b""
    changed_modules = list(after.changed_modules())
    kept = {Symbol(module.name, name) for module in changed_modules for name in module.names}
    removed = {_encode(symbol.name) for symbol in altered - kept}
    users = []

    # A user may pass a name on under its own module, so search until no new symbol turns up.
    wanted = set(altered)
    while wanted:
        search = _TextSearch(wanted)
        matched = [path for path, source in unmatched.items() if search.matches(path, source)]
        wanted = set()
        for path in matched:
            names = _words_among(search.names, unmatched[path])
            if names and not names & removed and _only_mentions(unmatched[path], names):
                wanted.update(Symbol(module_name(path), name.decode()) for name in names)
            elif module := after.module(path, unmatched.pop(path)):
                users.append(module)
        wanted = (wanted | _passed_on(changed_modules + users, altered)) - altered
        altered |= wanted
    return Impact({symbol.name for symbol in altered}, users)


# What the change altered


def _altered_symbols(before: Sources, after: Sources) -> set[Symbol]:
    """The modules and top-level names that the change removed, or altered for their users."""
    altered: set[Symbol] = set()
    for path in after.changed:
        if not path.endswith(IMPORTABLE_SUFFIXES):
            continue
        name = module_name(path)
        old = before.module(path)
        new = after.module(path)
        is_deleted = new is None and after.locate(name) != path
        # If its `__getattr__` could supply anything before, nobody knows which names it lost.
        lost_unknown_names = old and new and old.lazy_names is None and new.lazy_names is not None
        if is_deleted or lost_unknown_names:
            parent, _, stem = name.rpartition(".")
            altered.add(Symbol(parent, stem))
        if is_deleted:
            new = Module(path)  # an empty one
        if old and new:
            altered.update(Symbol(name, each) for each in _altered_globals(old, new, before))
    return altered


def _altered_globals(old: Module, new: Module, before: Sources) -> Iterator[str]:
    """The names that a module offered, and now lacks or offers in another form."""
    yield from _altered_bindings(old.names, new.names)
    if old.lazy_names and new.lazy_names is not None:
        yield from old.lazy_names - new.lazy_names

    # A star import that is dropped takes along all that it brought in.
    pending = set(old.star_imports) - set(new.star_imports)
    seen = set()
    while pending:
        name = pending.pop()
        seen.add(name)
        if top_package(name) not in before.packages:
            continue
        if module := before.module(before.locate(name) or ""):
            yield from module.names
            pending |= set(module.star_imports) - seen


def _altered_bindings(old: Mapping[str, Binding], new: Mapping[str, Binding]) -> list[str]:
    """The names of a module or class that are gone, or whose change could break a user."""
    return [name for name in old if name not in new or _may_break_users(old[name], new[name])]


def _may_break_users(old: Binding, new: Binding) -> bool:
    if isinstance(old, Class) and isinstance(new, Class):
        return _class_may_break_users(old, new)
    if isinstance(old, Signature) and isinstance(new, Signature):
        return not _accepts_all_calls_of(new, old)
    if new is None:
        return False  # nothing is known of it, so no rule could find a fault in its users
    return new != old


def _class_may_break_users(old: Class, new: Class) -> bool:
    if "__init__" in new.members and "__init__" not in old.members:
        return True
    if old.bases != new.bases or _altered_bindings(old.members, new.members):
        return True
    # The one harmless change to the fields is to append some with defaults.
    old_fields = old.fields or ()
    new_fields = new.fields or ()
    if new_fields[: len(old_fields)] != old_fields:
        return True
    return any(field.required for field in new_fields[len(old_fields) :])


def _accepts_all_calls_of(new: Signature, old: Signature) -> bool:
    """Whether each call that fits the old signature fits the new one too."""
    if old.has_var_positional and not new.has_var_positional:
        return False
    if old.has_var_keyword and not new.has_var_keyword:
        return False
    return (
        new.positional[: len(old.positional)] == old.positional
        and set(old.keywords) <= set(new.keywords)
        and set(new.required) <= set(old.required)
        and new.receiver is old.receiver
    )


# Who uses it


class _TextSearch:
    """A quick search of a file's bytes for a possible use of some symbols.

    To use a symbol, a file must spell its name or have a star import. It must also use the last
    part of the symbol's module as a module, or else lie in a folder of that name.
    """

    def __init__(self, symbols: set[Symbol]) -> None:
        self.names = {_encode(symbol.name) for symbol in symbols}
        self._names_by_module: dict[bytes, set[bytes]] = {}
        for symbol in symbols:
            stem = _encode(symbol.module.rpartition(".")[2])
            self._names_by_module.setdefault(stem, set()).add(_encode(symbol.name))

    def matches(self, path: str, source: bytes) -> bool:
        """Whether the file could use one of the symbols."""
        folders = {b"", *_encode(path).split(b"/")}  # the empty name is the top of the tree
        stems = self._names_by_module.keys()

        def has_one_of(names: Set[bytes]) -> bool:
            return bool(names & folders or _words_among(names, source) or _STAR_IMPORT in source)

        if len(self.names) < len(stems) and not has_one_of(self.names):
            return False  # the shorter list rules most files out sooner
        for stem in (stems & folders) | _words_among(stems, source):
            names = self._names_by_module[stem]
            if (stem in folders or _may_use_as_module(source, stem, names)) and has_one_of(names):
                return True
        return False


def _words_among(names: Set[bytes], source: bytes) -> set[bytes]:
    """Those of the names that stand in the source as whole words."""
    if len(names) > _FEW_NAMES:
        return set(source.translate(_SEPARATORS_TO_SPACES).split()).intersection(names)
    return {name for name in names if name in source and _whole_word(name).search(source)}


@lru_cache(maxsize=1024)
def _whole_word(name: bytes) -> re.Pattern[bytes]:
    # The name comes first, since a search for a pattern that starts with fixed text is quick.
    word = re.escape(name)
    return re.compile(rb"%b(?![\w\x80-\xff])(?<![\w\x80-\xff]%b)" % (word, word))


def _may_use_as_module(source: bytes, stem: bytes, names: set[bytes]) -> bool:
    """Whether the source has `stem import`, `stem as`, or `stem.name` for one of these names.

    A module may be called `model` or `config`, which are words of nearly every file.
    """
    next_words = re.findall(re.escape(stem) + _NEXT_WORD, source)
    return any(word in (b"import", b"as", b"#") or word in names for word in next_words)


def _only_mentions(source: bytes, names: set[bytes]) -> bool:
    """Whether the source asks no more of these names than that they exist, as an annotation does.

    Such a file cannot break, but it may pass them on.
    """
    if _STAR_IMPORT in source or _words_among(names, b" ".join(_CLASS_WITH_BASES.findall(source))):
        return False
    return not any(re.search(re.escape(name) + _ASKS_MORE, source) for name in names)


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _passed_on(modules: list[Module], altered: set[Symbol]) -> set[Symbol]:
    """The names under which these modules offer something altered: as an import or a subclass."""
    altered_names = {symbol.name for symbol in altered}
    passed_on = set()
    for module in modules:
        for name, binding in module.names.items():
            is_import = isinstance(binding, Symbol) and binding in altered
            is_subclass = isinstance(binding, Class) and _has_base_in(binding, altered_names)
            if is_import or is_subclass:
                passed_on.add(Symbol(module.name, name))
        for source in module.star_imports:
            for symbol in altered:
                if symbol.module == source:
                    passed_on.add(Symbol(module.name, symbol.name))
    return passed_on


def _has_base_in(summary: Class, names: set[str]) -> bool:
    return any(base and base.last_name() in names for base in summary.bases)

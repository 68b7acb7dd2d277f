"""Where an object may get a member that neither its class nor the bases have.

This searches the text of the whole tree, so it is asked only about a new use of such a member.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from vllm_patchkit.planner.linkcheck.resolver import ClassResolver, FoundClass, Missing
from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import THIS_FILE, Class, Reference, top_package

_CLASS_HEADER = re.compile(rb"class +(\w+) *(?:\[[^\n]*?\])?\(((?:#.*|[^:#])*+):")
_CLASS_NAME = re.compile(rb"(?m)^class (\w+)")
_RENAMED_IMPORT = re.compile(rb" as (\w+)")
_ASSIGNED_ALIAS = re.compile(rb"\n(\w+) *(?::[^=\n]*)?= *(?:\w+\.)*(\w+)(?:\[.*\])? *(?=[#\r\n])")
# The bases in `type("Name", (Base, Other), {})` and in `cls.__bases__ += (Base,)`.
_COMPUTED_BASES = (
    re.compile(rb"type\(\s*[^,\n]+,\s*\(([^()]*)\)"),
    re.compile(rb"new_class\(\s*[^,\n]+,\s*\(([^()]*)\)"),
    re.compile(rb"__bases__ *\+?=([^)]{1,300})"),
)
# The fixed parts in `f"layer_{i}"`, `"layer_%d"`, `"layer_" + i`, `f"{kind}_proj"` and the like.
_START_OF_NAME = re.compile(rb"""["'](\w+)(?:[{%]|["'] *\+)""")
_END_OF_NAME = re.compile(rb"""(?:\}|%[sd]|\+ *["'])(\w+)["']""")
_LONGEST_NAME = 200


class MemberSearch:
    """Looks through one tree for the subclasses of a class, and for code that sets a member."""

    def __init__(self, sources: Sources, classes: ClassResolver) -> None:
        self._sources = sources
        self._classes = classes

    def may_be_supplied(self, owner: FoundClass, reference: Reference) -> bool:
        """Whether an instance of `owner` could have the member that the class itself lacks."""
        name = reference.subject()
        is_called = reference.call is not None and len(reference.attributes) == 1
        if self._may_gain(owner, name, is_called) or self._is_set_anywhere(name):
            return True
        has_subclass = False
        for subclass in self._subclasses(owner):
            if subclass is None or self._may_gain(subclass, name, is_called):
                return True
            if not isinstance(self._classes.member(subclass, name, via_super=False), Missing):
                return True
            has_subclass = True
        # The class that such a mixin is meant for lies outside the tree, or is built at run time.
        is_mixin = "Mixin" in owner.summary.name or owner.summary.name.endswith("Extension")
        return is_mixin and not has_subclass

    def _may_gain(self, owner: FoundClass, name: str, is_called: bool) -> bool:
        """Whether a decorator, a metaclass or a computed name may give the class this member."""
        for ancestor in self._classes.mro(owner):
            if not isinstance(ancestor, FoundClass):
                continue
            # A value may take its name from data, but a method's comes from the code.
            if ancestor.summary.sets_computed_members and (
                not is_called or self._may_compute(ancestor.module.path, name)
            ):
                return True
            for modifier in ancestor.summary.modifiers:
                if modifier is None:
                    return True
                module = modifier.root.module
                if module != THIS_FILE and top_package(module) not in self._sources.packages:
                    return True
                if self._may_add_method(modifier.last_name(), name):
                    return True
        return False

    def _may_compute(self, path: str, name: str) -> bool:
        """Whether the file at `path` could set a method of this name without spelling the name.

        It may build the name from parts, get it as a keyword, or copy another object's public one.
        """
        word = name.encode()
        own_text = self._texts.get(path, b"")
        if word.startswith(tuple(_START_OF_NAME.findall(own_text))):
            return True
        if word.endswith(tuple(_END_OF_NAME.findall(own_text))):
            return True
        spelling = rb"\b%s=" % word
        if not name.startswith("_"):
            spelling += rb"|def %s\(" % word
        return any(word in text and re.search(spelling, text) for text in self._texts.values())

    def _may_add_method(self, modifier: str, name: str) -> bool:
        """Whether a decorator or metaclass of the tree may add the method `name` to a class.

        Its file must define such a function, or spell a class that may have one.
        """
        definition = f"def {name}(".encode()
        method_texts = [text for text in self._texts.values() if definition in text]
        if not method_texts:
            return False
        spellings = (f"def {modifier}(".encode(), f"class {modifier}(".encode())
        modifier_texts = []
        for text in self._texts.values():
            if any(spelling in text for spelling in spellings):
                modifier_texts.append(text)
        if not modifier_texts or any(definition in text for text in modifier_texts):
            return True
        classes = [each.decode() for text in method_texts for each in _CLASS_NAME.findall(text)]
        seen = set(classes)
        for base in classes:  # the list grows as it is read
            if any(base.encode() in text for text in modifier_texts):
                return True
            subclasses = {subclass for _, subclass in self._headers_naming(base) if subclass}
            classes += subclasses - seen
            seen |= subclasses
        return False

    def _is_set_anywhere(self, name: str) -> bool:
        """Whether any file sets the attribute, or has its name in quotes, as `setattr` needs."""
        word = name.encode()
        quoted = (b'"%s"' % word, b"'%s'" % word)
        not_called = re.compile(rb"\.%s\b(?![(.\[])" % word)
        candidates = []
        for path, text in self._texts.items():
            if word in text:
                if any(each in text for each in quoted):
                    return True
                if not_called.search(text):
                    candidates.append(path)
        # The files that plainly assign it come first, so that few are parsed.
        candidates.sort(key=lambda path: b".%s =" % word not in self._texts[path])
        for path in candidates:
            module = self._sources.module(path, self._texts[path])
            if module is None or name in module.dynamic_attributes:
                return True
        return False

    def _subclasses(self, owner: FoundClass) -> Iterator[FoundClass | None]:
        """The classes that derive from `owner`, with None for one that cannot be examined."""
        seen = {owner.summary}
        pending = [owner]
        while pending:
            base = pending.pop()
            for path, name in self._headers_naming(base.summary.name):
                module = self._sources.module(path, self._texts[path])
                if module is None or not name:
                    yield None
                    continue
                summary = module.names.get(name)
                if not isinstance(summary, Class):
                    if name in module.class_names:  # it is nested or bound twice, not a comment
                        yield None
                    continue
                subclass = FoundClass(module, summary)
                if summary not in seen and self._classes.may_derive_from(subclass, base):
                    seen.add(summary)
                    pending.append(subclass)
                    yield subclass

    def _headers_naming(self, base: str) -> Iterator[tuple[str, str]]:
        """The path and name of each class whose header spells this name, or an alias of it."""
        spellings = [base.encode()]
        for spelling in spellings:  # the list grows as it is read
            yield from self._headers.get(spelling, ())
            spellings += sorted(self._aliases.get(spelling, set()).difference(spellings))

    @cached_property
    def _texts(self) -> dict[str, bytes]:
        return {path: self._sources.read(path) or b"" for path in self._sources.python_files()}

    @cached_property
    def _headers(self) -> dict[bytes, list[tuple[str, str]]]:
        """The path and name of each class, by the words among its bases.

        A class that is put together at run time has an empty name.
        """
        headers = defaultdict(list)
        for path, text in self._texts.items():
            classes = _CLASS_HEADER.findall(text)
            for pattern in _COMPUTED_BASES:
                classes += [(b"", bases) for bases in pattern.findall(text)]
            for name, bases in classes:
                for word in set(re.findall(rb"\w+", bases)):
                    headers[word].append((path, name.decode()))
        return headers

    @cached_property
    def _aliases(self) -> dict[bytes, set[bytes]]:
        """The other names that `import name as other` and `other = name` give to each name."""
        aliases = defaultdict(set)
        for text in self._texts.values():
            for match in _RENAMED_IMPORT.finditer(text):
                words_before = text[max(match.start() - _LONGEST_NAME, 0) : match.start()].split()
                if words_before:
                    original = re.split(rb"[(,]", words_before[-1])[-1]
                    aliases[original].add(match[1])
            for alias, name in _ASSIGNED_ALIAS.findall(text):
                aliases[name].add(alias)
        return aliases

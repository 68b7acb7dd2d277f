"""Runs the checks on the patched tree, and keeps the faults that the unpatched one lacks."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from vllm_patchkit.edits.compiling import compile_error
from vllm_patchkit.planner.linkcheck import classes
from vllm_patchkit.planner.linkcheck.findings import Fault, Finding, finding
from vllm_patchkit.planner.linkcheck.judge import Judge
from vllm_patchkit.planner.linkcheck.removals import altered_names
from vllm_patchkit.planner.linkcheck.resolver import Defined, Resolver
from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import Class, Module, Reference
from vllm_patchkit.planner.linkcheck.syntax import syntax_fault
from vllm_patchkit.planner.linkcheck.users import users_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.runtime.trees import Tree


def link_check(before: Tree, after: Tree, changed: Collection[str]) -> list[Finding]:
    """What `after` breaks, by file and line. `changed` are the paths at which the trees differ."""
    found = _Comparison(before, after, dict.fromkeys(sorted(changed))).findings()
    return sorted(found, key=lambda each: (each.problem.file or "", each.problem.line or 0))


class _Comparison:
    def __init__(self, before: Tree, after: Tree, changed: Collection[str]) -> None:
        self.changed = changed
        self.after = Sources(after, changed)
        self.before = Sources(before, changed, self.after)
        self.now = Judge(Resolver(self.after), self._was_removed)
        self.then = Judge(Resolver(self.before), lambda *_: False)
        self._users: dict[str, list[Module]] | None = None

    def findings(self) -> Iterator[Finding]:
        paths = [path for path in self.changed if path.endswith(".py")]
        for path in paths:
            yield from self._compile(path)
        altered = altered_names(self.before, self.after)
        users = users_of(altered, self.after)
        words = {link.name for link in altered}
        for module in [*filter(None, map(self.after.module, paths)), *users]:
            yield from self._check(module, words)

    def _compile(self, path: str) -> Iterator[Finding]:
        source = self.after.read(path)
        if source is None:
            return
        self.after.module(path, source)
        error = compile_error(source)
        if error and not compile_error(self.before.read(path) or b""):
            line = getattr(error, "lineno", None) or None
            yield finding(syntax_fault(source, error), path, source, line, path)

    def _check(self, module: Module, words: set[str]) -> Iterator[Finding]:
        old = self.before.module(module.path)
        reported: set[str] = set()
        source = None
        for reference, line in sorted(module.references.items(), key=lambda item: item[1]):
            is_old = old is not None and reference in old.references
            if is_old and words.isdisjoint(reference.words()):
                continue
            fault = self.now.fault(reference, module)
            trail = list(self.now.resolver.trail)
            if fault and not fault.keys <= reported and self._is_new(fault, reference, module):
                reported |= fault.keys
                cause = self._cause(reference, old, trail) if old and is_old else module.path
                source = source or self.after.read(module.path) or b""
                yield finding(fault, module.path, source, line, cause)

    def _is_new(self, fault: Fault, reference: Reference, module: Module) -> bool:
        """A fault is old if this file had it, or if another changed file had it and lost it."""
        word = _subject(reference)
        left = fault.keys - _keys(self.then, self.before.module(module.path), word)
        if not left or module.path not in self.changed:
            return bool(left)
        for old in self._old_users(word):
            if had := left & _keys(self.then, old, word):
                left -= had - _keys(self.now, self.after.module(old.path), word)
        return bool(left)

    def _old_users(self, word: str) -> list[Module]:
        if self._users is None:
            self._users = {}
            for module in filter(None, map(self.before.module, self.changed)):
                for subject in set(map(_subject, module.references)):
                    self._users.setdefault(subject, []).append(module)
        return self._users.get(word, [])

    def _cause(self, reference: Reference, old: Module, trail: list[str]) -> str:
        self.then.fault(reference, old)
        consulted = [*reversed(trail), *reversed(self.then.resolver.trail), old.path]
        return next(path for path in (*consulted, *self.changed) if path in self.changed)

    def _was_removed(self, owner: Defined, name: str, skip: int) -> bool:
        old = self.before.module(owner.module.path)
        summary = old.names.get(owner.summary.name) if old else None
        if old is None or not isinstance(summary, Class):
            return False
        had = classes.declares(self.then.resolver, Defined(old, summary), name, skip)
        return had and not self._moved_to_a_subclass(owner, name)

    def _moved_to_a_subclass(self, owner: Defined, name: str) -> bool:
        for module in filter(None, map(self.after.module, self.changed)):
            for each in module.names.values():
                if isinstance(each, Class) and name in (*each.members, *module.assigned):
                    ancestors = classes.lineage(self.now.resolver, Defined(module, each))
                    if owner in ancestors[1:]:
                        return True
        return False


def _subject(reference: Reference) -> str:
    """The word by which the same fault is looked for in other code."""
    if reference.kind == "free" or not reference.attributes:
        return reference.root.name or reference.root[0]
    return reference.attributes[0]


def _keys(judge: Judge, module: Module | None, word: str) -> set[str]:
    if module is None:
        return set()
    faults = (judge.fault(each, module) for each in module.references if _subject(each) == word)
    return {key for fault in faults if fault for key in fault.keys}

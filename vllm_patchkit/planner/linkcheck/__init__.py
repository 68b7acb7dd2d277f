"""The link check: what a change would break, found without running it. See docs/link-check.md.

This file compares the trees before and after the change, and keeps the faults that are new.

    rules.py        what counts as a fault; a new rule goes there
    cycles.py       the import cycles that are new, with importing.py, which simulates imports
    members.py      where else a class may get a member from
    impact.py       which unchanged files must be checked too
    resolver.py     what a name stands for, through imports and base classes
    sources.py      the modules of one tree
    summary.py      what is kept of each file
    summarise.py    makes that summary, with walker.py, definitions.py, import_time.py,
                    early_uses.py and feature_tests.py
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.cycles import broken_cycles
from vllm_patchkit.planner.linkcheck.impact import impact_of
from vllm_patchkit.planner.linkcheck.members import MemberSearch
from vllm_patchkit.planner.linkcheck.resolver import FoundClass
from vllm_patchkit.planner.linkcheck.rules import Fault, ReferenceChecker, cycle_fault, file_faults
from vllm_patchkit.planner.linkcheck.sources import Sources, checked_packages
from vllm_patchkit.planner.linkcheck.summary import Class, Module, Reference
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.trees import Tree

__all__ = ["LinkFinding", "checked_packages", "link_check"]

_LONGEST_EXCERPT = 160


class LinkFinding(NamedTuple):
    """A problem that the change introduces. `cause` is the changed path to blame.

    `names` are what it is about, as a patch's `link_check_allows` must spell them.
    """

    problem: Problem
    cause: str
    names: tuple[str, ...]
    absent_module: str | None = None  # a module of this dotted name would mend it

    def is_waived_by(self, allowed: Collection[str]) -> bool:
        """Whether all its names are allowed. A syntax error has none, and is never waived."""
        return bool(self.names) and all(name in allowed for name in self.names)

    def as_warning(self) -> str:
        """What the report says of it when it is waived."""
        place = self.problem.file
        if self.problem.line:
            place = f"{place}:{self.problem.line}"
        return f"waived by link_check_allows: {place}: {self.problem.message}"


def link_check(before: Tree, after: Tree, changed: Collection[str]) -> list[LinkFinding]:
    """What `after` breaks, by file and line. `changed` are the paths at which the trees differ."""
    findings = _LinkCheck(before, after, changed).findings()
    return sorted(findings, key=lambda each: (each.problem.file or "", each.problem.line or 0))


class _LinkCheck:
    """Applies the rules to the tree after a change, and leaves out the faults of the one before."""

    def __init__(self, before: Tree, after: Tree, changed: Collection[str]) -> None:
        self._changed = dict.fromkeys(sorted(changed))  # an ordered set
        self._after = Sources(after, self._changed)
        self._before = Sources(before, self._changed, share_with=self._after)
        self._new_checker = ReferenceChecker(self._after, self._was_removed)
        self._old_checker = ReferenceChecker(self._before)
        self._members = MemberSearch(self._after, self._new_checker.classes)

    def findings(self) -> Iterator[LinkFinding]:
        """The findings in the changed files, and in the files that use what they alter."""
        modules = []
        for path in self._changed:
            if not path.endswith(".py"):
                continue
            source = self._after.read(path)
            if source is None:
                continue
            if module := self._after.module(path, source):
                modules.append(module)
            for fault, line in file_faults(path, source, self._before):
                yield _finding(fault, path, source, line, cause=path)

        impact = impact_of(self._before, self._after)
        for module in modules + impact.users:
            yield from self._reference_findings(module, impact.altered_names)

        for cycle in broken_cycles(self._before, self._after):
            _, path, step = cycle.culprit
            source = self._after.read(path) or b""
            yield _finding(cycle_fault(cycle), path, source, step.position.line, cause=path)

    def _reference_findings(self, module: Module, altered_names: set[str]) -> Iterator[LinkFinding]:
        """The findings in a file's new references, and in its old ones to an altered name."""
        old_module = self._before.module(module.path)
        reported: set[str] = set()
        source = None
        for reference in sorted(module.references, key=module.references.__getitem__):
            is_old = old_module is not None and reference in old_module.references
            if is_old and altered_names.isdisjoint(reference.names()):
                continue
            fault = self._new_checker.fault(reference, module)
            if fault is None or fault.keys <= reported:
                continue
            consulted = self._new_checker.consulted_paths()
            if not self._is_new(fault, reference.subject(), module.path):
                continue
            # An old use of a member that the class lacks must have got it from elsewhere.
            owner = fault.unless_supplied
            if owner and (is_old or self._members.may_be_supplied(owner, reference)):
                continue
            reported |= fault.keys
            cause = module.path
            if old_module and is_old:
                cause = self._path_to_blame(reference, old_module, consulted)
            if source is None:
                source = self._after.read(module.path) or b""
            yield _finding(fault, module.path, source, module.references[reference], cause)

    def _is_new(self, fault: Fault, subject: str, path: str) -> bool:
        """Whether the change introduced a fault in the file at `path`, about the name `subject`.

        A fault is old if this file had it. It is also old if another changed file had it and has
        lost it, because then the faulty code has only moved.
        """
        new_keys = fault.keys - _fault_keys(self._old_checker, self._before.module(path), subject)
        if not new_keys:
            return False
        if path not in self._changed:
            return True
        for old_module in self._old_modules_by_subject.get(subject, []):
            had = new_keys & _fault_keys(self._old_checker, old_module, subject)
            if had:
                new_module = self._after.module(old_module.path)
                lost = had - _fault_keys(self._new_checker, new_module, subject)
                new_keys -= lost
        return bool(new_keys)

    @cached_property
    def _old_modules_by_subject(self) -> dict[str, list[Module]]:
        """The changed files as they were, by the names that their references are about."""
        modules: dict[str, list[Module]] = {}
        for module in self._before.changed_modules():
            for subject in {reference.subject() for reference in module.references}:
                modules.setdefault(subject, []).append(module)
        return modules

    def _path_to_blame(self, reference: Reference, old_module: Module, consulted: list[str]) -> str:
        """The changed file that broke an old reference: the last one that it leads through.

        `consulted` are the files that it leads through now. Those of the old tree are tried next.
        """
        self._old_checker.fault(reference, old_module)
        for path in [*consulted, *self._old_checker.consulted_paths(), old_module.path]:
            if path in self._changed:
                return path
        return min(self._changed)

    def _was_removed(self, owner: FoundClass, name: str, via_super: bool) -> bool:
        """Whether a class had the member `name` before the change, and no subclass took it over."""
        old_module = self._before.module(owner.module.path)
        if old_module is None:
            return False
        old_class = old_module.names.get(owner.summary.name)
        if not isinstance(old_class, Class):
            return False
        old_owner = FoundClass(old_module, old_class)
        if not self._old_checker.classes.declares(old_owner, name, via_super):
            return False
        return not self._is_in_changed_subclass(owner, name)

    def _is_in_changed_subclass(self, owner: FoundClass, name: str) -> bool:
        """Whether a subclass of `owner` in a changed file has the member `name`."""
        for module in self._after.changed_modules():
            for binding in module.names.values():
                if not isinstance(binding, Class):
                    continue
                if name in binding.members or name in module.dynamic_attributes:
                    _, *ancestors = self._new_checker.classes.mro(FoundClass(module, binding))
                    if owner in ancestors:
                        return True
        return False


def _fault_keys(checker: ReferenceChecker, module: Module | None, subject: str) -> set[str]:
    """The keys of the faults in those of a file's references that are about the name `subject`."""
    if module is None:
        return set()
    keys: set[str] = set()
    for reference in module.references:
        if reference.subject() == subject and (fault := checker.fault(reference, module)):
            keys |= fault.keys
    return keys


def _finding(fault: Fault, path: str, source: bytes, line: int | None, cause: str) -> LinkFinding:
    """The finding for a fault in the file at `path`, with its message and remedy."""
    message = fault.message
    if cause != path:
        message += f", after the change to {cause}"
    bypass = "pass --no-link-check"
    if fault.names:
        quoted = ", ".join(f'"{name}"' for name in fault.names)
        bypass = f"put link_check_allows = [{quoted}] in the patch, or {bypass}"
    remedy = f"{fault.remedy}; if the code is right as it is, {bypass}"
    problem = Problem(message, remedy, file=path, line=line, excerpt=_excerpt(source, line))
    return LinkFinding(problem, cause, fault.names, fault.absent_module)


def _excerpt(source: bytes, line: int | None) -> str | None:
    """One line of the source after its number, cut short and safe to print."""
    if line is None:
        return None
    lines = source.splitlines()
    if not 1 <= line <= len(lines):
        return None
    code = lines[line - 1].decode(errors="replace").strip()[:_LONGEST_EXCERPT]
    printable = "".join(char if char.isprintable() else " " for char in code)
    return f"{line:4} | {printable}"

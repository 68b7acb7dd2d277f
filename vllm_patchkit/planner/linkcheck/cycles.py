"""Finds the import cycles that a change introduces, and that make an import fail.

For each import that is new at import time, it finds the modules that lead back to the importing
one. Mostly there are none. Otherwise it simulates the import of each in a fresh interpreter,
before and after the change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.importing import Failure, Frame, ImportGraph, failure_of
from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summary import (
    ImportStep,
    Module,
    Position,
    Reference,
    ReferenceKind,
    Symbol,
)


class Cycle(NamedTuple):
    """An import that fails after the change, and the new import statement to blame for it."""

    entry: str  # the module whose import fails
    failure: Failure
    culprit: Frame
    imported: str  # the module that the culprit imports


def broken_cycles(before: Sources, after: Sources) -> Iterator[Cycle]:
    """The cycles that make an import fail only after the change, each reported once."""
    graph = ImportGraph(after)
    old_graph = ImportGraph(before)
    # The new imports that close a cycle, by the modules that lie on a cycle with them.
    suspects: dict[frozenset[str], list[Frame]] = defaultdict(list)
    for module in after.changed_modules():
        for step in _new_imports(before.module(module.path), module):
            if group := graph.cycle_through(module.name, step):
                suspects[group].append(Frame(module.name, module.path, step))

    for group, frames in suspects.items():
        yield from _broken_in_group(group, frames, after, graph, old_graph)


def _broken_in_group(
    group: frozenset[str],
    suspects: list[Frame],
    after: Sources,
    graph: ImportGraph,
    old_graph: ImportGraph,
) -> Iterator[Cycle]:
    """The new failures among modules that lie on a cycle with the new imports `suspects`."""
    forced = _meant_to_run(suspects, after)
    # The changed modules come first, since a failure of their own import is the clearest to report.
    entries = dict.fromkeys([*(frame.module for frame in suspects), *sorted(group)])
    failures = {entry: failure_of(entry, graph, group, forced) for entry in entries}
    some_order_works = None in failures.values()
    blamed: set[tuple[str, Position]] = set()
    for entry, failure in failures.items():
        if failure is None:
            continue
        # No process starts with a new module that only its own cycle imports.
        is_new = old_graph.path_of(entry) is None
        if is_new and some_order_works and not _is_used_outside(entry, group, after):
            continue
        culprit = _culprit(failure, suspects)
        is_reported = any(_statement_of(frame) in blamed for frame in [culprit, *failure.chain])
        if not is_reported and not _failed_before(entry, failure, old_graph):
            blamed.add(_statement_of(culprit))
            yield Cycle(entry, failure, culprit, graph.targets(culprit.step.symbol)[-1])


def _statement_of(frame: Frame) -> tuple[str, Position]:
    return frame.path, frame.step.position


def _new_imports(old: Module | None, new: Module) -> list[ImportStep]:
    """The imports that a file has gained at import time, or moved above one of its definitions."""
    imports = [step for step in new.import_time.steps if not step.attributes]
    if old is None:
        return imports
    old_imports: dict[Symbol, list[ImportStep]] = defaultdict(list)
    for step in old.import_time.steps:
        if not step.attributes:
            old_imports[step.symbol].append(step)
    new_imports = []
    for step in imports:
        same_imports = [each for each in old_imports[step.symbol] if _keeps_blocks(each, step)]
        if not any(_keeps_definitions_above(old, each, new, step) for each in same_imports):
            new_imports.append(step)
    return new_imports


def _keeps_blocks(old: ImportStep, new: ImportStep) -> bool:
    """Whether the new import has kept the condition and the handler that the old one had."""
    if old.is_conditional and not new.is_conditional:
        return False
    return len(old.handlers) <= len(new.handlers)


def _keeps_definitions_above(old: Module, was: ImportStep, new: Module, now: ImportStep) -> bool:
    """Whether nothing that was defined above the old import is now defined below the new one."""
    above = (name for name, place in old.import_time.bound_at.items() if place <= was.position)
    return all(new.import_time.bound_at.get(name, now.position) <= now.position for name in above)


def _meant_to_run(frames: list[Frame], sources: Sources) -> set[Frame]:
    """The new imports outside any feature test. They are meant to run, whatever their condition."""
    untested = set()
    for frame in frames:
        module = sources.module(frame.path)
        if module and Reference(ReferenceKind.IMPORT, frame.step.symbol) in module.references:
            untested.add(frame)
    return untested


def _is_used_outside(name: str, group: frozenset[str], sources: Sources) -> bool:
    """Whether a changed file outside the group imports this module, or names it in a string."""
    for module in sources.changed_modules():
        if module.name in group:
            continue
        for reference in module.references:
            symbol = reference.root
            if reference.kind is ReferenceKind.IMPORT and isinstance(symbol, Symbol):
                imported = f"{symbol.module}.{symbol.name}."
                if imported.startswith(f"{name}."):
                    return True
        if name.encode() in (sources.read(module.path) or b""):
            return True
    return False


def _culprit(failure: Failure, suspects: list[Frame]) -> Frame:
    """The new import to blame: the last in the failure's chain, or else one that ran before it."""
    for frame in reversed(failure.chain):
        if frame in suspects:
            return frame
    for frame in suspects:
        if frame.module in failure.started:
            return frame
    return suspects[0]


def _failed_before(entry: str, failure: Failure, old_graph: ImportGraph) -> bool:
    """Whether the entry could not be imported before, or leads to the same failure as before."""
    for name in dict.fromkeys([entry, *(frame.module for frame in failure.chain)]):
        old = failure_of(name, old_graph, old_graph.group_of(name), forced=set())
        if old and (name == entry or old.missing == failure.missing):
            return True
    return False

"""Simulates Python's imports without running any code, to see whether a cycle breaks one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from vllm_patchkit.planner.linkcheck.resolver import Missing
from vllm_patchkit.planner.linkcheck.sources import Sources
from vllm_patchkit.planner.linkcheck.summarise import read_import_time, read_imports
from vllm_patchkit.planner.linkcheck.summary import (
    ANY_NAME,
    ImportStep,
    ImportTime,
    Position,
    Symbol,
)

_DEEPEST_IMPORT = 150  # at about this depth, Python itself runs out of stack
_START = Position(0, 0)


class Frame(NamedTuple):
    """A step that a module is taking."""

    module: str
    path: str
    step: ImportStep


class Failure(NamedTuple):
    """A name that a half-initialised module lacks, and the steps that led there."""

    missing: Missing
    chain: tuple[Frame, ...]
    started: frozenset[str]  # the modules that had begun to run by then


class ImportGraph:
    """Which modules of one tree import which at import time. Files are read as they are reached."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._paths: dict[str, str | None] = {}
        self._import_times: dict[str, ImportTime] = {}
        self._edges: dict[str, set[str]] = {}
        self._reach: dict[str, set[str]] = {}
        self._groups: dict[str, frozenset[str]] = {}

    def path_of(self, name: str) -> str | None:
        """The path of a module, if the tree has it."""
        if name not in self._paths:
            self._paths[name] = self._sources.locate(name)
        return self._paths[name]

    def import_time(self, name: str) -> ImportTime:
        """What a module does at import time. It does nothing if it has no source."""
        if name not in self._import_times:
            self._import_times[name] = read_import_time(
                *self._file_of(name), self._sources.packages
            )
        return self._import_times[name]

    def may_bind_at_any_time(self, module: str, name: str) -> bool:
        """Whether a module may bind this name from anywhere, with `global` or `globals()`."""
        summary = self._sources.module(self.path_of(module) or "")
        return summary is None or summary.writes_globals or name in summary.declared_names

    def cycle_through(self, name: str, step: ImportStep) -> frozenset[str]:
        """The group of the module `name`, if this import in it leads back to it; else nothing."""
        for target in self.targets(step.symbol):
            if target not in self._reach:
                self._reach[target] = _reachable(target, self._direct_imports)
            if name in self._reach[target]:
                return self.group_of(name)
        return frozenset()

    def group_of(self, name: str) -> frozenset[str]:
        """A module, and all those that lie on an import cycle with it."""
        if name not in self._groups:
            importers = defaultdict(set)
            for module in _reachable(name, self._direct_imports):
                for target in self._direct_imports(module):
                    importers[target].add(module)
            group = frozenset(_reachable(name, importers.__getitem__))
            self._groups.update(dict.fromkeys(group, group))
        return self._groups[name]

    def _direct_imports(self, name: str) -> set[str]:
        """The modules that importing `name` may import directly, with its own package."""
        if name not in self._edges:
            targets = set()
            if package := name.rpartition(".")[0]:
                targets.add(package)
            for symbol in read_imports(*self._file_of(name), self._sources.packages):
                targets.update(self.targets(symbol))
            self._edges[name] = targets
        return self._edges[name]

    def targets(self, imported: Symbol) -> list[str]:
        """The module that an import names, and the submodule that its name may stand for."""
        module, name = imported
        if not self.path_of(module):
            return []
        if name and self.path_of(f"{module}.{name}"):
            return [module, f"{module}.{name}"]
        return [module]

    def _file_of(self, name: str) -> tuple[str, bytes]:
        """A module's path and source. One that is no Python file has an empty source."""
        path = self.path_of(name) or ""
        if path.endswith(".py"):
            return path, self._sources.read(path) or b""
        return path, b""


def _reachable(start: str, neighbours: Callable[[str], set[str]]) -> set[str]:
    reached = {start}
    pending = [start]
    while pending:
        new = neighbours(pending.pop()) - reached
        reached |= new
        pending += new
    return reached


def failure_of(
    entry: str, graph: ImportGraph, group: Collection[str], forced: Collection[Frame]
) -> Failure | None:
    """How `import entry` fails in a fresh interpreter, because of a cycle among `group`.

    Nobody knows which conditions hold, so it must fail both if all conditional code runs, and if
    none does but the steps in `forced`.
    """
    try:
        _Interpreter(graph, group, lambda frame: frame in forced).import_module(entry)
    except _HalfInitialisedError as certain:
        try:
            _Interpreter(graph, group, lambda frame: True).import_module(entry)
        except _HalfInitialisedError:
            return certain.failure
    return None


class _HalfInitialisedError(Exception):
    """Stands for the ImportError or the AttributeError that Python would raise."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure
        exception = "ImportError"
        if failure.chain[-1].step.attributes:
            exception = "AttributeError"
        self.caught_as = {exception, "Exception", "BaseException"}


class _Interpreter:
    """The imports of one process. `runs` says whether a conditional step is taken.

    A module outside `group` cannot lead back into it, so its import counts as done at once.
    """

    def __init__(
        self, graph: ImportGraph, group: Collection[str], runs: Callable[[Frame], bool]
    ) -> None:
        self._graph = graph
        self._group = group
        self._runs = runs
        self._started: set[str] = set()  # like `sys.modules`
        self._running: dict[str, Frame] = {}  # the half-initialised modules, the outermost first

    def import_module(self, name: str) -> None:
        """Imports a module after its packages, unless that has begun already."""
        if name in self._started:
            return
        if package := name.rpartition(".")[0]:
            self.import_module(package)
        if name in self._started or name not in self._group:
            return
        if len(self._running) < _DEEPEST_IMPORT:
            self._started.add(name)
            try:
                self._run(name)
            except _HalfInitialisedError:
                self._started.remove(name)
                raise
            finally:
                self._running.pop(name, None)

    def _run(self, name: str) -> None:
        path = self._graph.path_of(name) or ""
        resume_at = _START
        for step in self._graph.import_time(name).steps:
            frame = Frame(name, path, step)
            if step.position < resume_at or (step.is_conditional and not self._runs(frame)):
                continue
            self._running[name] = frame
            try:
                if step.attributes:
                    self._read_attributes(step)
                else:
                    self._import(step)
            except _HalfInitialisedError as error:
                catching = [each for each in step.handlers if each.exceptions & error.caught_as]
                if not catching:
                    raise
                resume_at = catching[0].resumes_at

    def _import(self, step: ImportStep) -> None:
        module, name = step.symbol
        self.import_module(module)
        if not name:
            return
        submodule = f"{module}.{name}"
        if not self._graph.path_of(submodule):
            self._require(module, name)
        elif submodule in self._group and not self._has_bound(module, name):
            self.import_module(submodule)  # a half-initialised one is found in `sys.modules`

    def _read_attributes(self, step: ImportStep) -> None:
        module = step.symbol.module
        if step.symbol.name:
            if self._hides_submodule(step.symbol):
                return
            module += f".{step.symbol.name}"
        for name in step.attributes:
            submodule = f"{module}.{name}"
            if not self._graph.path_of(submodule):
                self._require(module, name)
                return
            # A package gets its submodule as an attribute only when that has finished.
            if submodule in self._running and not self._has_supplier(module, name):
                self._fail(module, name)
            module = submodule

    def _hides_submodule(self, symbol: Symbol) -> bool:
        """Whether a package has bound this name to something other than its submodule."""
        if symbol.module not in self._group or not self._has_bound(symbol.module, symbol.name):
            return False
        return all(step.symbol != symbol for step in self._graph.import_time(symbol.module).steps)

    def _require(self, module: str, name: str) -> None:
        """Fails if a half-initialised module has yet to bind the name.

        If it never binds the name, the order is not at fault, and another rule reports that.
        """
        if module not in self._running:
            return
        bound_at = self._graph.import_time(module).bound_at
        if name.startswith("__") and name not in bound_at:
            return  # Python itself sets `__name__`, `__file__` and the like
        if bound_at.keys().isdisjoint(_suppliers(name)) or self._has_supplier(module, name):
            return
        if not self._graph.may_bind_at_any_time(module, name):
            self._fail(module, name)

    def _has_supplier(self, module: str, name: str) -> bool:
        """Whether the module has by now bound the name, or something that may supply it."""
        return any(self._has_bound(module, each) for each in _suppliers(name))

    def _has_bound(self, module: str, name: str) -> bool:
        """Whether the module has run far enough to have bound the name."""
        position = self._graph.import_time(module).bound_at.get(name)
        if position is None:
            return False
        return module not in self._running or position <= self._running[module].step.position

    def _fail(self, module: str, name: str) -> None:
        chain = tuple(self._running.values())
        raise _HalfInitialisedError(Failure(Missing(module, name), chain, frozenset(self._started)))


def _suppliers(name: str) -> tuple[str, ...]:
    """The bindings of a module, any of which may give it the attribute `name`."""
    return name, ANY_NAME, "__getattr__"

"""The import hook of each Python that a script starts. It leads every import to the copy."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import TracebackType

from .channel import is_in_copy, log_event, request_package, settings  # noqa: TID252
from .loading import StandInLoader, TolerantLoader  # noqa: TID252
from .stand_ins import loading  # noqa: TID252

_STANDARD_LIBRARY = str(Path(traceback.__file__).parent)


def install() -> None:
    """Puts the hook before Python's own search of `sys.path`, and has crashes logged."""
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _CopyFinder())
    sys.excepthook = _log_crash


class _CopyFinder:
    """A finder that has the target's packages copied when they are first asked for."""

    def __init__(self) -> None:
        self._requested: set[tuple[str, bool]] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        """The module's spec, or None if neither the target nor this Python has the module."""
        if name in settings()["packages"]:
            self._request(name)
        spec = PathFinder.find_spec(name, path)
        if not loading and _cannot_be_loaded(name, path, spec):
            return ModuleSpec(name, StandInLoader(name, ""), is_package=True)
        if spec is None and path is None:
            return _spec_of_absent(name)
        if spec and isinstance(spec.loader, SourceFileLoader) and is_in_copy(spec.loader.path):
            spec.loader = TolerantLoader(name, spec.loader.path)
        return spec

    def _request(self, name: str) -> None:
        """Has a package of the target copied, unless that was asked for before."""
        # What vLLM imports for itself is of no use here if it is compiled, and torch is large.
        unless_compiled = bool(loading)
        if (name, unless_compiled) not in self._requested:
            self._requested.add((name, unless_compiled))
            request_package(name, unless_compiled=unless_compiled)
            PathFinder.invalidate_caches()


def _cannot_be_loaded(name: str, path: Sequence[str] | None, spec: ModuleSpec | None) -> bool:
    """Whether the job has this module, but here it is a library's empty copy, or not installed."""
    if spec and not isinstance(spec.loader, ExtensionFileLoader):
        return False
    if name.partition(".")[0] in settings()["assumed"]:
        return True
    library = f"{name.rpartition('.')[2]}.*so"
    folders = filter(is_in_copy, path or ())
    return any(any(Path(folder).glob(library)) for folder in folders)


def _spec_of_absent(name: str) -> ModuleSpec | None:
    """The spec of a package that `new` lends, or None. Logs what the script itself misses."""
    spec = PathFinder.find_spec(name, [settings()["lent"]])
    if not loading and name not in sys.stdlib_module_names and _is_asked_by_script():
        log_event("lent" if spec else "absent", name)
    return spec


def _is_asked_by_script() -> bool:
    """Whether the import under way is not one that the standard library tries for itself."""
    for frame, _line in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        module = frame.f_globals.get("__name__", "")
        if file != __file__ and not module.startswith(("importlib", "_frozen_importlib")):
            return not file.startswith(("<frozen", _STANDARD_LIBRARY))
    return False


def _log_crash(kind: type[BaseException], error: BaseException, at: TracebackType | None) -> None:
    """Prints a traceback as usual, and logs it, since the script may go on regardless."""
    log_event("crash", kind.__name__)
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        log_event("no module", error.name)
    traceback.print_exception(kind, error, at)

"""vllm-patchkit's guard: stops a process that would load vLLM without its patches.

`--guard` copies this file into site-packages, with its settings added at the end, and a .pth file
beside it hands it the imports of the patched packages. `vllm-patchkit revert` takes both out.

It runs where patchkit is not installed. So it needs only `tasks`, whose source takes the place of
its import in the copy.
"""

from __future__ import annotations

import json
import os
import sys

from vllm_patchkit.runtime.tasks import file_stem, new_receipt, save_receipt, sha256

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any, NoReturn

SETTINGS: dict[str, Any] = {}  # docs/formats.md lists the keys

_ROOT = os.path.dirname(__file__)
# These must work on a broken install, since they are what mends it.
_NEVER_STOPPED = ("pip", "vllm_patchkit")
_LOOKING = {"--version", "--help", "-h", "collect-env"}
_being_found: set[str] = set()


def find_spec(name: str, path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
    """The spec that the other finders give, with a loader that checks before it loads."""
    if name in _being_found:
        return None
    _being_found.add(name)
    try:
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
    finally:
        _being_found.discard(name)
    if spec and spec.loader:
        spec.loader = _CheckingLoader(spec.loader)  # type: ignore[assignment]
    return spec


class _CheckingLoader:
    """A package's own loader, with the check before it."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: Any) -> ModuleType | None:
        if spec.loader is self:
            spec.loader = self._loader
        if not _is_switched_off():
            _check(spec.name, spec.origin or "")
        module: ModuleType | None = self._loader.create_module(spec)
        return module


def _is_switched_off() -> bool:
    """Whether the variable says so, or pip or patchkit is what imports the package."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _NEVER_STOPPED:
            return True
        frame = frame.f_back
    return os.environ.get("PATCHKIT_SKIP_GUARD") == "1"


def _check(name: str, origin: str) -> None:
    """Stops the process unless the package, and every patched file, is as it was patched."""
    place = origin
    if os.path.basename(origin).startswith("__init__."):
        place = os.path.dirname(origin)
    path = SETTINGS["packages"][name]
    if _is_same_place(place, os.path.join(_ROOT, path)):
        if problems := list(_changed_files(())):
            _stop(problems)
        if name == SETTINGS["main"]:
            _leave_receipt([])
        return
    shadow = place.removesuffix(path)
    copies = _shadow_copies(shadow)
    if not copies.get(path.partition("/")[0]):
        _stop([_other_copy(name, place)])
    if problems := [*_changed_copies(shadow, copies), *_changed_files(tuple(copies))]:
        _stop(problems)


def _is_same_place(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def _other_copy(name: str, place: str) -> dict[str, Any]:
    """The problem of a package that would be loaded from `place`, where it is not patched."""
    inside = SETTINGS["packages"][name]
    watched = [ids for path, (_, ids) in SETTINGS["files"].items() if path.startswith(inside)]
    message = (
        f"this process would load {name} from here, and not from the patched {_ROOT}. The likely "
        "cause is PYTHONPATH, the working folder, or an install made after the patching"
    )
    remedy = (
        "take that copy off the path; if it is the one to serve, patch it, and take this guard out "
        f"with `vllm-patchkit revert --target {_ROOT}`"
    )
    return _problem(place, sorted({each for ids in watched for each in ids}), message, remedy)


def _changed_files(skipped_packages: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A problem for each watched file that no longer has its hash."""
    remedy = "install packages before the patching (`bundle --before`), or patch again after them"
    for path, (expected, ids) in SETTINGS["files"].items():
        if path.partition("/")[0] in skipped_packages:
            continue
        location = os.path.join(_ROOT, path)
        try:
            with open(location, "rb") as stream:
                found = sha256(stream.read())
        except (FileNotFoundError, NotADirectoryError):
            found = None
        except OSError as error:
            message = f"cannot be read: {error.strerror}"
            yield _problem(location, ids, message, "give this user permission to read it")
            continue
        if found != expected:
            message = (
                "is not as the patching left it. The likely cause is that pip or uv has replaced "
                "its package since"
            )
            yield _problem(location, ids, message, remedy)


def _shadow_copies(folder: str) -> dict[str, Any]:
    """What the index says of each package, if the folder is a patchkit shadow of this root."""
    try:
        with open(os.path.join(folder, ".vllm-patchkit/shadow.json"), "rb") as stream:
            index = json.load(stream)
        return dict(index["packages"]) if _is_same_place(index["source"], _ROOT) else {}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _changed_copies(shadow: str, copies: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A problem for each file of a shadow whose size or time is not the one in its index."""
    for copy in filter(None, copies.values()):
        for path, signature in copy["files"].items():
            location = os.path.join(shadow, path)
            status = os.stat(location) if os.path.exists(location) else None
            if status is None or [status.st_size, status.st_mtime_ns] != signature:
                message = "was changed after the shadow was made"
                yield _problem(location, [], message, f"delete {shadow}, and patch again")


def _problem(file: str, ids: Sequence[str], message: str, remedy: str) -> dict[str, Any]:
    patch = ", ".join(ids) or None
    return dict(message=message, remedy=remedy, patch=patch, file=file, line=None, excerpt=None)  # noqa: C408


def _describe(problem: dict[str, Any]) -> str:
    return ": ".join(filter(None, (problem["patch"], problem["file"], problem["message"])))


def _stop(problems: list[dict[str, Any]]) -> NoReturn:
    """Ends the process at once. An exception could be caught around the import."""
    lines = [f"error: {_describe(problem)}" for problem in problems[:20]]
    lines.append(f"  next: {problems[0]['remedy']}")
    lines.append(f"vllm-patchkit: the guard stopped {_program()}, which would lack its patches\n")
    try:
        _leave_receipt(problems)
        os.write(2, os.fsencode("\n".join(lines)))
        sys.stdout.flush()
    finally:
        os._exit(1)


def _program() -> str:
    """The name of the running program, without its arguments, which may hold a key."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    if spec:
        return str(spec.name).removesuffix(".__main__")
    if sys.argv[0] == "-m":  # the module's packages are still being imported
        return sys.orig_argv[-len(sys.argv)]
    if sys.argv[0] in ("", "-", "-c"):
        return os.path.basename(sys.executable)
    return os.path.basename(sys.argv[0])


def _is_probe() -> bool:
    """Whether the process only takes a look, as `python -c` and `vllm --version` do."""
    # A spawned worker starts with -c too, but has its parent's sys.argv by now.
    return sys.argv[0] in ("", "-", "-c") or bool(_LOOKING.intersection(sys.argv[1:]))


def _leave_receipt(problems: list[dict[str, Any]]) -> None:
    """Leaves a receipt of each failure, and of each program's first load in a task's patching.

    A load's receipt has the keys of a patching's, and:

    - `program`: the program's name.
    - `probe`: true if the process is no server (see `_is_probe`). Earlier guards left it out.
    - `root` and `digest`: exactly those of the patching, under a shadow too. So with `host` they
      tie a load to the patching of that root, in whichever step or task that took place.
    - `report.shadow`: the shadow's folder, as in the patching's report, if the load is from one.
    """
    folder = SETTINGS["receipts"]
    if not folder:
        return
    report = {**SETTINGS["report"], "target": {**SETTINGS["report"]["target"], "location": _ROOT}}
    if problems:
        message = "\n".join(map(_describe, problems))
        report["error"] = {"exit_code": 1, "message": message, "problems": problems}
    receipt = new_receipt("load", _ROOT, report, SETTINGS["digest"])
    receipt |= {"program": _program(), "probe": _is_probe()}
    try:
        if problems:
            save_receipt(folder, receipt)
            return
        names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
        patchings = [name for name in names if name.startswith(file_stem(receipt, "patch"))]
        # The name is the same for all processes of the task, until it is patched again.
        mark = sha256(ascii([patchings, _program(), _is_probe(), SETTINGS]).encode())[:12]
        if f"{file_stem(receipt, 'load')}{mark}.json" not in names:
            save_receipt(folder, receipt, mark)
    except OSError as error:
        print(f"warning: no receipt was written to {folder}: {error.strerror}", file=sys.stderr)

"""Makes the guard's files: its module with the settings, and the lines that start it.

Those lines are the same wherever the guard goes. Python runs them from a .pth file in a
site-packages, or from a `sitecustomize.py` on PYTHONPATH.
"""

from __future__ import annotations

import json
import os

from vllm_patchkit.runtime.caches import BUILDERS, cache_settings
from vllm_patchkit.runtime.files import (
    CACHES_ONLY,
    GUARD_MODULE,
    GUARD_PTH,
    File,
    hash_file,
    package_of,
    version_file,
)
from vllm_patchkit.runtime.receipts import applied_files, digest_of_set
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Layered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.runtime.store.baseline import Baseline, Update
    from vllm_patchkit.runtime.trees import Tree

HEADER = "# vllm-patchkit's guard"
_STARTER = "# It is also started by "

# Every Python of the install runs this as it starts, so it does next to nothing. The guard is read
# from its own file, whatever else is on the path, and leaves no bytecode that could go stale.
_FINDER = """\
import os, sys
class PatchkitGuard:
    file, comes_first, guarded_packages, guarded_digest = __file__, {values}
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in self.guarded_packages:
            return None
        if "find_spec" not in globals():
            if not os.path.exists(__file__):
                return None
            with open(__file__, "rb") as stream:
                exec(compile(stream.read(), __file__, "exec"), globals())
        return find_spec(self, name, path, target)
sys.meta_path.insert(0, PatchkitGuard())
"""
_START = 'exec({finder!a}, dict(__name__="guard", __file__={file}))'
_SITECUSTOMIZE = """\
import os, sys

here = os.path.dirname(os.path.abspath(__file__))
if sys.version_info >= (3,):
    {start}

# Python runs only the first module of this name, so the one that this hides is run from here.
this, path = sys.modules.pop(__name__), sys.path[:]
sys.path[:] = [folder for folder in path if os.path.abspath(folder) != here]
try:
    import sitecustomize
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, this)
    for index, folder in enumerate(path):
        if os.path.abspath(folder) == here:
            added = [each for each in sys.path[: index + 1] if each not in path]
            sys.path.insert(index + len(added), folder)
"""


class Guard:
    """The guard for one patching. docs/formats.md describes its `settings`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings

    @property
    def cache_hashes(self) -> set[str]:
        """The hashes by which it names caches' folders."""
        return {name for cache in self.settings["caches"] for name in cache["own"].values()}

    def files(self, starters: Sequence[str] = ()) -> dict[str, File]:
        """Its files in a root. `starters` are other files that start it, and that go with it."""
        notes = "".join(f"{_STARTER}{json.dumps(starter)}\n" for starter in starters)
        # `sitedir` is the folder of the .pth file, in the function of `site` that runs this line.
        pth = self.pth(f"os.path.join(sitedir, {GUARD_MODULE!a})").data + notes.encode()
        if not self.settings["checks"]:
            pth += CACHES_ONLY
        return {GUARD_MODULE: self.module(), GUARD_PTH: File(pth)}

    def module(self, patched_folder: str | None = None) -> File:
        """The guard itself. It needs `patched_folder` if it is to lie in another folder."""
        settings = self.settings
        if patched_folder is not None:
            settings = {**settings, "home": _in_any_locale(patched_folder)}
        # In a bundle this module is no file, so the loader reads the one beside it.
        spec: Any = __spec__
        source = spec.loader.get_data(os.path.join(os.path.dirname(spec.origin), "in_server.py"))
        return File(source + f"\n\nSETTINGS.update({settings!a})\n".encode())

    def pth(self, module: str) -> File:
        """A .pth file that starts the guard. `module` is an expression for its path."""
        # In a venv, Python reads each .pth file twice.
        is_started = f'getattr(sys.meta_path[0], "file", None) == {module}'
        start = self._start(module, comes_first=False)
        return _with_header(f"import os, sys; {is_started} or {start}\n")

    def sitecustomize(self, *, comes_first: bool) -> File:
        """A `sitecustomize.py` that starts the guard beside it."""
        start = self._start(f"os.path.join(here, {GUARD_MODULE!a})", comes_first=comes_first)
        return _with_header(_SITECUSTOMIZE.format(start=start))

    def _start(self, module: str, *, comes_first: bool) -> str:
        packages = {name.partition(".")[0] for name in self.settings["packages"]}
        if self.settings["shadow"]:
            packages.add("ray")
        values = f"{comes_first}, {tuple(sorted(packages))!a}, {self.settings['digest']!a}"
        return _START.format(finder=_FINDER.format(values=values), file=module)


def guard_for(
    baseline: Baseline,
    update: Update,
    report: ReportJson,
    receipts: str | None,
    *,
    in_shadow: bool,
    checks: bool,
) -> Guard:
    """The guard for the target as `update` leaves it. `report` has the patches' states by then.

    Without `checks`, it only gives the server its own caches.
    """
    changes = update.files | update.files_elsewhere
    current: Tree = baseline.current
    if update.elsewhere:
        from vllm_patchkit.runtime.other_packages import AsLoaded

        current = AsLoaded(current, update.elsewhere)
    tree = Layered(current, changes)
    server = report["target"].get("package", "vllm")
    patched = {path: tree.read(path) for path in applied_files(report)}
    watched = _watched_files(update, report, _version_files(tree, server))
    by_scripts: list[str] = []
    added: dict[str, str] = {}
    if "script_changes" in report:
        from vllm_patchkit.runtime.store.step_log import added_packages, files_to_watch

        by_scripts = files_to_watch(report["script_changes"], tree)
        added = added_packages(report["script_changes"], tree)
        watched = {path: [] for path in by_scripts} | watched
    shadow = None
    copied: list[str] = []
    if in_shadow:
        copied = sorted({*map(package_of, changes), *update.installed})
        shadow = {"source": _in_any_locale(report["target"]["location"]), "packages": copied}
        watched = {path: [] for path in changes} | watched
    files = {
        path: (hash_file(tree.read(path)), ids)
        for path, ids in sorted(watched.items())
        if package_of(path) in copied or not update.root_elsewhere(path)
    }
    builders = [
        f"{BUILDERS[name]}/__init__.py" for name in BUILDERS.keys() & map(package_of, files)
    ]
    builders = [path for path in builders if not update.root_elsewhere(path)]
    settings = {
        "main": server,
        "checks": checks,
        "packages": _packages_of(tree, [*files, *sorted(filter(tree.read, builders))]),
        "files": files,
        "shadow": shadow,
        "caches": cache_settings({path: hash_file(file) for path, file in patched.items()}),
        "digest": digest_of_set(patched, report),
        "by_scripts": by_scripts,
        "added": added,
    }
    return Guard(settings | for_receipts(report, receipts))


def starters_of(pth: File | None) -> list[str]:
    """The other files that start the guard whose .pth file this is."""
    lines = pth.data.decode(errors="replace").splitlines() if pth else []
    return [json.loads(line.removeprefix(_STARTER)) for line in lines if line.startswith(_STARTER)]


def _with_header(text: str) -> File:
    return File(
        f"{HEADER}: see {GUARD_MODULE}. `vllm-patchkit revert` takes it out.\n{text}".encode()
    )


def _in_any_locale(path: str) -> str:
    """A path in a spelling that does not depend on this process's locale."""
    return os.fsencode(path).decode("utf-8", "surrogateescape")


def for_receipts(report: ReportJson, folder: str | None) -> dict[str, Any]:
    target = report["target"]
    return {
        "receipts": _in_any_locale(os.path.abspath(folder)) if folder else None,
        "report": {
            "target": {"version": target["version"], "commit": target["commit"]},
            "patches": [{"id": each["id"], "state": each["state"]} for each in report["patches"]],
        },
    }


def _version_files(tree: Tree, server: str) -> list[str]:
    """The files that change or go when another version of the server is installed."""
    if tree.read(version_file(server)):
        return [version_file(server)]
    return [version_file(server), *(f"{folder}/WHEEL" for folder in dist_infos(tree, server))]


def _watched_files(
    update: Update, report: ReportJson, version_files: list[str]
) -> dict[str, list[str]]:
    """The files whose hashes are checked, each with the ids of its patches.

    The version files are among them, since another build may need other patches or lack a fix.
    """
    watched = {**{path: [] for path in version_files}, **update.preconditions}
    for patch in report["patches"]:
        if patch["state"] == "applied":
            for path in patch["files"]:
                watched[path] = [*watched.get(path, ()), patch["id"]]
    return watched


def _packages_of(tree: Tree, paths: Iterable[str]) -> dict[str, str]:
    """The path of each package or module that holds one of these files, by its name."""
    packages = [_package_of(tree, path) for path in paths]
    return dict(package for package in packages if package)


def _package_of(tree: Tree, path: str) -> tuple[str, str] | None:
    """The name and the path of the outermost package or module that holds a file, if there is one.

    A namespace package has no place of its own, so for `dynamo/vllm/main.py` it is `dynamo.vllm`.
    """
    parts = path.split("/")
    for length in range(1, len(parts)):
        folder = "/".join(parts[:length])
        if folder == "vllm" or tree.read(f"{folder}/__init__.py") is not None:
            return ".".join(parts[:length]), folder
    if path.endswith(".py"):
        return ".".join(parts).removesuffix(".py"), path
    return None

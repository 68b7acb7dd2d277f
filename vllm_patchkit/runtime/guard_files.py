"""Makes the two files that `--guard` adds to a target: the .pth file and the guard itself."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.files import GUARD_MODULE, GUARD_PTH, File, digest_of, version_file
from vllm_patchkit.runtime.receipts import applied_files, digest_of_files
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.trees import Layered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from vllm_patchkit.runtime.store.baseline import Baseline, Update
    from vllm_patchkit.runtime.text import Document
    from vllm_patchkit.runtime.trees import Tree

# Every Python of the install runs this as it starts, so it does next to nothing. The guard is read
# from its own folder, whatever else is on the path, and leaves no bytecode that could go stale.
_FINDER = """\
import os, sys
class PatchkitGuard:
    def find_spec(self, name, path=None, target=None):
        if name not in {packages!a} or not os.path.exists(__file__):
            return None
        if "find_spec" not in globals():
            with open(__file__, "rb") as stream:
                exec(compile(stream.read(), __file__, "exec"), globals())
        return find_spec(name, path, target)
sys.meta_path.insert(0, PatchkitGuard())
"""
# `sitedir` is the folder of the .pth file, in the function of `site` that runs this line.
_PTH = """\
# vllm-patchkit's guard: see {module}. `vllm-patchkit revert` takes it out.
import os; exec({finder!a}, dict(__name__="guard", __file__=os.path.join(sitedir, "{module}")))
"""


def guard_files(
    baseline: Baseline, update: Update, report: Document, receipts: str | None
) -> dict[str, File]:
    """The guard for the target as `update` leaves it. `report` has the patches' states by then."""
    tree = Layered(baseline.current, update.files)
    server = report["target"].get("package", "vllm")
    watched = _watched_files(update, report, _version_files(tree, server))
    packages = _packages_of(tree, watched)
    settings = {
        "main": server,
        "packages": packages,
        "files": {path: (digest_of(tree.read(path)), ids) for path, ids in watched.items()},
        "digest": digest_of_files({path: tree.read(path) for path in applied_files(report)}),
        "receipts": os.path.abspath(receipts) if receipts else None,
        "report": {
            "target": {key: report["target"][key] for key in ("version", "commit")},
            "patches": [{"id": each["id"], "state": each["state"]} for each in report["patches"]],
        },
    }
    pth = _PTH.format(module=GUARD_MODULE, finder=_FINDER.format(packages=tuple(packages)))
    return {
        GUARD_MODULE: File(_guard_source() + f"\n\nSETTINGS.update({settings!a})\n".encode()),
        GUARD_PTH: File(pth.encode()),
    }


def _guard_source() -> bytes:
    """The source of `guard`, with that of `tasks` in place of its import."""
    start, _, rest = _source_of("guard.py").partition(b"from vllm_patchkit.runtime.tasks import")
    _, _, tasks = _source_of("tasks.py").partition(b"from __future__ import annotations\n")
    return start + tasks + b"\n" + rest.partition(b"\n")[2]


def _source_of(name: str) -> bytes:
    """The source of a module beside this one. In a bundle it is no file, so the loader reads it."""
    spec: Any = __spec__
    source: bytes = spec.loader.get_data(os.path.join(os.path.dirname(spec.origin), name))
    return source


def _version_files(tree: Tree, server: str) -> list[str]:
    """The files that change or go when another version of the server is installed."""
    if tree.read(version_file(server)):
        return [version_file(server)]
    return [version_file(server), *(f"{folder}/WHEEL" for folder in dist_infos(tree, server))]


def _watched_files(
    update: Update, report: Document, version_files: list[str]
) -> dict[str, list[str]]:
    """The files whose hashes are checked, each with the ids of its patches.

    The version files are among them, since another build may need other patches or lack a fix.
    """
    watched = {**{path: [] for path in version_files}, **update.premises}
    for patch in report["patches"]:
        if patch["state"] == "applied":
            for path in patch["files"]:
                watched[path] = [*watched.get(path, ()), patch["id"]]
    return {path: watched[path] for path in sorted(watched) if not update.root_elsewhere(path)}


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

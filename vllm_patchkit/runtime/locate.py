"""Finds the site-packages that holds vLLM, without importing it.

`servers` are the packages that will do, in order of preference: vLLM, unless a catalog says more.
"""

from __future__ import annotations

import os
import sys

from vllm_patchkit.runtime.errors import NoVllmError, Problem, UsageError
from vllm_patchkit.runtime.files import ONLY_VLLM, STATE_FOLDER
from vllm_patchkit.runtime.pythons import Python, python_of, which

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def locate(target: str | os.PathLike[str] | None, servers: Sequence[str] = ONLY_VLLM) -> str:
    """The site-packages that `target` names; by default, that of `vllm` or `python3` on PATH."""
    if target is None:
        return _on_path(servers)
    folder = os.path.abspath(os.path.expanduser(target))
    if root := _site_packages_of(folder, servers):
        return root
    message = f"holds no {names_of(servers)}" if os.path.isdir(folder) else "is not a folder"
    remedy = "name a site-packages, a vllm folder, a venv or a checkout"
    raise NoVllmError(Problem(message, remedy, file=folder))


def own_vllm() -> str | None:
    """The folder from which this process would load vLLM, if it runs on the server's Python.

    That saves starting another Python. sys.path must be as Python made it, without the script's
    folder.
    """
    pythons = _pythons_on_path()
    if not pythons or pythons[0].flags or not _is_this_python(pythons[0].executable):
        return None
    # Not importlib.util.find_spec, which would answer for a vLLM that is imported already.
    for finder in sys.meta_path:
        if type(finder).__name__ == "PatchkitGuard":  # it only asks the other finders, slowly
            continue
        if spec := finder.find_spec("vllm", None):
            return spec.origin and os.path.dirname(os.path.dirname(os.path.abspath(spec.origin)))
    return None


def likely_pythons(target: str | os.PathLike[str] | None, root: str) -> list[Python]:
    """The Pythons that may load the vLLM in `root`, the most likely first."""
    named_venv = _python_of_venv(os.path.expanduser(target)) if target else None
    surrounding_venv = _python_of_venv(os.path.join(root, "../../.."))
    return [each for each in (named_venv, *_pythons_on_path(), surrounding_venv) if each]


def names_of(servers: Sequence[str]) -> str:
    """The servers in words, such as "vLLM or sglang"."""
    return " or ".join("vLLM" if server == "vllm" else server for server in servers)


def same_vllm(root: str, other_root: str) -> bool:
    """Whether two folders hold one copy of vLLM, perhaps through a link."""
    return os.path.realpath(f"{root}/vllm") == os.path.realpath(f"{other_root}/vllm")


def _is_this_python(python: str) -> bool:
    """Whether it is the running interpreter. A venv's is a link, so the folder must agree too."""
    same_folder = os.path.dirname(python) == os.path.dirname(sys.executable)
    return same_folder and os.path.samefile(python, sys.executable)


def _site_packages_of(folder: str, servers: Sequence[str]) -> str | None:
    """The site-packages that a folder is, lies in or holds; None if it has no vLLM."""
    if _has_server(folder, servers):
        return folder
    parent, name = os.path.split(folder)
    if name in servers and _has_server(parent, servers):
        return parent
    return _in_venv(folder, servers)


def _in_venv(folder: str, servers: Sequence[str]) -> str | None:
    """The site-packages with vLLM in a venv or another prefix."""
    from glob import escape, glob

    candidates = glob(os.path.join(escape(folder), "lib*/python3*/*-packages"))
    roots = sorted({os.path.realpath(path) for path in candidates if _has_server(path, servers)})
    if len(roots) > 1:
        message = f"holds more than one vLLM: {', '.join(roots)}"
        raise UsageError(Problem(message, "give --target one of them", file=folder))
    if not roots and (python := _python_of_venv(folder)):
        return python.server_root(servers)  # an editable install
    return roots[0] if roots else None


def _has_server(folder: str, servers: Sequence[str]) -> bool:
    signs = [f"{server}/{name}" for server in servers for name in ("__init__.py", "_version.py")]
    signs.append(STATE_FOLDER)
    return any(os.path.exists(os.path.join(folder, sign)) for sign in signs)


def _python_of_venv(folder: str) -> Python | None:
    if not os.path.isfile(os.path.join(folder, "pyvenv.cfg")):
        return None
    executable = which(os.path.join(os.path.abspath(folder), "bin/python"))
    return Python(executable) if executable else None


def _on_path(servers: Sequence[str]) -> str:
    """The site-packages from which the Pythons on PATH load vLLM."""
    pythons = _pythons_on_path()
    for python in pythons:
        if root := python.server_root(servers):
            return root
    cause = "PATH has neither vllm nor python3"
    if pythons:
        cause = " and ".join(python.executable for python in pythons) + " cannot load one"
    remedy = "run this inside the vLLM image, or name the install with --target DIR"
    raise NoVllmError(Problem(f"no {names_of(servers)} found: {cause}", remedy))


def _pythons_on_path() -> list[Python]:
    """The interpreters to ask, in order: that of the `vllm` command, then `python3`.

    The working folder is not on their path, because the `vllm` command does not have it there.
    """
    pythons = []
    if of_vllm := python_of(["vllm"]):
        pythons.append(of_vllm)
    python3 = which("python3")
    if python3 and not (of_vllm and of_vllm.executable == python3):
        pythons.append(Python(python3))
    return pythons

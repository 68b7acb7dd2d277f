"""Finds the site-packages that holds vLLM, without importing it."""

from __future__ import annotations

import os
import sys

from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.files import STATE_FOLDER

# The working directory leaves the path, because the `vllm` command does not have it there.
_ASK = """import sys
sys.path[:] = filter(None, sys.path)
from importlib.util import find_spec
spec = find_spec("vllm")
print("\\n" + (spec and spec.origin or ""))"""
_ANSWER_SECONDS = 60
_SHELL_LAUNCHER = "'''exec' "


def locate(target: str | os.PathLike[str] | None) -> str:
    """The folder that `target` means; by default, where `vllm` or `python3` would load vLLM."""
    if target is None:
        return _on_path()
    folder = os.path.abspath(os.path.expanduser(target))
    if root := _site_packages_of(folder):
        return root
    message = "holds no vLLM" if os.path.isdir(folder) else "is not a folder"
    remedy = "name a site-packages, a vllm folder, a venv or a checkout"
    raise SystemFailureError(Problem(message, remedy, file=folder))


def own_vllm() -> str | None:
    """The default target, if this very Python is the one to ask. That saves starting another.

    Only for a process whose sys.path is as Python made it, less the script's folder.
    """
    pythons = _pythons()
    if not pythons or not _is_this_python(pythons[0]):
        return None
    # Not importlib.util.find_spec, which would answer for a vLLM that is imported already.
    for finder in sys.meta_path:
        if spec := finder.find_spec("vllm", None):
            return _root_of(spec.origin)
    return None


def _is_this_python(python: str) -> bool:
    """Whether it is the running interpreter. A venv's is a link, so the folder must agree too."""
    same_folder = os.path.dirname(python) == os.path.dirname(sys.executable)
    return same_folder and os.path.samefile(python, sys.executable)


def _site_packages_of(folder: str) -> str | None:
    """The site-packages that a folder is, lies in or holds; None if it has no vLLM."""
    if _has_vllm(folder):
        return folder
    parent, name = os.path.split(folder)
    if name == "vllm" and _has_vllm(parent):
        return parent
    return _in_venv(folder)


def _in_venv(folder: str) -> str | None:
    """The site-packages with vLLM in a venv or another prefix."""
    from glob import escape, glob

    candidates = glob(os.path.join(escape(folder), "lib*/python3*/*-packages"))
    roots = sorted({os.path.realpath(path) for path in candidates if _has_vllm(path)})
    if len(roots) > 1:
        message = f"holds more than one vLLM: {', '.join(roots)}"
        raise UsageError(Problem(message, "give --target one of them", file=folder))
    if not roots and os.path.isfile(os.path.join(folder, "pyvenv.cfg")):
        return _ask(os.path.join(folder, "bin", "python"))  # an editable install
    return roots[0] if roots else None


def _has_vllm(folder: str) -> bool:
    signs = ("vllm/__init__.py", "vllm/_version.py", STATE_FOLDER)
    return any(os.path.exists(os.path.join(folder, sign)) for sign in signs)


def _on_path() -> str:
    """The site-packages from which the Pythons on PATH load vLLM."""
    pythons = _pythons()
    for python in pythons:
        if root := _ask(python):
            return root
    asked = " and ".join(pythons) or "PATH has neither vllm nor python3, so it"
    remedy = "run this inside the vLLM image, or name the install with --target DIR"
    raise SystemFailureError(Problem(f"no vLLM found: {asked} cannot load one", remedy))


def _pythons() -> list[str]:
    """The interpreters to ask, in order: that of the `vllm` command, then `python3`."""
    candidates = (_python_of_vllm_command(), which("python3"))
    return list(dict.fromkeys(python for python in candidates if python))


def which(program: str) -> str | None:
    """The path of an executable, as the shell finds it. shutil, which has this, loads slowly."""
    folders = [""] if "/" in program else os.get_exec_path()
    for folder in folders:
        path = os.path.join(folder, program)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def _python_of_vllm_command() -> str | None:
    """The interpreter that the `vllm` launcher on PATH names."""
    script = which("vllm")
    if script is None or not os.access(script, os.R_OK):
        return None
    with open(script, "rb") as stream:
        first = os.fsdecode(stream.readline(4096))
        second = os.fsdecode(stream.readline(4096))
    words = []
    # pip and uv go through /bin/sh when the interpreter's path is long or has a space.
    if second.startswith(_SHELL_LAUNCHER):
        words = [second.removeprefix(_SHELL_LAUNCHER).partition(' "$0"')[0].strip("\"'")]
    elif first.startswith("#!"):
        words = first.removeprefix("#!").split()
    for word in words:
        if os.path.basename(word).startswith("python"):
            return which(word)
    return None


def _ask(python: str) -> str | None:
    """The site-packages from which that Python would load vLLM. It does not import vLLM."""
    import subprocess

    try:
        answer = subprocess.run(
            [python, "-B", "-c", _ASK],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        message = f"could not be asked where vLLM is: {error}"
        problem = Problem(message, "name the install with --target DIR", file=python)
        raise SystemFailureError(problem) from error
    # The answer is the last line: a .pth file may have printed others.
    return _root_of(os.fsdecode(answer.stdout).removesuffix("\n").rpartition("\n")[2])


def _root_of(init_file: str | None) -> str | None:
    """The folder that holds the package, given the path of its __init__.py."""
    if not init_file:
        return None
    return os.path.dirname(os.path.dirname(os.path.abspath(init_file)))

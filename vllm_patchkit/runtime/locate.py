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
    """The default target, if this very Python is the one to ask, which saves starting another.

    Only for a process whose sys.path is as Python made it, less the script's folder.
    """
    python = next(iter(_pythons()), "")
    same_folder = os.path.dirname(python) == os.path.dirname(sys.executable)
    if not (python and same_folder and os.path.samefile(python, sys.executable)):
        return None
    specs = (finder.find_spec("vllm", None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    return _root_of(spec.origin) if spec else None


def _site_packages_of(folder: str) -> str | None:
    if _has_vllm(folder):
        return folder
    parent, name = os.path.split(folder)
    if name == "vllm" and _has_vllm(parent):
        return parent
    return _in_venv(folder)


def _in_venv(folder: str) -> str | None:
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
    pythons = _pythons()
    for python in pythons:
        if root := _ask(python):
            return root
    asked = " and ".join(pythons) or "PATH has neither vllm nor python3, so it"
    remedy = "run this inside the vLLM image, or name the install with --target DIR"
    raise SystemFailureError(Problem(f"no vLLM found: {asked} cannot load one", remedy))


def _pythons() -> list[str]:
    return list(dict.fromkeys(filter(None, (_python_of_vllm_command(), which("python3")))))


def which(program: str) -> str | None:
    """Like shutil.which, which is slow to import."""
    folders = [""] if "/" in program else os.get_exec_path()
    paths = (os.path.join(folder, program) for folder in folders)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)


def _python_of_vllm_command() -> str | None:
    script = which("vllm")
    if script is None or not os.access(script, os.R_OK):
        return None
    with open(script, "rb") as stream:
        first, second = (os.fsdecode(stream.readline(4096)) for _ in range(2))
    words = first[2:].split() if first.startswith("#!") else []
    # pip and uv go through /bin/sh when the interpreter's path is long or has a space.
    if second.startswith("'''exec' "):
        words = [second[9:].partition(' "$0"')[0].strip("\"'")]
    pythons = (word for word in words if os.path.basename(word).startswith("python"))
    return which(next(pythons, ""))


def _ask(python: str) -> str | None:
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
    return _root_of(os.fsdecode(answer.stdout).removesuffix("\n").rpartition("\n")[2])


def _root_of(init_file: str | None) -> str | None:
    return os.path.dirname(os.path.dirname(os.path.abspath(init_file))) if init_file else None

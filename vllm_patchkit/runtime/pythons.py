"""Which Python a command starts, and where that Python finds its packages. None is imported."""

from __future__ import annotations

import json
import os

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.variables import SKIP_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from typing import Any

# The program that a Python runs to say where its packages are, without importing them.
# Its arguments are the folder that leads the path, or "", and the paths to look up. A namespace
# package is spread over several folders, so the search goes down until it meets a real one.
_FIND_PACKAGES = """import sys
sys.path[:] = filter(None, sys.path)
import json, os, site
from importlib.machinery import PathFinder
if sys.argv[1] and not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
    sys.path.insert(0, sys.argv[1])
roots = {}
for path in sys.argv[2:]:
    parts = path.split("/")
    names = [part[:-3] if part.endswith(".py") else part for part in parts]
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    spec = next(filter(None, (finder.find_spec(names[0], None) for finder in finders)), None)
    depth = 1
    while spec and not spec.origin and depth < len(names):
        spec = PathFinder.find_spec(names[depth], list(spec.submodule_search_locations))
        depth += 1
    if spec and spec.has_location:
        up = depth + (spec.submodule_search_locations is not None)
        roots["/".join(parts[:depth])] = os.path.abspath(os.path.join(spec.origin, *[".."] * up))
sites = site.getsitepackages() + [site.USER_SITE] * bool(site.ENABLE_USER_SITE)
print("\\n" + json.dumps({"roots": roots, "path": sys.path, "sites": sites}))"""
_ANSWER_SECONDS = 60
_SHELL_LAUNCHER = "'''exec' "
_FLAGS_THAT_CHANGE_THE_PATH = "EIPSs"
_MOST_LAUNCHERS = 8


class Python:
    """An interpreter, as some command starts it.

    `first_on_path` is the folder of its script, or the working folder after `-m` and `-c`.
    """

    def __init__(
        self,
        executable: str,
        flags: str = "",
        first_on_path: str = "",
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        self.executable = executable
        self.flags = flags
        self.first_on_path = first_on_path
        self.environment = environment

    def find(self, paths: Iterable[str]) -> tuple[dict[str, str], list[str]]:
        """Asks this Python where the packages that hold these paths are, and for its sys.path.

        For `vllm/envs.py`, the first answer may be `{"vllm": "/usr/lib/python3/dist-packages"}`.
        """
        answer = self.ask(paths)
        return answer["roots"], answer["path"]

    def ask(self, paths: Iterable[str]) -> dict[str, Any]:
        """The answers of `find` as `roots` and `path`, and as `sites` where it reads .pth files."""
        import subprocess

        # Three names reach below a namespace such as nvidia/, and keep the question short.
        starts = sorted({"/".join(path.split("/")[:3]) for path in paths})
        command = [
            self.executable,
            f"-B{self.flags}",
            "-c",
            _FIND_PACKAGES,
            self.first_on_path,
            *starts,
        ]
        try:
            answer = subprocess.run(
                command,
                # Its `sitecustomize` may import a package that a guard watches.
                env={**self.environment, SKIP_VARIABLE: "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_ANSWER_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise self._cannot_ask(str(error)) from error
        try:
            # The answer is the last line: a .pth file may have printed others.
            found: dict[str, Any] = json.loads(answer.stdout.splitlines()[-1])
        except (ValueError, IndexError):
            complaint = os.fsdecode(answer.stderr).strip().rpartition("\n")[2]
            raise self._cannot_ask(complaint or f"exit code {answer.returncode}") from None
        return found

    def server_root(self, servers: Sequence[str]) -> str | None:
        """The folder from which it would load the first of these packages that it has."""
        roots, _ = self.find(servers)
        return next((roots[server] for server in servers if server in roots), None)

    def _cannot_ask(self, why: str) -> SystemFailureError:
        message = f"could not be asked where its packages are: {why}"
        remedy = "repair this Python, or name the install with --target DIR"
        return SystemFailureError(Problem(message, remedy, file=self.executable))


def which(program: str, environment: Mapping[str, str] = os.environ) -> str | None:
    """The path of an executable, as the shell finds it. shutil, which has this, loads slowly."""
    folders = [""] if "/" in program else os.get_exec_path(environment)
    for folder in folders:
        path = os.path.join(folder, program)
        if os.path.isfile(path) and os.access(path, os.X_OK, effective_ids=True):
            return path
    return None


def python_of(command: Sequence[str], environment: Mapping[str, str] = os.environ) -> Python | None:
    """The Python that a command starts, through `env` and `#!` lines. None for other programs."""
    words = list(command)
    for _ in range(_MOST_LAUNCHERS):
        program = which(words[0], environment) if words else None
        if program is None:
            return None
        name = os.path.basename(program)
        if name.rstrip("0123456789.t") == "python":  # python3, python3.12, python3.14t
            return _python_with(program, words[1:], environment)
        if name == "env":
            words, environment = _after_env(words[1:], environment)
        elif interpreter := _interpreter_of(program):
            words = [*interpreter, program, *words[1:]]
        else:
            return None
    return None


def _python_with(executable: str, words: list[str], environment: Mapping[str, str]) -> Python:
    """The Python as these arguments start it."""
    flags = ""
    rest = iter(words)
    for word in rest:
        if word == "--check-hash-based-pycs":
            next(rest, None)
        elif not word.startswith("-"):
            script = os.path.realpath(word)
            folder = script if os.path.isdir(script) else os.path.dirname(script)
            return Python(executable, flags, folder, environment)
        elif not word.startswith("--"):
            letters, value = _split_flags(word)
            flags += "".join(each for each in letters if each in _FLAGS_THAT_CHANGE_THE_PATH)
            if word == "-" or letters.endswith(("c", "m")):
                break
            if letters.endswith(("W", "X")) and not value:
                next(rest, None)
    return Python(executable, flags, os.getcwd(), environment)


def _split_flags(word: str) -> tuple[str, str]:
    """The letters of a word such as `-uWignore`, and the value that its last one takes."""
    for position, letter in enumerate(word):
        if letter in "cmWX":
            return word[1 : position + 1], word[position + 1 :]
    return word[1:], ""


def _after_env(
    words: list[str], environment: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    """The command that `env` runs, and its variables. An unusual option gives no command."""
    variables = dict(environment)
    while words:
        word, *rest = words
        if word in ("-i", "-", "--ignore-environment"):
            variables.clear()
        elif word in ("-u", "--unset") and rest:
            variables.pop(rest.pop(0), None)
        elif word.startswith("-"):
            if word not in ("-S", "--"):
                return [], variables
        elif "=" in word:
            name, _, value = word.partition("=")
            variables[name] = value
        else:
            break
        words = rest
    return words, variables


def _interpreter_of(script: str) -> list[str]:
    """The words of a script's `#!` line; none for a binary."""
    if not os.access(script, os.R_OK, effective_ids=True):
        return []
    with open(script, "rb") as stream:
        first = os.fsdecode(stream.readline(4096))
        second = os.fsdecode(stream.readline(4096))
    # pip and uv go through /bin/sh when the interpreter's path is long or has a space.
    if second.startswith(_SHELL_LAUNCHER):
        return [second.removeprefix(_SHELL_LAUNCHER).partition(' "$0"')[0].strip("\"'")]
    if first.startswith("#!"):
        return first.removeprefix("#!").split()
    return []

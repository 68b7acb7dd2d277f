"""The CMD of `-- CMD`: which vLLM it would load, and how this process becomes it."""

from __future__ import annotations

import os
import signal
import sys
from functools import cached_property

from vllm_patchkit.runtime.console import drop_unwritten_output, log
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import package_of
from vllm_patchkit.runtime.guard.starters import folder_for_command
from vllm_patchkit.runtime.locate import locate, names_of, same_vllm
from vllm_patchkit.runtime.pythons import python_of, which
from vllm_patchkit.runtime.store.shadow import source_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Sequence
    from typing import NoReturn

    from vllm_patchkit.model.options import StrPath
    from vllm_patchkit.runtime.guard.files import Guard
    from vllm_patchkit.runtime.pythons import Python


class Command:
    """A command that is to serve the patched vLLM, perhaps from a shadow.

    It is looked at only when it is asked about, since a chained script may install it.
    """

    def __init__(self, words: Sequence[str], shadow: str | None, servers: Sequence[str]) -> None:
        self.words = words
        self.servers = servers
        self.name = words[0]
        self.shadow = shadow
        self.guard_folder: str | None = None  # on PYTHONPATH, it starts the guard

    @cached_property
    def python(self) -> Python | None:
        """The Python that it starts, if that can be told."""
        return python_of(self.words)

    @cached_property
    def vllm_root(self) -> str | None:
        """The folder from which its Python would load vLLM, if that can be told."""
        try:
            return self.python.server_root(self.servers) if self.python else None
        except SystemFailureError:  # a wrapper may be written for any Python
            return None

    def environment(self) -> dict[str, str]:
        """This process's variables, with the guard's folder and the shadow first on PYTHONPATH."""
        environment = dict(os.environ)
        if self.guard_folder or self.shadow:
            folders = [self.guard_folder, self.shadow, environment.get("PYTHONPATH")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        if self.shadow and os.path.isdir(programs := os.path.join(self.shadow, "bin")):
            environment["PATH"] = os.pathsep.join([programs, *os.get_exec_path()])  # by `install`
        return environment

    def check_it_runs_guard(self, root: str, server: str) -> None:
        """Refuses a command that would start a Python in which no guard runs."""
        if self.python is None:
            from vllm_patchkit.runtime.hook.wrappers import refuse_lost_guard

            refuse_lost_guard(self.words, root, server)
        elif "S" in self.python.flags:
            message = f"{self.name} starts Python with -S, so the guard would not run"
            raise SystemFailureError(Problem(message, "drop -S, or give --no-guard"))

    def pass_guard_on(self, guard: Guard, root: str, *, root_has_guard: bool) -> None:
        """Has each Python that the command starts run the guard, whichever venv it is of."""
        try:
            self.guard_folder = folder_for_command(guard, self.shadow or root)
        except SystemFailureError:
            if self.shadow or not (self.vllm_root and root_has_guard):
                raise  # or else its one Python has the guard of the root

    def root_to_patch(self, target: StrPath | None) -> str:
        """The site-packages that it loads vLLM from. Refuses if the target is another."""
        if which(self.name) is None:
            message = f"the command {self.name!r} is not found, or is not executable"
            raise SystemFailureError(Problem(message, "correct its name, or PATH"))
        root = self._behind_shadow(locate(target or self.vllm_root, self.servers))
        if self.vllm_root and not same_vllm(self._behind_shadow(self.vllm_root), root):
            server = names_of(self.servers)
            message = f"{self.name} would load {server} from {self.vllm_root}, not from {root}"
            remedy = (
                "take that copy off its path (see PYTHONPATH and the working folder), or drop "
                "--target to patch it"
            )
            raise SystemFailureError(Problem(message, remedy))
        return root

    def check_it_can_use_shadow(self, paths: Collection[str]) -> None:
        """Refuses, before the copies are made, a command that would not load them."""
        python = python_of(self.words, self.environment())
        if python is None:
            return
        on_path = python.environment.get("PYTHONPATH", "").split(os.pathsep)
        if self.shadow not in on_path or set(python.flags) & {"E", "I"}:
            message = f"{self.name} ignores or replaces PYTHONPATH, so it would not use the shadow"
            remedy = "start its Python without -E and -I, and leave PYTHONPATH to patchkit"
            raise SystemFailureError(Problem(message, remedy))
        if "P" not in python.flags and not python.environment.get("PYTHONSAFEPATH"):
            for package in set(map(package_of, paths)):
                if os.path.exists(os.path.join(python.first_on_path, package, "__init__.py")):
                    self._refuse_unless_shadow(package, python.first_on_path)

    def check_it_loads_shadow(self, paths: Collection[str]) -> None:
        """Asks the command's Python whether it takes the copies, now that they are there."""
        python = python_of(self.words, self.environment())
        if python and paths and self.vllm_root:
            roots, _ = python.find(paths)
            for package, root in roots.items():
                self._refuse_unless_shadow(package, root)

    def _refuse_unless_shadow(self, package: str, root: str) -> None:
        if os.path.realpath(root) != os.path.realpath(self.shadow or ""):
            message = f"{self.name} would load {package} from {root}, not from {self.shadow}"
            remedy = "start it in another folder, or take that copy off its path"
            raise SystemFailureError(Problem(message, remedy))

    def _behind_shadow(self, root: str) -> str:
        """`root`, or its target if it is an old shadow and a new one is to be made."""
        return source_of(root) if self.shadow else root

    def become(self) -> NoReturn:
        """Replaces this process with the command, so that signals and the exit code are its own."""
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            os.execvpe(self.name, list(self.words), self.environment())
        except OSError as error:
            message = f"the patches are in place, but {self.name} did not start: {error.strerror}"
            log(sys.stderr, [f"error: {message}"])
            drop_unwritten_output()
            sys.exit(SystemFailureError.exit_code)

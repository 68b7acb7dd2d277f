"""Runs a script in its workspace, and reads what its processes have logged."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_patchkit.authoring.convert.sandbox import sandbox_prefix
from vllm_patchkit.authoring.convert.signals import postponed_signals
from vllm_patchkit.authoring.convert.workspace import Workspace
from vllm_patchkit.runtime.trees import Directory, walk

_STDERR = 2
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class ScriptRun:
    """How a run of the script went."""

    exit_code: int
    changed_the_target: bool  # the real one, and not the copy
    events: Sequence[tuple[str, Any]]  # each with its kind, in the order in which they came

    def values(self, kind: str) -> list[Any]:
        """The values of the events of one kind."""
        return [value for its_kind, value in self.events if its_kind == kind]

    def names(self, kind: str) -> list[str]:
        """The distinct values of a kind of event whose values are strings."""
        return list(dict.fromkeys(self.values(kind)))


def run_script(workspace: Workspace, *, as_python: bool, sandbox: bool) -> ScriptRun:
    """Runs the workspace's script, and copies the packages that it asks for meanwhile."""
    command = [str(workspace.python) if as_python else "bash", str(workspace.script)]
    if sandbox:
        exit_code = _run([*sandbox_prefix(workspace), *command], workspace)
        return ScriptRun(exit_code, False, _events(workspace))
    packages = sorted(workspace.copy.copied)
    target_before = _sizes_and_times(workspace.target_root, packages)
    exit_code = _run(command, workspace)
    changed_the_target = _sizes_and_times(workspace.target_root, packages) != target_before
    return ScriptRun(exit_code, changed_the_target, _events(workspace))


def _run(command: list[str], workspace: Workspace) -> int:
    """Runs the command, and returns its exit code. None of its processes outlives this call."""
    # An exception in the middle of `Popen` would leave the script running, with nobody to end it.
    with postponed_signals(interrupt=False) as signals:
        process = subprocess.Popen(
            command,
            cwd=workspace.script.parent,
            env=workspace.environment(),
            stdin=subprocess.DEVNULL,
            stdout=_STDERR,  # Our own stdout may have to be one JSON document.
            start_new_session=True,  # so it has a process group, and cannot type into our terminal
        )
        try:
            while process.poll() is None and not signals:
                _answer_requests(workspace)
                time.sleep(_POLL_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return process.returncode


def _answer_requests(workspace: Workspace) -> None:
    """Copies each package that a process is waiting for. Deleting its request is the answer."""
    for request in workspace.requests.iterdir():
        package, kind, _process_id = request.name.split(".")
        workspace.copy.add(package, unless_compiled=kind == "pure")
        request.unlink()


def _events(workspace: Workspace) -> list[tuple[str, Any]]:
    """The events that the script's Python and bash processes have logged."""
    events = [tuple(json.loads(line)) for line in _lines(workspace.event_log)]
    events += [("failed", os.path.basename(place)) for place in _lines(workspace.failed_log)]
    events += [("not found", name) for name in _lines(workspace.not_found_log)]
    return events


def _lines(log: Path) -> list[str]:
    if not log.exists():
        return []
    return log.read_text(errors="replace").splitlines()


def _sizes_and_times(root: str | None, packages: list[str]) -> dict[str, tuple[int, int]]:
    """The size and the modification time of each file of these packages in the real target."""
    if not root:
        return {}
    found = {}
    for package in packages:
        for path in walk(Directory(root), package):
            status = os.lstat(f"{root}/{path}")
            found[path] = (status.st_size, status.st_mtime_ns)
    return found

"""Runs a script in its workspace, and reads what its processes have logged."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from vllm_patchkit.authoring.convert.sandbox import sandbox_prefix
from vllm_patchkit.authoring.convert.script import Script
from vllm_patchkit.authoring.convert.signals import postponed_signals
from vllm_patchkit.authoring.convert.steps import Steps
from vllm_patchkit.authoring.convert.workspace import Assumed, Workspace
from vllm_patchkit.runtime.trees import Directory, walk

_STDERR = 2
_POLL_SECONDS = 0.01
_LONGEST_BRANCH = 6  # lines
# Background jobs inherit the pipe, so `read` ends when the last of them does. It gives up after
# ten seconds, since a job may be meant to stay.
_WITH_ITS_JOBS = """
trap - ERR
exec 8< <("$@" 199>&1 >&2; echo $?)
read -r -u 8 code
read -r -u 8 -t 10
[ $? -le 128 ] || _patchkit_log "left running" "a background job"
exit "${code:-1}"
"""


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


def run_script(
    workspace: Workspace,
    steps: Steps,
    assumed: Collection[Assumed],
    *,
    as_python: bool,
    sandbox: bool,
) -> ScriptRun:
    """Runs the workspace's script. Meanwhile it copies packages, and adds to `steps`."""

    def take_steps() -> None:
        calls = [value for kind, value in _events(workspace) if kind == "step"]
        for call in calls[len(steps.commands) :]:
            steps.add(call)
        words = {word for call in calls for word in call["words"]}
        workspace.update(words, [each for each in assumed if each.after_steps <= len(calls)])

    take_steps()
    program = str(workspace.python) if as_python else "bash"
    command = ["bash", "-c", _WITH_ITS_JOBS, "bash", program, str(workspace.script)]
    if sandbox:
        exit_code = _run([*sandbox_prefix(workspace), *command], workspace, take_steps)
        return ScriptRun(exit_code, False, _events(workspace))
    packages = sorted(workspace.copy.copied)
    target_before = _sizes_and_times(workspace.target_root, packages)
    exit_code = _run(command, workspace, take_steps)
    changed_the_target = _sizes_and_times(workspace.target_root, packages) != target_before
    return ScriptRun(exit_code, changed_the_target, _events(workspace))


def fatal_lack(run: ScriptRun, script: Script) -> Assumed | None:
    """The program or module for want of which the run has failed, if the job may well have it.

    That is any program, since this machine is not the image. A module may come with a step.
    """
    lack = None
    steps = 0
    for kind, value in run.events:
        if kind == "step":
            steps += 1
            lack = None
        elif kind == "no module" and steps:
            lack = Assumed(value, False, steps)
        elif kind == "no program":
            name, _, place = value.partition(" ")
            if re.fullmatch(r"\w[\w.+-]*", name) and _cannot_go_on_without(script, place):
                lack = Assumed(name, True, steps)
    return lack if run.exit_code else None


def _cannot_go_on_without(script: Script, place: str) -> bool:
    """Whether the command at this place is no condition, or one that ends in an error."""
    lines = list(script.code_lines())
    for number, (its_place, line) in enumerate(lines):
        if its_place == place:
            branch = "\n".join(text for _place, text in lines[number : number + _LONGEST_BRANCH])
            if not re.match(r"(el)?if ", line):
                branch = line
            is_condition = re.search(r"^(el)?if |\|\|", line)
            return not is_condition or bool(re.search(r"\b(exit [1-9]|die |fail )", branch))
    return False


def _run(command: list[str], workspace: Workspace, take_steps: Callable[[], None]) -> int:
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
                _answer_requests(workspace, take_steps)
                time.sleep(_POLL_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return process.returncode


def _answer_requests(workspace: Workspace, take_steps: Callable[[], None]) -> None:
    """Does what each process is waiting for. Deleting its request is the answer."""
    for request in workspace.requests.iterdir():
        package, kind, _process_id = request.name.split(".")
        if kind == "step":
            take_steps()
        else:
            workspace.copy.add(package, unless_compiled=kind == "pure")
        request.unlink()


def _events(workspace: Workspace) -> list[tuple[str, Any]]:
    """The events that the script's Python and bash processes have logged."""
    if not workspace.event_log.exists():
        return []
    *whole_lines, _rest = workspace.event_log.read_text(errors="replace").split("\n")
    return [tuple(json.loads(line)) for line in whole_lines]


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

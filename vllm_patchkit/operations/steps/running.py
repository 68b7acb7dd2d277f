"""Runs the steps that a plan has left to do. Of the tasks that share a root, one runs each."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.steps import installing
from vllm_patchkit.operations.steps.planning import PlannedSteps, install_key, setup_key
from vllm_patchkit.runtime.choices import LOCK_TIMEOUT
from vllm_patchkit.runtime.console import log
from vllm_patchkit.runtime.errors import (
    PatchkitError,
    Problem,
    SystemFailureError,
    as_patchkit_error,
)
from vllm_patchkit.runtime.files import STATE_FOLDER, STEP_LOG, hash_file
from vllm_patchkit.runtime.hook.deployment import Deployment
from vllm_patchkit.runtime.hook.measuring import Measurement
from vllm_patchkit.runtime.hook.scripts import passing_on_cpus, run_script, scratch_folder
from vllm_patchkit.runtime.pythons import which
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.store.baseline import Baseline, Update
from vllm_patchkit.runtime.store.disk import discard
from vllm_patchkit.runtime.store.mutex import Mutex
from vllm_patchkit.runtime.store.step_log import StepLog, is_in_effect
from vllm_patchkit.runtime.text import escape_controls
from vllm_patchkit.runtime.trees import Directory

if TYPE_CHECKING:
    from vllm_patchkit.operations.planning import Outcome, Request


class _StepsMutex(Mutex):
    """Held while steps run, which may take long. The writer's own mutex stays free meanwhile."""

    path = f"{STATE_FOLDER}/steps.lock"

    def _remove_if_only_mutex(self) -> None:
        discard(self._location)
        self._remove_if_empty()


class _StepsLeftError(SystemFailureError):
    """Keeps a plan from being written, since it has steps to run."""


class StepRunner:
    """A run of `apply` that may have steps. `plan` raises unless its whole plan holds."""

    def __init__(
        self, request: Request, deployment: Deployment, plan: Callable[[Request, Baseline], Outcome]
    ) -> None:
        self._log = deployment.step_log or StepLog(deployment.shadow, request.options.lock_timeout)
        self._request = replace(request, step_log=self._log)
        self._deployment = deployment
        self._plan = plan
        self._root = request.location
        self._pythons = deployment.pythons(request.options.target, self._root)
        self._ran: set[tuple[str, str, str]] = set()  # the patch, kind and name of each step
        self._outcome: Outcome | None = None  # the last plan

    def run(self) -> Outcome:
        """Runs the steps that are left, and writes the edits once there are none."""
        try:
            if self._deployment.dry_run:
                self._write_unless_steps_left()  # which then only plans
            else:
                self._run_steps_and_write()
        except (PatchkitError, OSError) as caught:
            error = as_patchkit_error(caught)
            last = self._outcome.report if self._outcome else self._request.report()
            report = replace(error.report or last, changed=(), removed=(), guard=None)
            error.report = self._marked(report)
            raise error from error.__cause__
        assert self._outcome
        return replace(self._outcome, report=self._marked(self._outcome.report))

    def _run_steps_and_write(self) -> None:
        """Plans at the start, after the scripts and after the install. The last plan is written."""
        root = Directory(self._root)
        steps = None
        # Any error may come of another task's half-made step, so it counts only in our own turn.
        with suppress(PatchkitError, OSError):
            root.read(STEP_LOG)
            steps = self._write_unless_steps_left()
            if steps is None:
                return
        can_write = self._log.can_be_saved(self._root)
        with passing_on_cpus(self._deployment), self._turn() if can_write else nullcontext():
            # Another task's step shows in the root's log, unless it ran under a shadow.
            if steps is None or self._log.shadow or not root.unchanged():
                steps = self._write_unless_steps_left()
            if steps and not can_write:
                raise _read_only(self._log.shadow or self._root)
            if steps and steps.setups:
                if steps.missing:
                    self._installer()  # what it refuses is refused before any script runs
                self._run_setups(steps.with_setup)
                steps = self._write_unless_steps_left()
            if steps and steps.missing:
                self._install(steps)
                steps = self._write_unless_steps_left()
            if steps:
                raise _still_lacking(steps)

    def _write_unless_steps_left(self) -> PlannedSteps | None:
        """Plans. Returns the steps if any is left to run, and else writes the plan."""

        def plan(baseline: Baseline) -> Update:
            self._outcome = self._plan(self._request, baseline)
            if self._outcome.steps and self._outcome.steps.left:
                raise _StepsLeftError
            return self._outcome.update

        try:
            self._deployment.access(self._root, plan, self._request.options.lock_timeout)
        except _StepsLeftError:
            assert self._outcome
            return self._outcome.steps
        return None

    def _marked(self, report: Report) -> Report:
        """The report, with `ran` set for each step that was run here."""
        rows = [row.copy() for row in report.steps]
        for row in rows:
            row["ran"] = (row["patch"], row["kind"], row["name"]) in self._ran
        return replace(report, steps=tuple(rows))

    def _turn(self) -> _StepsMutex:
        folder = self._log.shadow or self._root
        if os.path.exists(os.path.join(folder, _StepsMutex.path)):
            _say("waiting for any other task that runs steps here")
        # A step may compile for an hour, so only a time-out that the user has chosen ends the wait.
        timeout = self._request.options.lock_timeout
        return _StepsMutex(folder, math.inf if timeout == LOCK_TIMEOUT else timeout)

    def _run_setups(self, patches: Sequence[Patch]) -> None:
        """Runs each script that is not in effect by its turn: an earlier one may just undo it."""
        earlier: list[str] = []
        for patch in patches:
            if setup_key(patch) not in self._setups_in_effect():
                self._run_setup(patch, earlier)
            earlier.append(setup_key(patch))

    def _run_setup(self, patch: Patch, earlier: Sequence[str]) -> None:
        """Runs one script. `earlier` has the keys of those whose work it may change."""
        assert patch.setup
        python = installing.python_for(self._root, self._pythons)
        _say(f"running {patch.setup.source} of {patch.id}")
        # Its earlier runs no longer count. What they changed does, as this one may find it done.
        paths: list[str] = []
        with self._log.changing(self._root) as stored:
            for key in list(stored["finished"]):
                if key.startswith(f"setup {patch.id} "):
                    paths += stored["finished"].pop(key)["left"]
        measurement = Measurement(self._log, self._root)
        try:
            failure = run_script(
                patch.setup.source,
                patch.setup.text,
                python=python or sys.executable,
                bash=which("bash") or "bash",
                variables=_variables_for(python) if python else None,
                to_stderr=True,
            )
        finally:
            measurement.finish(self._root)
        paths += [*measurement.edited, *self._files_in_dist_infos(measurement.projects, "WHEEL")]
        if failure:
            if paths:
                self._log_as_finished({f"setup {patch.id} failed": (patch.id, paths)}, ())
            message = f"the setup script {patch.setup.source} {failure}, so no edit was made"
            remedy = "read its output above, and fix that; the next run starts it again"
            raise SystemFailureError(Problem(message, remedy, patch=patch.id))
        self._log_as_finished({setup_key(patch): (patch.id, paths)}, earlier)
        self._ran.add((patch.id, "setup", patch.setup.source))

    def _installer(self) -> installing.Installer:
        return installing.Installer(self._root, self._pythons, in_shadow=bool(self._log.shadow))

    def _install(self, steps: PlannedSteps) -> None:
        _say(f"installing {', '.join(map(str, steps.missing))}")
        installer = self._installer()
        with scratch_folder() as folder:
            files = {each: wheel.fetch(Path(folder))[0] for each, wheel in steps.missing.items()}
            if steps.shadow_wheels:
                installer.into_folder(files, steps.shadow_wheels)
            else:
                self._install_in_place(installer, files, steps)
        self._ran |= {(steps.wanted[each], "install", str(each)) for each in steps.missing}

    def _install_in_place(
        self, installer: installing.Installer, files: installing.WheelFiles, steps: PlannedSteps
    ) -> None:
        projects = {wanted.project for wanted in files}
        in_effect = self._setups_in_effect()
        # An installer that is killed may leave the right version's name over half of its files.
        with self._log.changing(self._root) as stored:
            interrupted = projects.intersection(stored["installing"])
            stored["installing"] = sorted({*stored["installing"], *projects})
        installer.in_place(files, interrupted)
        finished = {}
        for wanted in files:
            records = self._files_in_dist_infos([wanted.project], "RECORD")
            finished[install_key(wanted)] = (steps.wanted[wanted], records)
        self._log_as_finished(finished, in_effect)
        with self._log.changing(self._root) as stored:
            stored["installing"] = sorted(set(stored["installing"]) - projects)
            for project in projects:
                stored["versions"].pop(project, None)  # no longer a script's doing

    def _files_in_dist_infos(self, projects: Iterable[str], name: str) -> list[str]:
        tree = Directory(self._root)
        return [f"{folder}/{name}" for each in projects for folder in dist_infos(tree, each)]

    def _setups_in_effect(self) -> list[str]:
        """The keys of the scripts that have run, and that nothing has undone."""
        baseline = Baseline(Directory(self._root), allow_edited=True)
        finished = self._log.read(baseline.current)["finished"]
        keys = [key for key in finished if key.startswith("setup ")]
        return [key for key in keys if is_in_effect(finished[key], baseline)]

    def _log_as_finished(
        self, steps: dict[str, tuple[str, list[str]]], earlier: Sequence[str]
    ) -> None:
        """Logs steps, each with its patch and the files that show its effect.

        What they have changed of the `earlier` ones' work is meant, and does not undo those.
        """
        with self._log.changing(self._root) as stored:
            baseline = Baseline(Directory(self._root), allow_edited=True)
            finished = stored["finished"]
            for key, (patch_id, paths) in steps.items():
                finished[key] = {"patch": patch_id, "left": dict.fromkeys(paths)}
            for key in finished.keys() & {*steps, *earlier}:
                paths = list(finished[key]["left"])
                finished[key]["left"] = {path: hash_file(baseline.read(path)) for path in paths}


def _variables_for(python: str) -> dict[str, str]:
    """The variables that make a script's `python3`, `pip` and `uv` those of the target."""
    programs = os.path.dirname(python)
    variables = {}
    if which("python3") != os.path.join(programs, "python3"):
        variables["PATH"] = os.pathsep.join([programs, *os.get_exec_path()])
    if os.path.isfile(os.path.join(programs, "../pyvenv.cfg")):
        variables["VIRTUAL_ENV"] = os.path.dirname(programs)
    return variables


def _say(text: str) -> None:
    log(sys.stderr, [f"vllm-patchkit: {escape_controls(text)}"])


def _read_only(folder: str) -> SystemFailureError:
    remedy = (
        "make the root writable (srun --container-writable, or ENROOT_ROOTFS_WRITABLE=y), run as "
        "its owner, or use `--shadow DIR -- CMD`"
    )
    message = "cannot be written, so no step was run"
    return SystemFailureError(Problem(message, remedy, file=folder))


def _still_lacking(steps: PlannedSteps) -> SystemFailureError:
    message = f"the steps have run, but the server would still lack {', '.join(steps.left)}"
    remedy = "take any other copy off its path, and see that no script undoes a step"
    return SystemFailureError(Problem(message, remedy))

"""Runs the steps that a plan has left to do. Of the tasks that share a root, one runs each."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from vllm_patchkit.model.patches import Patch
from vllm_patchkit.model.results import Report
from vllm_patchkit.operations.steps import installing
from vllm_patchkit.operations.steps.planning import PlannedSteps, install_key, setup_key
from vllm_patchkit.runtime.choices import LOCK_TIMEOUT
from vllm_patchkit.runtime.console import log
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import STATE_FOLDER, hash_file
from vllm_patchkit.runtime.hook.measuring import Measurement
from vllm_patchkit.runtime.hook.scripts import run_script
from vllm_patchkit.runtime.pythons import Python, which
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.store.baseline import Baseline
from vllm_patchkit.runtime.store.disk import discard
from vllm_patchkit.runtime.store.mutex import Mutex
from vllm_patchkit.runtime.store.step_log import StepLog, is_in_effect
from vllm_patchkit.runtime.text import escape_controls
from vllm_patchkit.runtime.trees import Directory

if TYPE_CHECKING:
    from vllm_patchkit.operations.planning import Outcome


class _StepsMutex(Mutex):
    """Held while steps run, which may take long. The writer's own mutex stays free meanwhile."""

    path = f"{STATE_FOLDER}/steps.lock"

    def _remove_if_only_mutex(self) -> None:
        discard(self._location)
        self._remove_if_empty()


class StepRunner:
    """Runs steps on the site-packages `root`. `pythons` may load it, the most likely first."""

    def __init__(
        self, root: str, pythons: Sequence[Python], step_log: StepLog, timeout: float
    ) -> None:
        self._root = root
        self._pythons = pythons
        self._log = step_log
        # A step may compile for an hour, so only a time-out that the user has chosen ends the wait.
        self._timeout = math.inf if timeout == LOCK_TIMEOUT else timeout
        self._ran: set[tuple[str, str, str]] = set()  # the patch, kind and name of each step
        self.outcome: Outcome | None = None  # the last plan

    def run(self, plan: Callable[[], Outcome]) -> None:
        """Runs each script and then the install. `plan` is called before each, and must hold."""
        can_write = self._log.can_be_saved(self._root)
        with ExitStack() as stack:
            if can_write:
                stack.enter_context(self._turn())
            steps = self._plan(plan)
            if steps is None:
                return
            if not can_write:
                raise _read_only(self._log.shadow or self._root)
            if steps.missing:
                self._installer()  # what it refuses is refused before any script runs
            if steps.setups:
                self._run_setups(steps.with_setup)
                steps = self._plan(plan)
            if steps and steps.missing:
                self._install(steps)

    def marked(self, report: Report) -> Report:
        """The report, with `ran` set for each step that was run here."""
        rows = [row.copy() for row in report.steps]
        for row in rows:
            row["ran"] = (row["patch"], row["kind"], row["name"]) in self._ran
        return replace(report, steps=tuple(rows))

    def _plan(self, plan: Callable[[], Outcome]) -> PlannedSteps | None:
        """The steps, if any is still to do."""
        self.outcome = plan()
        steps = self.outcome.steps
        return steps if steps and not steps.are_done else None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        folder = self._log.shadow or self._root
        if os.path.exists(os.path.join(folder, _StepsMutex.path)):
            _say("waiting for any other task that runs steps here")
        with _StepsMutex(folder, self._timeout):
            yield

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
        with installer.fetched(steps.missing) as files:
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

"""How a plan reaches the server, for `apply` and bundles alike: in place or by a shadow.

A run calls `find_root`, plans through `access` with `prepare` on each plan, and ends with `finish`.
"""

from __future__ import annotations

import os

from vllm_patchkit.runtime.caches import cached_code, date_sources
from vllm_patchkit.runtime.errors import NoVllmError
from vllm_patchkit.runtime.files import GUARD_FILES, GUARD_MODULE, GUARD_PTH
from vllm_patchkit.runtime.guard.files import guard_for, starters_of
from vllm_patchkit.runtime.locate import likely_pythons, locate
from vllm_patchkit.runtime.receipts import applied_files
from vllm_patchkit.runtime.record import dist_infos
from vllm_patchkit.runtime.store.access import converge, preview
from vllm_patchkit.runtime.variables import SKIP_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import BinaryIO, NoReturn

    from vllm_patchkit.model.options import StrPath
    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.runtime.choices import Choices
    from vllm_patchkit.runtime.guard.files import Guard
    from vllm_patchkit.runtime.hook.command import Command
    from vllm_patchkit.runtime.pythons import Python
    from vllm_patchkit.runtime.store.access import Planner
    from vllm_patchkit.runtime.store.baseline import Baseline, Update
    from vllm_patchkit.runtime.store.step_log import StepLog


class Deployed:
    """What `Deployment.finish` adds to a report. The fields are those of `Report`."""

    def __init__(self, notes: list[str], guard: str | None) -> None:
        self.notes = notes
        self.guard = guard
        self.shadow: str | None = None


class Deployment:
    """One run's way of getting its patches to the server. `command` is the one that starts it.

    `guard` is None for the default: the guard is added, unless it is all that there is to write
    and the root is read-only. With False, all that stays of it is the choice of caches.
    """

    def __init__(
        self,
        *,
        command: Sequence[StrPath] = (),
        shadow: StrPath | None = None,
        guard: bool | None = None,
        receipts: StrPath | None = None,
        allow_no_vllm: bool = False,
        dry_run: bool = False,
        runs_command: bool = False,
    ) -> None:
        self.shadow = os.path.abspath(os.path.expanduser(shadow)) if shadow else None
        self.guard = guard
        self.receipts = os.fspath(receipts) if receipts else None
        self.allow_no_vllm = allow_no_vllm
        self.dry_run = dry_run
        self.words = [os.fspath(word) for word in command]
        self.command: Command | None = None  # set by `find_root`
        self.step_log: StepLog | None = None  # set once a chained script has run
        self._runs_command = runs_command and bool(command) and not dry_run
        self._target: StrPath | None = None
        # `prepare` leaves these for `finish`.
        self._guard: Guard | None = None
        self._starter: str | None = None  # a file outside the transaction that starts the guard
        self._is_started = True  # false where no Python is known to start the guard
        self._old_starters: list[str] = []
        self._notes: list[str] = []
        self._shadow_hold: BinaryIO | None = None

    def find_root(
        self, target: StrPath | None, servers: Sequence[str], shortcut: Callable[[], str | None]
    ) -> str | None:
        """The site-packages to patch; None if there is no vLLM, and that is allowed.

        `shortcut` gives the place of vLLM, where that is known without starting a Python.
        """
        self._target = target
        try:
            if self.words:
                from vllm_patchkit.runtime.hook import command as commands

                self.command = commands.Command(self.words, self.shadow, servers)
                return self.command.root_to_patch(target)
            if not target and servers[0] == "vllm":
                root = locate(shortcut(), servers)
            else:
                root = locate(target or None, servers)
        except NoVllmError:
            if self.allow_no_vllm and not self._has_vllm_outside(target, servers):
                return None
            raise
        if self.shadow:
            from vllm_patchkit.runtime.store.shadow import source_of

            return source_of(root)  # PYTHONPATH may lead with a shadow already
        return root

    def finish_without_vllm(self, servers: Sequence[str]) -> list[str]:
        """Ends a run for which `find_root` found nothing, and returns its notes."""
        if self.guard is not False and self.command and self._runs_command:
            from vllm_patchkit.runtime.guard.starters import guard_against

            # The command may be a wrapper, which finds one all the same.
            self.command.shadow = None
            self.command.pass_guard_on(
                guard_against(servers, self.receipts), "", root_has_guard=False
            )
        return ["there is no vLLM here, which --allow-no-vllm lets pass"]

    def pythons(self, target: StrPath | None, root: str) -> list[Python]:
        """The Pythons that may be the server's, the most likely first."""
        pythons = likely_pythons(target, root)
        if self.command and self.command.python:
            return [self.command.python, *pythons]
        return pythons

    def access(self, root: str, plan: Planner, timeout: float) -> Update:
        """Plans, and writes the target unless this is a dry run or there is a shadow."""
        if self.shadow or self.dry_run:
            return preview(root, plan, timeout)
        return converge(root, plan, timeout)

    def prepare(self, baseline: Baseline, update: Update, report: ReportJson) -> Update:
        """The update with or without the guard. Refuses one that would not reach the server."""
        target = report["target"]
        for path in update.files_elsewhere:
            from vllm_patchkit.runtime.other_packages import refuse_change_elsewhere

            refuse_change_elsewhere(path, update, target["location"], in_shadow=bool(self.shadow))
        self._guard, self._starter, self._notes = None, None, []
        self._old_starters = starters_of(baseline.current.read(GUARD_PTH))
        if report.get("unmatched"):
            if self.shadow:
                return update
            return baseline.without_guard()  # the guard of an earlier build would stop this one
        checks = self.guard is not False
        if not checks and not cached_code(applied_files(report)):
            return update if self.shadow else baseline.with_guard(update, {})
        if self.command and checks:
            self.command.check_it_runs_guard(target["location"], target.get("package", "vllm"))
        if checks and os.environ.get(SKIP_VARIABLE) == "1":
            self._notes.append(f"{SKIP_VARIABLE} is set, so the guard checks nothing")
        in_shadow = bool(self.shadow)
        self._guard = guard_for(
            baseline, update, report, self.receipts, in_shadow=in_shadow, checks=checks
        )
        return update if in_shadow else self._with_guard(self._guard, baseline, update, report)

    def finish(self, update: Update, report: ReportJson, timeout: float) -> Deployed:
        """Writes all that is outside the transaction."""
        root = report["target"]["location"]
        deployed = Deployed([*report["notes"], *self._notes], update.guard)
        if not self.shadow:
            self._finish_in_place(root, update, report)
        elif not report.get("unmatched"):
            from vllm_patchkit.runtime.hook.shadowing import deploy_shadow

            folder, self._shadow_hold = deploy_shadow(self, self._guard, root, update, timeout)
            deployed.shadow = folder
            deployed.guard = None if self.guard is False else "added"
            if not self.command:
                note = f"nothing uses the copy yet: put {folder} first on PYTHONPATH"
                deployed.notes.append(note)
        if not self.command:
            return deployed
        self.command.shadow = deployed.shadow
        if self._guard and self._runs_command:
            self.command.pass_guard_on(self._guard, root, root_has_guard=bool(update.guard))
            if self.guard is not False:
                deployed.guard = deployed.guard or "added"
        return deployed

    def become_command(self) -> NoReturn:
        """Replaces this process with the command, once the run has succeeded."""
        assert self.command
        if self._shadow_hold:
            os.set_inheritable(self._shadow_hold.fileno(), True)
        self.command.become()

    def _with_guard(
        self, guard: Guard, baseline: Baseline, update: Update, report: ReportJson
    ) -> Update:
        """The update with the guard's files, and a starter chosen if the root needs one."""
        root = report["target"]["location"]
        self._choose_starter(root, guard.settings["main"], baseline)
        starters = sorted({*self._old_starters, *filter(None, [self._starter])})
        guarded = baseline.with_guard(update, guard.files(starters))
        is_alone = guarded.files and guarded.files.keys() <= set(GUARD_FILES)
        if self.guard or not is_alone or os.access(root, os.W_OK, effective_ids=True):
            return guarded
        # The files are right, and nothing can replace them. A command gets a guard of its own.
        if not self._runs_command:
            old = baseline.current.read(GUARD_MODULE)
            if not all(old and name.encode() in old.data for name in guard.cache_hashes):
                return guarded  # a cache would hide the patches, so the write must fail
            self._notes.append(f"{root} is read-only, so its guard, if any, is left as it is")
        self._starter = None
        return update

    def _choose_starter(self, root: str, server: str, baseline: Baseline) -> None:
        """Finds the place from which Python will start the guard, if it reads no .pth in `root`."""
        pythons = self.pythons(self._target, root)
        is_site = root.endswith(("site-packages", "dist-packages"))
        if is_site and pythons:
            prefix = os.path.dirname(os.path.dirname(pythons[0].executable))
            if root.startswith(f"{prefix}/"):
                return  # the first Python's own site-packages, where it reads the guard's .pth
        is_checkout = not dist_infos(baseline.current, server)
        is_on_path = root in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        if is_checkout or not (is_on_path or root == os.fspath(self._target or "")):
            from vllm_patchkit.runtime.guard import starters as guard_starters

            if folders := guard_starters.site_folders(root, server, pythons):
                if os.path.realpath(root) not in folders:
                    self._starter = guard_starters.pth_for(root, folders, self._runs_command)
                return
            if is_checkout:
                self._starter = guard_starters.sitecustomize_for(root)
        self._is_started = is_site or self._runs_command or bool(self._starter and is_on_path)
        # Any other folder is no Python's yet, as when an image is being put together.
        if not self._is_started and (is_on_path or is_checkout):
            self._notes.append(
                f"no Python is known to start the guard in {root}: name the server's venv with "
                "--target, or give its command after --"
            )

    def _finish_in_place(self, root: str, update: Update, report: ReportJson) -> None:
        if self.dry_run:
            return
        date_sources(root, applied_files(report), has_own_cache=self._is_started)
        if self._starter or self._old_starters:
            from vllm_patchkit.runtime.guard.starters import remove_starters, write_starter

            if self._guard and self._starter:
                write_starter(self._starter, self._guard, root)
            elif GUARD_PTH in update.files and not self._guard:
                remove_starters(self._old_starters)

    def _has_vllm_outside(self, target: StrPath | None, servers: Sequence[str]) -> bool:
        """Whether the command or PATH has a vLLM, though the target has none."""
        if self.command and self.command.vllm_root:
            return True
        if not target:  # PATH was searched already
            return False
        try:
            locate(None, servers)
        except NoVllmError:
            return False
        return True


def deployment_from(
    choices: Choices, command: Sequence[str], shadow: str | None, *, dry_run: bool = False
) -> Deployment:
    """The deployment that a command line or a bundle asks for."""
    return Deployment(
        command=command,
        shadow=shadow,
        guard=choices.guard(),
        receipts=choices.text("receipts"),
        allow_no_vllm=choices.flag("allow_no_vllm"),
        dry_run=dry_run,
        runs_command=True,
    )

"""How a plan reaches the server, for `apply` and bundles alike: in place or by a shadow.

A run calls `find_root`, plans through `access` with `prepare` on each plan, and ends with `finish`.
"""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import NoVllmError, Problem, SystemFailureError
from vllm_patchkit.runtime.hiding import drop_stale_entries
from vllm_patchkit.runtime.locate import likely_pythons, locate
from vllm_patchkit.runtime.receipts import UNMATCHED, applied_files
from vllm_patchkit.runtime.store.access import converge, preview
from vllm_patchkit.runtime.variables import SKIP_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from vllm_patchkit.runtime.choices import Choices
    from vllm_patchkit.runtime.command import Command
    from vllm_patchkit.runtime.file_io import StrPath
    from vllm_patchkit.runtime.pythons import Python
    from vllm_patchkit.runtime.store.access import Planner
    from vllm_patchkit.runtime.store.baseline import Baseline, Update
    from vllm_patchkit.runtime.text import Document


class Delivery:
    """The options that say how patches reach the server. `command` is the one that starts it."""

    def __init__(
        self,
        *,
        command: Sequence[StrPath] = (),
        shadow: StrPath | None = None,
        guard: bool | None = None,
        receipts: StrPath | None = None,
        allow_no_vllm: bool = False,
        dry_run: bool = False,
    ) -> None:
        self.shadow = os.path.abspath(os.path.expanduser(shadow)) if shadow else None
        self.guard = guard is not False
        self.receipts = os.fspath(receipts) if receipts else None
        self.allow_no_vllm = allow_no_vllm
        self.dry_run = dry_run
        self._words = [os.fspath(word) for word in command]
        self.command: Command | None = None  # set by `find_root`

    def find_root(
        self, target: StrPath | None, servers: Sequence[str], shortcut: Callable[[], str | None]
    ) -> str | None:
        """The site-packages to patch; None if there is no vLLM, and that is allowed.

        `shortcut` gives the place of vLLM, where that is known without starting a Python.
        """
        try:
            if self._words:
                from vllm_patchkit.runtime import command as commands

                self.command = commands.Command(self._words, self.shadow, servers)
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

    def notes_without_vllm(self) -> list[str]:
        """The notes of a run for which `find_root` found nothing."""
        notes = ["there is no vLLM here, which --allow-no-vllm lets pass"]
        if self.command and self.command.python is None:
            notes.append(f"cannot tell whether {self.command.name} loads one from elsewhere")
        return notes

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

    def prepare(self, baseline: Baseline, update: Update, report: Document) -> Update:
        """The update with or without the guard. Refuses one that would not reach the server."""
        for path in update.files_elsewhere:
            self._refuse_unless_shadowed(path, update, report["target"]["location"])
        if self.shadow:
            return update
        if UNMATCHED in report["notes"]:
            return baseline.without_guard()  # the guard of an earlier build would stop this one
        if not self.guard:
            return baseline.with_guard(update, {})
        from vllm_patchkit.runtime.guard_files import guard_files

        return baseline.with_guard(update, guard_files(baseline, update, report, self.receipts))

    def finish(self, update: Update, report: Document, timeout: float) -> dict[str, Any]:
        """Writes the shadow and clears vLLM's caches. Returns new fields for the report."""
        root = report["target"]["location"]
        notes = list(report["notes"])
        if self.command:
            notes += self.command.notes
        if UNMATCHED in report["notes"]:
            if self.guard:
                notes.append("the guard is left out, since this build is not touched")
            return {"notes": notes, "guard": update.guard}
        if self.shadow:
            notes += self._write_shadow(self.shadow, root, update, timeout)
            return {"notes": notes, "guard": None, "shadow": self.shadow}
        if self.guard:
            notes += _doubts_about_guard(root)
        if not self.dry_run:
            notes += drop_stale_entries(root, applied_files(report), update.files)
        return {"notes": notes, "guard": update.guard}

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

    def _refuse_unless_shadowed(self, path: str, update: Update, root: str) -> None:
        """Refuses a change outside the target: one transaction cannot cover two folders."""
        can_be_copied = path.partition("/")[0] in update.elsewhere
        if self.shadow and can_be_copied:
            return
        message = (
            f"is loaded from {update.root_elsewhere(path)}, and vLLM from {root}. One run writes "
            "one folder, and a copy beside vLLM would not be used"
        )
        remedy = "install its package beside vLLM, ahead of that copy"
        if can_be_copied:
            remedy += ", or patch copies of both with `--shadow DIR -- CMD`"
        raise SystemFailureError(Problem(message, remedy, file=path))

    def _write_shadow(self, folder: str, root: str, update: Update, timeout: float) -> list[str]:
        """Writes the copies, sees that the command loads them, and returns the notes."""
        from vllm_patchkit.runtime.store.shadow import write_shadow

        changes = update.files | update.files_elsewhere
        notes = []
        if self.guard:
            notes.append("the guard is left out under --shadow, where the command is checked")
        if self.command:
            self.command.check_it_can_use_shadow(changes)
        else:
            notes.append(f"nothing uses the copy yet: put {folder} first on PYTHONPATH")
        if self.dry_run:
            return notes
        changed = write_shadow(root, folder, changes, timeout, update.elsewhere)
        if self.command:
            self.command.check_it_loads_shadow(changes)
        return notes + drop_stale_entries(folder, changes, changed)


def delivery_from(
    choices: Choices, command: Sequence[str], shadow: str | None, *, dry_run: bool = False
) -> Delivery:
    """The delivery that a command line or a bundle asks for."""
    return Delivery(
        command=command,
        shadow=shadow,
        guard=choices.guard(),
        receipts=choices.text("receipts"),
        allow_no_vllm=choices.flag("allow_no_vllm"),
        dry_run=dry_run,
    )


def _doubts_about_guard(root: str) -> list[str]:
    """A note for each sign that the server would not be guarded."""
    notes = []
    is_on_pythonpath = root in os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if is_on_pythonpath or not root.endswith(("site-packages", "dist-packages")):
        notes.append(f"the guard holds only for a Python that reads the .pth files in {root}")
    if os.environ.get(SKIP_VARIABLE) == "1":
        notes.append(f"{SKIP_VARIABLE} is set, so the guard checks nothing")
    return notes

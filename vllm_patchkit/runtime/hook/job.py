"""The course of a bundle's run: the scripts before, the patches, the scripts after, the receipt."""

from __future__ import annotations

import json
import os
import sys

from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import drop_unwritten_output, log, log_failure, log_success
from vllm_patchkit.runtime.errors import UsageError, as_patchkit_error
from vllm_patchkit.runtime.files import ONLY_VLLM
from vllm_patchkit.runtime.hook.deployment import Deployment, deployment_from
from vllm_patchkit.runtime.locate import own_vllm
from vllm_patchkit.runtime.receipts import (
    blank_report,
    check_receipts_folder,
    failure_report,
    leave_receipt,
)
from vllm_patchkit.runtime.variables import is_ours

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.runtime.hook.loader import Importer

SETTINGS = "settings.json"


class Job:
    """One run of a bundle. Each form of bundle is a subclass that says how to patch."""

    def __init__(self, importer: Importer, bash: str) -> None:
        self.importer = importer
        self.payload = importer.payload
        self.bash = bash
        self.settings: dict[str, Any] = json.loads(self.payload.read(SETTINGS))
        if self.settings.get("sealed"):  # the job gets what `submit` showed, whatever it sets
            for name in list(filter(is_ours, os.environ)):
                del os.environ[name]
        self.choices = Choices(self.settings["options"])
        self.build: str | None = None  # which of the bundle's builds the target is
        self._deployment: Deployment | None = None

    def check(self) -> None:
        """Raises if the bundle cannot patch here. It is called before any script starts."""

    def servers(self) -> Sequence[str]:
        """The packages of which the container must have one."""
        servers: Sequence[str] = self.settings.get("servers", ONLY_VLLM)
        return servers

    def find_root(self, deployment: Deployment) -> str | None:
        """The site-packages to patch; None if there is no vLLM, and that is allowed."""
        return deployment.find_root(self.choices.text("target"), self.servers(), own_vllm)

    def patch(self, root: str, deployment: Deployment) -> ReportJson:
        """Patches the site-packages at `root`, and returns the JSON report."""
        raise NotImplementedError

    def run(self, words: Sequence[str]) -> int:
        """Does what the command line asks. Returns the exit code, or becomes the command."""
        if not words:
            return self._run([], None, dry_run=False)
        from vllm_patchkit.runtime.hook.arguments import USAGE, Arguments

        try:
            arguments = Arguments(words)
        except UsageError as error:
            log_failure(failure_report(error), as_json=False)
            return error.exit_code
        if arguments.wants_help:
            log(sys.stdout, [USAGE.format(form=self.settings["form"])])
            return 0
        return self._run(arguments.command, arguments.shadow, dry_run=arguments.dry_run)

    def _run(self, command: list[str], shadow: str | None, *, dry_run: bool) -> int:
        report = self._patch_and_log(command, shadow, dry_run=dry_run)
        if not dry_run:
            self.importer.keep_bytecode()
        if command and not dry_run and "error" not in report:
            assert self._deployment
            self._deployment.become_command()
        drop_unwritten_output()
        if "error" in report:
            return int(report["error"]["exit_code"])
        return 0

    def _patch_and_log(
        self, command: list[str], shadow: str | None, *, dry_run: bool
    ) -> ReportJson:
        """Runs the scripts and patches between them. Returns the report, of a failure too."""
        report = blank_report()
        as_json = False
        try:
            as_json = self.choices.flag("json")
            self.choices.check()
            self._refuse_unobeyed_variables()
            shadow = shadow or self.choices.text("shadow")
            deployment = self._deployment = deployment_from(
                self.choices, command, shadow, dry_run=dry_run
            )
            # With --allow-no-vllm there may be nothing to patch, so the check waits for a target.
            if not deployment.allow_no_vllm:
                self.check()
            if not dry_run:
                self._run_before_scripts(deployment)
                check_receipts_folder(deployment.receipts)
            if root := self.find_root(deployment):
                report = blank_report(root)
                self.check()
                report = self.patch(root, deployment)
            else:
                notes = deployment.finish_without_vllm(self.servers())
                report = {**report, "no_vllm": True, "notes": notes}
            if dry_run:
                report = {**report, "notes": [*report["notes"], *self._notes_on_scripts()]}
            else:
                report = self._run_after_scripts(deployment, report)
                self._leave_receipt(report)
        except Exception as caught:  # noqa: BLE001 (every failure gets a message and a receipt)
            report = failure_report(as_patchkit_error(caught), report)
            log_failure(report, as_json=as_json)
            if not dry_run:
                self._leave_receipt(report)
        else:
            log_success(report, as_json=as_json, written=not dry_run)
        return report

    def _refuse_unobeyed_variables(self) -> None:
        if any(map(is_ours, os.environ)):
            from vllm_patchkit.runtime.variable_checks import refuse_unobeyed_variables

            refuse_unobeyed_variables(self.settings, os.environ)

    def _leave_receipt(self, report: ReportJson) -> None:
        leave_receipt(self.choices.text("receipts"), report, self.payload.checksum, self.build)

    def _run_before_scripts(self, deployment: Deployment) -> None:
        if self.settings["before"]:
            from vllm_patchkit.runtime.hook import scripts

            scripts.run_before(self, deployment)

    def _run_after_scripts(self, deployment: Deployment, report: ReportJson) -> ReportJson:
        if self.settings["after"]:
            from vllm_patchkit.runtime.hook import scripts

            return scripts.run_after(self, deployment, report)
        return report

    def _notes_on_scripts(self) -> list[str]:
        names = [*self.settings["before"], *self.settings["after"]]
        return [f"the chained script {name} was not run" for name in names]

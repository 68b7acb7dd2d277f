"""The course of a bundle's run: the scripts before, the patches, the scripts after, the receipt."""

from __future__ import annotations

import json
import os

from vllm_patchkit.runtime.choices import is_true
from vllm_patchkit.runtime.console import print_failure, print_lines, print_success
from vllm_patchkit.runtime.errors import ConflictError, Problem, as_patchkit_error
from vllm_patchkit.runtime.locate import locate, own_vllm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from vllm_patchkit.runtime.loader import Payload

SETTINGS = "settings.json"


class Job:
    def __init__(self, payload: Payload) -> None:
        self.payload = payload
        self.settings: dict[str, Any] = json.loads(payload.read(SETTINGS))
        self.report: dict[str, Any] = self.settings["blank_report"]

    def choice(self, name: str) -> Any:
        """What was chosen when the bundle was made, or else by the option's variable."""
        return self.settings["options"].get(name, os.environ.get(f"VLLM_PATCHKIT_{name.upper()}"))

    def locate(self) -> str:
        root = locate(self.choice("target") or own_vllm())
        self.report["target"]["location"] = root
        return root

    def run(self, patch: Callable[[], None], check: Callable[[], None] = lambda: None) -> int:
        """`patch` fills in the report, and `check` may stop the run before any script starts."""
        as_json = is_true(self.choice("json"))
        try:
            check()
            self._run_scripts("before")
            patch()
            self._run_later_scripts()
        except Exception as caught:  # noqa: BLE001 (every failure gets a message and a receipt)
            error = as_patchkit_error(caught)
            report = error.report.to_json() if error.report else self.report
            self.report = {**report, "error": error.to_json()}
            print_failure(self.report, as_json=as_json)
        else:
            print_success(self.report, as_json=as_json)
        self._leave_receipt()
        return int(self.report.get("error", {}).get("exit_code", 0))

    def _run_scripts(self, when: str) -> None:
        for number, name in enumerate(self.settings[when]):
            from vllm_patchkit.runtime.scripts import run_script

            run_script(f"--{when}", name, self.payload.read(f"{when}/{number}"))

    def _run_later_scripts(self) -> None:
        if not self.settings["after"]:
            return
        from vllm_patchkit.runtime.receipts import patched_digest

        patched = patched_digest(self.report)
        self._run_scripts("after")
        if patched_digest(self.report) != patched:
            message = "an --after script changed a patched file, so the patch may be gone"
            raise ConflictError(Problem(message, "bundle that script with --before instead"))

    def _leave_receipt(self) -> None:
        if folder := self.choice("receipts"):
            from vllm_patchkit.runtime.receipts import leave_receipt

            if warning := leave_receipt(folder, self.report):
                print_lines([f"warning: {warning}"], err=True)

"""The course of a bundle's run: the scripts before, the patches, the scripts after, the receipt."""

from __future__ import annotations

import importlib
import json
import os
import sys

from vllm_patchkit.runtime.choices import Choices
from vllm_patchkit.runtime.console import drop_unwritten_output, log_failure, log_success
from vllm_patchkit.runtime.errors import (
    ConflictError,
    Problem,
    SystemFailureError,
    as_patchkit_error,
)
from vllm_patchkit.runtime.locate import locate, own_vllm
from vllm_patchkit.runtime.receipts import (
    blank_report,
    failure_report,
    leave_receipt,
    patched_digest,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tempfile import TemporaryDirectory
    from typing import Any

    from vllm_patchkit.runtime.loader import Payload
    from vllm_patchkit.runtime.text import Document

SETTINGS = "settings.json"


class Job:
    """One run of a bundle. Each form of bundle is a subclass that says how to patch."""

    def __init__(self, payload: Payload) -> None:
        self.payload = payload
        self.settings: dict[str, Any] = json.loads(payload.read(SETTINGS))
        self.choices = Choices(self.settings["options"])

    def check(self) -> None:
        """Raises if the bundle cannot run here. It is called before any script starts."""
        self.choices.check()

    def patch(self, root: str) -> Document:
        """Patches the site-packages at `root`, and returns the JSON report."""
        raise NotImplementedError

    def run(self) -> int:
        """Does the whole job, logs it and leaves its receipt. Returns the exit code."""
        report = blank_report()
        as_json = False
        exit_code = 0
        try:
            as_json = self.choices.flag("json")
            self.check()
            self._run_scripts("before")
            root = locate(self.choices.text("target") or own_vllm())
            report = blank_report(root)
            report = self.patch(root)
            self._run_later_scripts(report)
        except Exception as caught:  # noqa: BLE001 (every failure gets a message and a receipt)
            error = as_patchkit_error(caught)
            exit_code = error.exit_code
            report = failure_report(error, report)
            log_failure(report, as_json=as_json)
        else:
            log_success(report, as_json=as_json)
        leave_receipt(self.choices.text("receipts"), report)
        drop_unwritten_output()
        return exit_code

    def _run_scripts(self, when: str) -> None:
        """Runs the chained scripts. `when` is "before" or "after"."""
        for number, name in enumerate(self.settings[when]):
            _run_script(f"--{when}", name, self.payload.read(f"{when}/{number}"))

    def _run_later_scripts(self, report: Document) -> None:
        """Runs the --after scripts, and refuses if they changed a patched file."""
        if not self.settings["after"]:
            return
        patched = patched_digest(report)
        self._run_scripts("after")
        if patched_digest(report) != patched:
            message = "an --after script changed a patched file, so the patch may be gone"
            raise ConflictError(Problem(message, "bundle that script with --before instead"))


def is_python(name: str, text: bytes) -> bool:
    """Whether a script's name or first line says that it is Python. Any other runs with bash."""
    first_line = text.partition(b"\n")[0]
    return name.endswith(".py") or (first_line.startswith(b"#!") and b"python" in first_line)


def scratch_folder(*, for_a_library: bool = False) -> TemporaryDirectory[str]:
    """A temporary folder, in a container that may have no home and a read-only root.

    A library cannot be loaded from a noexec mount, which /tmp is on some clusters.
    """
    from tempfile import TemporaryDirectory

    for folder in (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"):
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            continue
        if for_a_library and os.statvfs(folder).f_flag & os.ST_NOEXEC:
            continue
        return TemporaryDirectory(prefix="vllm-patchkit-", dir=folder)
    message = "no temporary folder can be written"
    if for_a_library:
        message += " and allows programs"
    remedy = "make the root writable (--container-writable, ENROOT_ROOTFS_WRITABLE=y) or set TMPDIR"
    raise SystemFailureError(Problem(message, remedy))


def _run_script(flag: str, name: str, text: bytes) -> None:
    """Runs one chained script from a temporary copy, and raises if it fails."""
    import subprocess

    interpreter = os.environ.get("VLLM_PATCHKIT_BASH", "bash")  # the one that runs the bundle
    if is_python(name, text):
        interpreter = sys.executable
    with scratch_folder() as folder:
        script = os.path.join(folder, name)
        with open(script, "wb") as stream:
            stream.write(text)
        code = subprocess.run([interpreter, script]).returncode
    importlib.invalidate_caches()  # the script may have installed vLLM
    if code == 0:
        return
    ending = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
    remedy = "read its output above; mend it and bundle again"
    raise SystemFailureError(Problem(f"the {flag} script {name} {ending}", remedy))

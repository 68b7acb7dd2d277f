"""Runs the scripts that a bundle chains with --before and --after."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
from tempfile import TemporaryDirectory

from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import hash_file, version_file
from vllm_patchkit.runtime.receipts import patched_digest
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.runtime.variables import SKIP_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.runtime.hook.job import Job


def run_before(job: Job) -> None:
    """Runs the --before scripts, and raises if one fails."""
    _run_all(job, "before")


def run_after(job: Job, report: ReportJson) -> None:
    """Runs the --after scripts, and raises if one fails or changes a patched file."""
    patched = _fingerprint(report)
    _run_all(job, "after")
    if _fingerprint(report) != patched:
        message = "an --after script changed a patched file or vLLM itself, so a patch may be gone"
        raise ConflictError(Problem(message, "bundle that script with --before instead"))


def is_python(name: str, text: bytes) -> bool:
    """Whether a script's name or first line says that it is Python. Any other runs with bash."""
    first_line = text.partition(b"\n")[0]
    return name.endswith(".py") or (first_line.startswith(b"#!") and b"python" in first_line)


def scratch_folder(*, for_a_library: bool = False) -> TemporaryDirectory[str]:
    """A temporary folder, in a container that may have no home and a read-only root.

    A library cannot be loaded from a noexec mount, which /tmp is on some clusters.
    """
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


def _run_all(job: Job, when: str) -> None:
    """Runs the scripts in order. `when` is "before" or "after"."""
    for number, name in enumerate(job.settings[when]):
        text = job.payload.read(f"{when}/{number}")
        interpreter = sys.executable if is_python(name, text) else job.bash
        if original := _unchanged_original(job, text):
            _run(f"--{when}", interpreter, original)
            continue
        with scratch_folder() as folder:
            with open(os.path.join(folder, name), "wb") as stream:
                stream.write(text)
            _run(f"--{when}", interpreter, stream.name)


def _unchanged_original(job: Job, text: bytes) -> str | None:
    """The path of the recipe's own script, if that file still has this text.

    The original is run where possible, since only there can it find the files next to it.
    """
    path = job.settings.get("beside")
    if path is None:
        return None
    folder = os.path.dirname(os.path.abspath(job.importer.path))
    file = Directory(folder).read(path)
    if file is None or file.data != text:
        return None
    return os.path.join(folder, path)


def _run(flag: str, interpreter: str, script: str) -> None:
    """Runs one script, and raises if it fails."""
    # The script may replace a package that an earlier job's guard watches, and then import it.
    environment = {**os.environ, SKIP_VARIABLE: "1"}
    code = subprocess.run([interpreter, script], env=environment).returncode
    importlib.invalidate_caches()  # the script may have installed vLLM
    if code == 0:
        return
    ending = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
    remedy = "read its output above; fix it and bundle again"
    name = os.path.basename(script)
    raise SystemFailureError(Problem(f"the {flag} script {name} {ending}", remedy))


def _fingerprint(report: ReportJson) -> tuple[str, str | None] | None:
    """Hashes that change if a patched file does, or if another vLLM is installed."""
    if report.get("no_vllm"):
        return None
    target = report["target"]
    version = Directory(target["location"]).read(version_file(target.get("package", "vllm")))
    return patched_digest(report), hash_file(version)

"""Runs users' scripts, and has them measured: those that a bundle chains, and a patch's `setup`."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from vllm_patchkit.runtime.errors import ConflictError, PatchkitError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import hash_file, version_file
from vllm_patchkit.runtime.hook.measuring import Measurement
from vllm_patchkit.runtime.receipts import patched_digest
from vllm_patchkit.runtime.store.step_log import StepLog
from vllm_patchkit.runtime.trees import Directory
from vllm_patchkit.runtime.variables import SKIP_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.runtime.hook.deployment import Deployment
    from vllm_patchkit.runtime.hook.job import Job


_STDERR = 2


def run_before(job: Job, deployment: Deployment) -> None:
    """Runs the --before scripts, and raises if one fails."""
    with passing_on_cpus(deployment):
        _run_chained(job, deployment, "before")


def run_after(job: Job, deployment: Deployment, report: ReportJson) -> ReportJson:
    """Runs the --after scripts, and returns the report with what they did.

    Raises if one fails or changes a patched file.
    """
    patched = _fingerprint(report)
    with passing_on_cpus(deployment):
        measured = _run_chained(job, deployment, "after")
    if _fingerprint(report) != patched:
        message = "an --after script changed a patched file or vLLM itself, so a patch may be gone"
        raise ConflictError(Problem(message, "bundle that script with --before instead"))
    if report.get("no_vllm") or not (measured.edited or measured.projects):
        return report
    # The guard and the digest have to cover these changes too.
    again = job.patch(report["target"]["location"], deployment)
    if "steps" in report:
        again["steps"] = report["steps"]
    return {**again, "changed": report["changed"], "removed": report["removed"]}


def run_script(
    name: str,
    text: bytes,
    *,
    python: str,
    bash: str,
    original: str | None = None,
    variables: Mapping[str, str] | None = None,
    to_stderr: bool = False,
) -> str | None:
    """Runs a script from a temporary copy, or from its `original`. Returns as `run_program`."""
    interpreter = python if is_python(name, text) else bash
    environment = {**os.environ, **(variables or {})}
    if original:
        return run_program([interpreter, original], environment, to_stderr=to_stderr)
    with scratch_folder() as folder:
        with open(os.path.join(folder, os.path.basename(name)), "wb") as stream:
            stream.write(text)
        return run_program([interpreter, stream.name], environment, to_stderr=to_stderr)


def run_program(
    command: Sequence[str], environment: Mapping[str, str], *, to_stderr: bool
) -> str | None:
    """Runs a program with its output shown. Returns None, or in words how it has failed."""
    # It may replace a package that an earlier job's guard watches, and then import it.
    environment = {**environment, SKIP_VARIABLE: "1"}
    code = subprocess.run(
        command, env=environment, stdout=_STDERR if to_stderr else None
    ).returncode
    importlib.invalidate_caches()  # it may have installed vLLM
    if code == 0:
        return None
    return f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"


@contextmanager
def passing_on_cpus(deployment: Deployment) -> Iterator[None]:
    """Binds the parent process to the CPUs that a script in the block has bound this one to.

    A script's `taskset -pc CPUS $PPID` is meant for the shell that goes on to start the server.
    With a command, this process becomes the server itself.
    """
    cpus = _own_cpus()
    yield
    if _own_cpus() != cpus and not deployment.words:
        os.sched_setaffinity(os.getppid(), _own_cpus())


def _own_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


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


def _run_chained(job: Job, deployment: Deployment, when: str) -> Measurement:
    """Runs the scripts in order, and raises if one fails. `when` is "before" or "after"."""
    if deployment.step_log is None:
        deployment.step_log = StepLog(deployment.shadow, job.choices.lock_timeout())
    measurement = Measurement(deployment.step_log, _root_if_any(job, deployment))
    try:
        for number, name in enumerate(job.settings[when]):
            text = job.payload.read(f"{when}/{number}")
            original = _unchanged_original(job, text)
            failure = run_script(
                name, text, python=sys.executable, bash=job.bash, original=original
            )
            if failure:
                remedy = "read its output above; fix it and bundle again"
                raise SystemFailureError(Problem(f"the --{when} script {name} {failure}", remedy))
    finally:
        measurement.finish(_root_if_any(job, deployment))
    return measurement


def _root_if_any(job: Job, deployment: Deployment) -> str | None:
    """The site-packages to patch, if it can be found yet: a script may install vLLM or CMD."""
    command = deployment.command  # a search starts it afresh, without its shadow and guard
    try:
        return job.find_root(deployment)
    except PatchkitError:
        return None
    finally:
        deployment.command = command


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


def _fingerprint(report: ReportJson) -> tuple[str, str | None] | None:
    """Hashes that change if a patched file does, or if another vLLM is installed."""
    if report.get("no_vllm"):
        return None
    target = report["target"]
    version = Directory(target["location"]).read(version_file(target.get("package", "vllm")))
    patches_alone = report.copy()
    patches_alone.pop("script_changes", None)
    return patched_digest(patches_alone), hash_file(version)

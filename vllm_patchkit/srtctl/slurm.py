"""Asks Slurm about the jobs that srtctl has submitted, and cancels one."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Collection
from dataclasses import dataclass

from vllm_patchkit.runtime.errors import Problem, SystemFailureError

_TIMEOUT = 20  # seconds for one command
_JOB_ID = re.compile(r"[1-9][0-9]{0,9}")
_FIELDS = ("JobID", "State", "UserID", "SubmitTime", "StartTime", "RestartCnt", "Reason")
_ROW = re.compile(r"(\d+)\|(\w+)\|(\d+)\|(\d+)\|([^|]*)\|(\d+)\|(.*)\|")
_NO_SUCH_JOB = "Invalid job id specified"
# With these a user changes what a command shows, or which jobs it takes.
_PERSONAL_DEFAULTS = ("SQUEUE_", "SACCT_", "SCANCEL_")

_COMPLETING = "COMPLETING"
_STARTED = ("RUNNING", "RESIZING", "SIGNALING", "STAGE_OUT", "STOPPED", "SUSPENDED")
_ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


@dataclass(frozen=True)
class SlurmJob:
    """What `squeue` says of a job. The times are in seconds since 1970."""

    state: str
    user: int
    submitted: int
    started: int | None
    restarts: int
    reason: str | None

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def is_ending(self) -> bool:
        """Whether its nodes are being cleaned up for good. A requeue raises `restarts` first."""
        return self.state == _COMPLETING and not self.restarts

    @property
    def is_queued(self) -> bool:
        """Whether it has yet to start, or may start again."""
        return not (self.state in _STARTED or self.is_ending or self.has_ended)

    def is_same_job_as(self, earlier: SlurmJob) -> bool:
        """Whether this is that job, and not a new one that has got its id."""
        if self.user != earlier.user or self.restarts < earlier.restarts:
            return False
        # A requeue gives a job a new time of submission.
        return bool(self.restarts) or self.submitted == earlier.submitted


def is_job_id(text: str) -> bool:
    """Whether this is the number of one job, which Slurm's commands cannot read as more."""
    return bool(_JOB_ID.fullmatch(text))


def jobs_by_id(ids: Collection[str]) -> dict[str, SlurmJob]:
    """Those of these jobs that Slurm still knows. Raises SystemFailureError if it cannot say."""
    return _squeue(f"--jobs={','.join(ids)}")


def own_jobs() -> dict[str, SlurmJob]:
    """This user's jobs. Raises SystemFailureError if Slurm cannot say."""
    return _squeue(f"--user={os.getuid()}")


def accounted_state(job: str) -> str | None:
    """How a job ended that `squeue` has forgotten, if the cluster keeps accounts."""
    options = ["--noheader", "--allocations", "--parsable2", "--format=State", f"--jobs={job}"]
    try:
        words = _run("sacct", *options).split()
    except SystemFailureError:
        return None
    return words[0] if words and words[0] in _ENDED else None


def cancel(job: str) -> None:
    """Cancels one job. Raises SystemFailureError."""
    _run("scancel", job)


def _squeue(choice: str) -> dict[str, SlurmJob]:
    columns = ",".join(f"{field}:|" for field in _FIELDS)
    try:
        output = _run("squeue", "--noheader", "--all", "--states=all", choice, "--Format", columns)
    except SystemFailureError as error:
        if _NO_SUCH_JOB in error.problems[0].message:
            return {}
        raise
    rows = [row for line in output.splitlines() if (row := _ROW.fullmatch(line.strip()))]
    if output.strip() and not rows:
        raise _failure("squeue printed what is not a list of jobs")
    jobs = {}
    for row in rows:
        job, state, user, submitted, started, restarts, reason = row.groups()
        jobs[job] = SlurmJob(
            state=state,
            user=int(user),
            submitted=int(submitted),
            started=int(started) if started.isdecimal() else None,
            restarts=int(restarts),
            reason=None if reason in ("", "None") else reason,
        )
    return jobs


def _run(program: str, *arguments: str) -> str:
    """The output of one of Slurm's commands."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_PERSONAL_DEFAULTS)
    }
    try:
        process = subprocess.run(
            [program, *arguments],
            env=environment | {"SLURM_TIME_FORMAT": "%s"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise _failure(f"{program} did not answer within {_TIMEOUT} s") from None
    except OSError as error:
        raise _failure(f"{program} did not start: {error.strerror}") from None
    if process.returncode:
        last_line = process.stderr.strip().rpartition("\n")[2]
        raise _failure(f"{program} failed with exit code {process.returncode}: {last_line}")
    return process.stdout


def _failure(message: str) -> SystemFailureError:
    return SystemFailureError(Problem(message, "check that Slurm's commands work in this shell"))

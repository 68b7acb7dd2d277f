"""`submit --wait`: follows the submitted jobs to their audits, and cancels each that fails."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.operations.audit.folder import RunStart
from vllm_patchkit.operations.audit.results import Audit
from vllm_patchkit.operations.audit.snapshot import Criteria, Snapshot
from vllm_patchkit.operations.audit.waiting import ID_IS_TAKEN, JobWatch, wait_for
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.srtctl import slurm
from vllm_patchkit.srtctl.slurm import SlurmJob


@dataclass(frozen=True)
class AuditedJob:
    """A submitted job, its audit, and whether it was cancelled for that."""

    id: str
    audit: Audit
    cancelled: bool = False

    def to_json(self) -> dict[str, object]:
        return {"id": self.id, "cancelled": self.cancelled, "audit": self.audit.to_json()}


@dataclass(frozen=True)
class BeforeSubmitting:
    """The moment before srtctl ran, and the jobs and output folders that there were then."""

    time: float
    jobs: Collection[str]
    folders: Collection[str] | None  # named after their jobs; None if they could not be listed

    @classmethod
    def now(cls, outputs: str) -> BeforeSubmitting:
        try:
            jobs = set(slurm.own_jobs())
        except SystemFailureError:  # it may answer again later, and the wait says so if not
            jobs = set()
        try:
            folders = set(os.listdir(outputs))
        except FileNotFoundError:
            folders = set()
        except OSError:
            folders = None
        return cls(time.time(), jobs, folders)


class _SubmittedJobWatch(JobWatch):
    """The watch of a job that has just been submitted, and that a failed audit cancels."""

    def __init__(self, criteria: Criteria, limit: float, before: BeforeSubmitting) -> None:
        super().__init__(criteria, limit)
        self.start = RunStart(before.time)
        self._has_new_folder = before.folders is not None and self.id not in before.folders
        # The id was read from srtctl's output, and `srtctl apply --mock` makes one up.
        if self.id in before.jobs:
            self.ending = ID_IS_TAKEN

    def owns(self, job: SlurmJob) -> bool:
        return not self.ending and job.user == os.getuid() and super().owns(job)

    def may_find_earlier_run(self) -> bool:
        # Telling runs apart takes the nodes' clocks, and a wrong one must not cost a good job.
        return not self._has_new_folder or bool(self.job and self.job.restarts)

    def counts_time(self, snapshot: Snapshot) -> bool:
        # A queue, or the download of a model, may take hours, and is no reason to cancel a job.
        job = self.live_job
        return job is None or (snapshot.has_containers and job.state != "SUSPENDED")


def follow_jobs(
    audits: Sequence[Criteria], limit: float, before: BeforeSubmitting
) -> Iterator[AuditedJob]:
    """Yields each job as soon as its audit has passed, or has failed and the job is cancelled."""
    watches = [_SubmittedJobWatch(criteria, limit, before) for criteria in audits]
    for watch, audit in wait_for(watches):
        if audit.passed or watch.ending:
            yield AuditedJob(watch.id, audit)
        elif watch.slurm_error and not watch.has_containers:  # it may well be in the queue
            yield _not_cancelled(watch.id, audit, "it was not seen to start a container")
        else:
            yield _cancel(watch.id, audit)


def _cancel(job: str, audit: Audit) -> AuditedJob:
    try:
        slurm.cancel(job)
    except SystemFailureError as error:
        return _not_cancelled(job, audit, error.problems[0].message)
    return AuditedJob(job, audit, cancelled=True)


def _not_cancelled(job: str, audit: Audit, why: str) -> AuditedJob:
    message = f"job {job} was not cancelled, and may still run: {why}"
    problem = Problem(message, f"audit it again, or run `scancel {job}`")
    return AuditedJob(job, replace(audit, problems=(*audit.problems, problem)))

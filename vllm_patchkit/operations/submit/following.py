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
    """The moment before srtctl ran, and the jobs that the user had then."""

    time: float
    jobs: Collection[str]

    @classmethod
    def now(cls) -> BeforeSubmitting:
        try:
            jobs = set(slurm.own_jobs())
        except SystemFailureError:  # it may answer again later, and the wait says so if not
            jobs = set()
        return cls(time.time(), jobs)


class _SubmittedJobWatch(JobWatch):
    """The watch of a job that has just been submitted, and that a failed audit cancels."""

    def __init__(self, criteria: Criteria, limit: float, before: BeforeSubmitting) -> None:
        super().__init__(criteria, limit)
        self.start = RunStart(before.time)
        # The id was read from srtctl's output, and `srtctl apply --mock` makes one up.
        if self.id in before.jobs:
            self.ending = ID_IS_TAKEN

    def owns(self, job: SlurmJob) -> bool:
        return not self.ending and job.user == os.getuid() and super().owns(job)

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
        else:
            yield _cancel(watch.id, audit)


def _cancel(job: str, audit: Audit) -> AuditedJob:
    try:
        slurm.cancel(job)
    except SystemFailureError as error:
        message = f"job {job} was not cancelled, and may still run: {error.problems[0].message}"
        problem = Problem(message, f"run `scancel {job}`")
        return AuditedJob(job, replace(audit, problems=(*audit.problems, problem)))
    return AuditedJob(job, audit, cancelled=True)

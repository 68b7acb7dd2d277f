"""Repeats the audits of jobs until each has a result, and follows those jobs in Slurm meanwhile."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from vllm_patchkit.model.progress import progress_log
from vllm_patchkit.operations.audit.folder import RunStart
from vllm_patchkit.operations.audit.results import Audit
from vllm_patchkit.operations.audit.snapshot import Criteria, Snapshot, take_snapshot
from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.srtctl import slurm
from vllm_patchkit.srtctl.logs import has_sweep_log, job_of_folder
from vllm_patchkit.srtctl.slurm import SlurmJob

ID_IS_TAKEN = "is not in Slurm, where another job has that id"

_SHORTEST_PAUSE = 1.0
_LONGEST_IDLE_PAUSE = 10.0
_ROUNDS_FOR_A_FINAL_STATE = 5  # Slurm shows it only after the nodes' clean-up, which may hang


class JobWatch:
    """The audit of one job during a wait of `limit` seconds, and what Slurm has said of that job.

    Where Slurm cannot be asked, the job's folder alone decides.
    """

    def __init__(self, criteria: Criteria, limit: float) -> None:
        self.criteria = criteria
        self.limit = limit
        self.deadline = time.monotonic() + limit
        self.id = criteria.job or job_of_folder(criteria.folder) or ""
        self.job: SlurmJob | None = None  # Slurm's latest answer
        self.slurm_error: Problem | None = None  # why it gave none the last time
        self.start: RunStart | None = None
        self.state: str | None = None
        self.ending: str | None = None  # how the job has ended, in words
        self.has_containers = False  # as of the latest audit
        self._rounds_ending = 0

    def owns(self, job: SlurmJob) -> bool:
        """Whether the job that Slurm has under this id is the one to follow."""
        if self.job:
            return job.is_same_job_as(self.job)
        return self.criteria.job is not None or job.user == os.getuid()

    def may_find_earlier_run(self) -> bool:
        """Whether the folder may hold the files of a requeued run, or of an older job."""
        return True

    def counts_time(self, snapshot: Snapshot) -> bool:
        """Whether the time up to this snapshot counts towards the limit."""
        return True

    def hear(self, job: SlurmJob | None) -> None:
        """Takes in Slurm's answer, which is None if it has no job of this id."""
        self.slurm_error = None
        if job and self.owns(job):
            self._follow(job)
        elif not (self.job or self.criteria.job or has_sweep_log(self.criteria.folder, self.id)):
            self.id = ""  # the folder's name was no job's after all
        elif job:
            self.state = None
            self.ending = ID_IS_TAKEN
        elif state := slurm.accounted_state(self.id):
            self.state = state
            self.ending = f"has ended as {state}"
        else:
            self.state = None
            self.ending = "has ended, or is on another cluster: Slurm does not know it"

    def _follow(self, job: SlurmJob) -> None:
        self.job, self.state = job, job.state
        if job.is_queued:
            self.start = RunStart(time.time(), bool(job.restarts))
        elif job.started:
            self.start = RunStart(job.started, bool(job.restarts))
        self._rounds_ending = self._rounds_ending + 1 if job.is_ending else 0
        if job.has_ended:
            self.ending = f"has ended as {_describe(job)}"
        elif self._rounds_ending >= _ROUNDS_FOR_A_FINAL_STATE:
            self.ending = f"has ended, and is {_describe(job)}"

    @property
    def live_job(self) -> SlurmJob | None:
        """The job, if Slurm has just said that it has not ended."""
        return None if self.slurm_error or self.ending else self.job

    def result(self) -> Audit | None:
        """Audits the job once more. Returns the result if the wait is over."""
        job = self.live_job
        snapshot = self._snapshot()
        self.has_containers = snapshot.has_containers
        audit = replace(snapshot.audit, job_state=None if self.slurm_error else self.state)
        if audit.passed:
            return audit
        if self.ending:
            remedy = f"look for the cause in {self.criteria.folder}, or with `scontrol show job`"
            problem = Problem(f"job {self.id} {self.ending}", remedy)
            if snapshot.is_empty:  # its other problems only say that it has yet to start
                return replace(audit, problems=(problem,))
            return _with_problem(audit, problem)
        # Slurm knows better than a log whether the job is over, and will soon say how it ended.
        if job and job.is_ending:
            return None
        if snapshot.is_final or (snapshot.log_has_ended and job is None):
            return audit
        if not self.counts_time(snapshot):
            self.deadline = time.monotonic() + self.limit
        elif time.monotonic() >= self.deadline:
            if self.slurm_error:
                audit = _with_problem(audit, self.slurm_error)
            message = f"the audit still fails after a wait of {self.limit:g} s"
            remedy = "give --wait more seconds if the job is still queued or starting"
            return _with_problem(audit, Problem(message, remedy))
        unasked = (
            f" (Slurm cannot be asked: {self.slurm_error.message})" if self.slurm_error else ""
        )
        progress_log.info("waiting: %s%s", audit.problems[0].message, unasked)
        return None

    def _snapshot(self) -> Snapshot:
        job = self.live_job
        if job is None or not job.is_queued:
            return take_snapshot(self.criteria, self.start if self.may_find_earlier_run() else None)
        # Whatever its folder holds is of an earlier run.
        problem = Problem(f"job {self.id} is {_describe(job)}", "wait until it runs")
        return Snapshot(Audit((), (problem,), self.criteria.required, self.criteria.expect or None))


def wait_for(watches: Sequence[JobWatch]) -> Iterator[tuple[JobWatch, Audit]]:
    """Yields each watch with its result, as soon as it has one."""
    waiting = list(watches)
    began = time.monotonic()
    while True:
        round_began = time.monotonic()
        _ask_slurm(waiting)
        for watch in list(waiting):
            result = watch.result()
            if result and not result.passed and _has_just_changed(watch):
                continue
            if result:
                waiting.remove(watch)
                yield watch, result
        if not waiting:
            return
        # Slurm and the file system are shared, so a long or slow wait asks them less often.
        now = time.monotonic()
        idle = min((now - began) / 30, _LONGEST_IDLE_PAUSE)
        pause = max(_SHORTEST_PAUSE, idle, min(4 * (now - round_began), 60))
        time.sleep(max(0, min(pause, *(watch.deadline - now for watch in waiting))))


def _ask_slurm(watches: Sequence[JobWatch]) -> None:
    """Tells each watch about its job, with one query for all."""
    watches = [watch for watch in watches if slurm.is_job_id(watch.id)]
    if not watches:
        return
    try:
        jobs = slurm.jobs_by_id([watch.id for watch in watches])
    except SystemFailureError as error:
        for watch in watches:
            watch.slurm_error = error.problems[0]
        return
    for watch in watches:
        watch.hear(jobs.get(watch.id))


def _has_just_changed(watch: JobWatch) -> bool:
    """Whether the job has ended or been requeued since Slurm was asked. Both kill its tasks."""
    before = watch.live_job
    if before is None:
        return False
    _ask_slurm([watch])
    after = watch.job or before
    return bool(watch.ending) or after.is_ending or after.restarts > before.restarts


def _describe(job: SlurmJob) -> str:
    return f"{job.state} ({job.reason})" if job.reason else job.state


def _with_problem(audit: Audit, problem: Problem) -> Audit:
    return replace(audit, problems=(*audit.problems, problem))

"""Sorts receipts into jobs and tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from vllm_patchkit.operations.audit.records import LOAD, PATCH, Record


@dataclass(frozen=True)
class Task:
    """The receipts of one task, oldest first. `role` and `log` come from srtctl's logs."""

    records: tuple[Record, ...]
    role: str | None = None
    log: str | None = None

    @property
    def latest(self) -> Record:
        """The latest receipt of patching, or the latest load if the task has not patched."""
        patchings = [record for record in self.records if record.stage == PATCH]
        return (patchings or self.records)[-1]

    @property
    def has_patched(self) -> bool:
        """Whether `apply` or a bundle ran in this task."""
        return self.latest.stage == PATCH

    @property
    def loads(self) -> tuple[Record, ...]:
        """The receipts of the guard since the latest patching."""
        if not self.has_patched:
            return self.records
        return self.records[self.records.index(self.latest) + 1 :]

    @property
    def good_loads(self) -> list[Record]:
        """Those of `loads` in which a process has loaded this task's code."""
        digest = self.latest.digest
        return [load for load in self.loads if not load.failure and load.digest == digest]

    @property
    def name(self) -> str | None:
        """Slurm's ids as `job.step.process`, without those that are not set."""
        ids = (self.latest.job, self.latest.step, self.latest.process)
        return ".".join(each for each in ids if each) or None


def group_into_tasks(records: Iterable[Record]) -> list[Task]:
    """The tasks that left these receipts, sorted by host and name."""
    groups = defaultdict(list)
    for record in sorted(records, key=_by_time):
        groups[_task_key(record)].append(record)
    return sorted((Task(tuple(group)) for group in groups.values()), key=_by_host_and_name)


def _task_key(record: Record) -> tuple[str | None, ...]:
    """A value that is equal for the receipts of one task."""
    if record.job and record.step and record.process:
        return record.job, record.step, record.process
    # Outside a step, as in a batch script or under ssh, Slurm's ids may be the same on many hosts.
    if record.job or record.root:
        return record.job, record.step, record.process, record.host, record.root
    return (record.file,)


def _by_time(record: Record) -> tuple[int, bool, str]:
    """The sort key of a receipt. In a tie, a failure comes last, so that nothing hides it."""
    return record.time_ns, record.failure is not None, record.file


def _by_host_and_name(task: Task) -> tuple[str, int, str, int]:
    """The sort key of a task. The name's length comes first, so that task 9 precedes task 10."""
    name = task.name or ""
    return task.latest.host, len(name), name, task.records[0].time_ns


def jobs_of(records: Iterable[Record]) -> set[str | None]:
    """The jobs that left these receipts. None stands for patching outside Slurm."""
    # A server may have been started without Slurm's variables, so such a load is no other job.
    return {record.job for record in records if record.job or record.stage == PATCH}


def records_of_job(records: Sequence[Record], ids: Collection[str]) -> list[Record]:
    """The receipts of the job with these ids, and the loads from its roots that name no job."""
    chosen = [record for record in records if record.job in ids]
    places = {(record.host, record.root) for record in chosen}
    for record in records:
        if record.stage == LOAD and not record.job and (record.host, record.root) in places:
            chosen.append(record)
    return chosen

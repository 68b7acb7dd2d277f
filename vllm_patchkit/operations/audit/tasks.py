"""Sorts receipts into jobs and tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.operations.audit.records import LOAD, PATCH, Record
from vllm_patchkit.runtime.tasks import FIRST_SPECIAL_STEP
from vllm_patchkit.srtctl.logs import WORKER


@dataclass(frozen=True)
class Task:
    """The receipts of one task, oldest first. `role` and `log` come from srtctl's logs.

    `later_loads` are those of other steps from the root that this task has patched.
    """

    records: tuple[Record, ...]
    role: str | None = None
    log: str | None = None
    later_loads: tuple[Record, ...] = ()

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
        """The loads of this task's code by a process that may be the server."""
        loads = self.loads
        if self.role != WORKER:  # each of srtctl's workers is a server itself
            loads += self.later_loads
        same_code = [load for load in loads if load.digest == self.latest.digest]
        return [load for load in same_code if not load.failure and not load.is_probe]

    @property
    def has_only_probed(self) -> bool:
        """Whether it has neither patched nor served, and the guard has let its probes pass."""
        return all(record.is_probe and not record.failure for record in self.records)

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
    tasks = [Task(tuple(group)) for group in groups.values()]
    # A step that only checks an import is not one of the job's tasks.
    tasks = [task for task in tasks if not task.has_only_probed] or tasks
    return sorted(_with_later_loads(tasks), key=_by_host_and_name)


def _with_later_loads(tasks: Sequence[Task]) -> Iterator[Task]:
    by_root = defaultdict(list)
    for record in sorted((record for task in tasks for record in task.records), key=_by_time):
        by_root[record.host, record.root].append(record)
    for task in tasks:
        if task.has_patched:
            of_root = by_root[task.latest.host, task.latest.root]
            task = replace(task, later_loads=tuple(_later_loads(task, of_root)))
        yield task


def _later_loads(task: Task, of_root: Sequence[Record]) -> Iterator[Record]:
    for record in of_root:
        if not _is_in_a_later_step(record, task.latest) or record in task.records:
            continue
        if record.found_root_unpatched:
            return  # a fresh container may get the device and inode of one that has gone
        if record.stage == LOAD:
            yield record


def _is_in_a_later_step(record: Record, patching: Record) -> bool:
    if record.time_ns < patching.time_ns:
        return False
    if record.step is None or patching.step is None:  # a batch script, or a shell in the container
        return True
    return _step_order(record.step) > _step_order(patching.step)


def _step_order(step: str) -> int:
    """A step's number. salloc's shell has a huge id, but comes before the steps that it starts."""
    if step.isdecimal() and int(step) < FIRST_SPECIAL_STEP:
        return int(step)
    return -1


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

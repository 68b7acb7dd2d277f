"""Sorts receipts into jobs and tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.operations.audit.receipt_files import LOAD, PATCH, ReceiptFile
from vllm_patchkit.runtime.receipts import FIRST_SPECIAL_STEP
from vllm_patchkit.srtctl.logs import WORKER


@dataclass(frozen=True)
class Task:
    """The receipts of one task, oldest first. `role` and `log` come from srtctl's logs.

    `later_loads` are those of other steps from the root that this task has patched.
    `other_engine` names the engine of a worker that does not serve with the patched package.
    """

    receipts: tuple[ReceiptFile, ...]
    role: str | None = None
    log: str | None = None
    later_loads: tuple[ReceiptFile, ...] = ()
    other_engine: str | None = None

    @property
    def latest(self) -> ReceiptFile:
        """The latest receipt of patching, or the latest load if the task has not patched."""
        patchings = [receipt for receipt in self.receipts if receipt.stage == PATCH]
        return (patchings or self.receipts)[-1]

    @property
    def has_patched(self) -> bool:
        """Whether `apply` or a bundle ran in this task."""
        return self.latest.stage == PATCH

    @property
    def loads(self) -> tuple[ReceiptFile, ...]:
        """The receipts of the guard since the latest patching."""
        if not self.has_patched:
            return self.receipts
        return self.receipts[self.receipts.index(self.latest) + 1 :]

    @property
    def good_loads(self) -> list[ReceiptFile]:
        """The loads of this task's code by a process that may be the server."""
        loads = self.loads
        if self.role != WORKER:  # each of srtctl's workers is a server itself
            loads += self.later_loads
        same_code = [load for load in loads if load.digest == self.latest.digest]
        return [load for load in same_code if not load.failure and not load.is_query]

    @property
    def has_only_queried(self) -> bool:
        """Whether it has neither patched nor served, and the guard has let its queries pass."""
        return all(receipt.is_query and not receipt.failure for receipt in self.receipts)

    @property
    def name(self) -> str | None:
        """Slurm's ids as `job.step.process`, without those that are not set."""
        ids = (self.latest.job, self.latest.step, self.latest.process)
        return ".".join(each for each in ids if each) or None


def group_into_tasks(receipts: Iterable[ReceiptFile]) -> list[Task]:
    """The tasks that left these receipts, sorted by host and name."""
    groups = defaultdict(list)
    for receipt in sorted(receipts, key=_by_time):
        groups[_task_key(receipt)].append(receipt)
    tasks = [Task(tuple(group)) for group in groups.values()]
    # A step that only checks an import is not one of the job's tasks.
    tasks = [task for task in tasks if not task.has_only_queried] or tasks
    return sorted(_with_later_loads(tasks), key=_by_host_and_name)


def _with_later_loads(tasks: Sequence[Task]) -> Iterator[Task]:
    by_root = defaultdict(list)
    for receipt in sorted((receipt for task in tasks for receipt in task.receipts), key=_by_time):
        by_root[receipt.host, receipt.root].append(receipt)
    for task in tasks:
        if task.has_patched:
            of_root = by_root[task.latest.host, task.latest.root]
            task = replace(task, later_loads=tuple(_later_loads(task, of_root)))
        yield task


def _later_loads(task: Task, of_root: Sequence[ReceiptFile]) -> Iterator[ReceiptFile]:
    for receipt in of_root:
        if not _is_in_a_later_step(receipt, task.latest) or receipt in task.receipts:
            continue
        if receipt.found_root_unpatched:
            return  # a fresh container may get the device and inode of one that has gone
        if receipt.stage == LOAD:
            yield receipt


def _is_in_a_later_step(receipt: ReceiptFile, patching: ReceiptFile) -> bool:
    if receipt.time_ns < patching.time_ns:
        return False
    if receipt.step is None or patching.step is None:  # a batch script, or a shell in the container
        return True
    return _step_order(receipt.step) > _step_order(patching.step)


def _step_order(step: str) -> int:
    """A step's number. salloc's shell has a huge id, but comes before the steps that it starts."""
    if step.isdecimal() and int(step) < FIRST_SPECIAL_STEP:
        return int(step)
    return -1


def _task_key(receipt: ReceiptFile) -> tuple[str | None, ...]:
    """A value that is equal for the receipts of one task."""
    if receipt.job and receipt.step and receipt.process:
        return receipt.job, receipt.step, receipt.process
    # Outside a step, as in a batch script or under ssh, Slurm's ids may be the same on many hosts.
    if receipt.job or receipt.root:
        return receipt.job, receipt.step, receipt.process, receipt.host, receipt.root
    return (receipt.file,)


def _by_time(receipt: ReceiptFile) -> tuple[int, bool, str]:
    """The sort key of a receipt. In a tie, a failure comes last, so that nothing hides it."""
    return receipt.time_ns, receipt.failure is not None, receipt.file


def _by_host_and_name(task: Task) -> tuple[str, int, str, int]:
    """The sort key of a task. The name's length comes first, so that task 9 precedes task 10."""
    name = task.name or ""
    return task.latest.host, len(name), name, task.receipts[0].time_ns


def jobs_of(receipts: Iterable[ReceiptFile]) -> set[str | None]:
    """The jobs that left these receipts. None stands for patching outside Slurm."""
    # A server may have been started without Slurm's variables, so such a load is no other job.
    return {receipt.job for receipt in receipts if receipt.job or receipt.stage == PATCH}


def receipts_of_job(receipts: Sequence[ReceiptFile], ids: Collection[str]) -> list[ReceiptFile]:
    """The receipts of the job with these ids, and the loads from its roots that name no job."""
    chosen = [receipt for receipt in receipts if receipt.job in ids]
    places = {(receipt.host, receipt.root) for receipt in chosen}
    for receipt in receipts:
        if receipt.stage == LOAD and not receipt.job and (receipt.host, receipt.root) in places:
            chosen.append(receipt)
    return chosen

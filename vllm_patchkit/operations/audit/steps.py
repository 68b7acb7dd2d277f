"""Compares the tasks that left receipts with Slurm's own counts, which the receipts hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from vllm_patchkit.operations.audit.results import AuditFinding
from vllm_patchkit.operations.audit.tasks import Task
from vllm_patchkit.runtime.errors import Problem


def counted_steps(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """The tasks of each step whose size is known, by `job.step`."""
    steps = defaultdict(list)
    for task in tasks:
        if task.latest.step:
            steps[f"{task.latest.job}.{task.latest.step}"].append(task)
    return {name: found for name, found in steps.items() if _size(found)}


def _size(step: Sequence[Task]) -> int:
    return max(task.latest.step_tasks or 0 for task in step)


def step_findings(tasks: Sequence[Task]) -> Iterator[AuditFinding]:
    """A finding for each step that has a task without a receipt."""
    for name, step in counted_steps(tasks).items():
        found = len({task.latest.process for task in step})
        if found < _size(step):
            message = f"step {name} has the receipts of {found} of {_size(step)} tasks"
            remedy = (
                "give a step that is still starting more time with --wait. Otherwise read the "
                "other tasks' logs: they may run unpatched"
            )
            yield AuditFinding(Problem(message, remedy))


def are_all_counted(tasks: Sequence[Task]) -> bool:
    """Whether the job has steps, and the size of each is known."""
    in_steps = [task for task in tasks if task.latest.step]
    counted = [task for step in counted_steps(tasks).values() for task in step]
    return bool(counted) and len(counted) == len(in_steps)


def silent_nodes(tasks: Sequence[Task]) -> int:
    """How many of the job's nodes have left no receipt. A step may yet start on them."""
    nodes = max((task.latest.job_nodes or 0 for task in tasks), default=0)
    return max(nodes - len({task.latest.host for task in tasks}), 0)

"""Matches srtctl's logs with tasks, and finds the containers that have no task."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.operations.audit.records import PATCH
from vllm_patchkit.operations.audit.results import Finding
from vllm_patchkit.operations.audit.tasks import Task
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.text import counted
from vllm_patchkit.srtctl.logs import WORKER, Log, Sweep


@dataclass(frozen=True)
class _Complaint:
    """One reason why a container has no receipt. The list of logs follows `message`."""

    message: str
    remedy: str
    is_final: bool = False


_MISSING_SCRIPT = _Complaint(
    "the setup script was not found, so nothing was patched, in",
    "stop the job, put the script directly into srtctl's configs/, and submit it again",
    is_final=True,
)
_UNREADABLE = _Complaint("cannot read the log", "make it readable, and audit again")
_NOT_STARTED = _Complaint(
    "a container has not started: there is no output in",
    "give it more time with --wait, or look for srun's error in the sweep log",
)
_NO_SCRIPT = _Complaint(
    "no setup script has run in",
    "read that log: the container is still starting, could not start, or has no setup script",
)
_RECEIPT_ELSEWHERE = _Complaint(
    "this job has no receipt here of the run in",
    "check that --receipts is /logs/patchkit, and that --job names the job of these logs",
)
_NO_RECEIPT = _Complaint(
    "not every container has left a receipt of its own in",
    "read that log: the setup script is still running, was stopped, or is not a bundle with "
    "--receipts",
)


def match_with_logs(tasks: Sequence[Task], logs: Sequence[Log]) -> list[Task]:
    """The tasks, each with the log that it wrote to and its role, where those are known."""
    log_of_receipt = {}
    # A task has one log. If several name it, a worker's wins, since workers are checked hardest.
    for log in sorted(logs, key=lambda log: log.role == WORKER):
        log_of_receipt.update(dict.fromkeys(log.receipts, log))
    unclaimed = _logs_without_receipts(logs)
    matched = []
    for task in tasks:
        files = [record.file for record in task.records if record.stage == PATCH]
        named_in = [log_of_receipt[file] for file in files if file in log_of_receipt]
        unclaimed_here = unclaimed[_short_name(task.latest.host)]
        if named_in:
            workers_logs = [log for log in named_in if log.role == WORKER]
            log = (workers_logs or named_in)[-1]
            task = replace(task, role=log.role, log=log.name)
        elif task.latest.is_old and unclaimed_here:
            # A host may have several containers, so the role stays unknown.
            task = replace(task, log=unclaimed_here.pop().name)
        matched.append(task)
    return matched


def _logs_without_receipts(logs: Sequence[Log]) -> defaultdict[str, list[Log]]:
    """The logs that name no receipt, as an older bundle's do, by node and once for each script."""
    by_node: defaultdict[str, list[Log]] = defaultdict(list)
    for log in logs:
        if log.node and not log.receipts and not log.script_is_missing:
            by_node[_short_name(log.node)] += [log] * log.scripts_started
    return by_node


def _short_name(host: str) -> str:
    return host.partition(".")[0]


def container_findings(tasks: Sequence[Task], logs: Sequence[Log]) -> list[Finding]:
    """One finding for each reason why some containers have no task. It names their logs."""
    known_files = {record.file for task in tasks for record in task.records}
    task_counts = Counter(task.log for task in tasks)
    labels_by_complaint = defaultdict(list)
    for log in logs:
        task_count = task_counts[log.name]
        if complaint := _complaint(log, task_count, known_files):
            labels_by_complaint[complaint].append(_label(log, task_count))
    findings = []
    for complaint, labels in labels_by_complaint.items():
        problem = Problem(f"{complaint.message} {', '.join(labels)}", complaint.remedy)
        findings.append(Finding(problem, complaint.is_final))
    return findings


def _complaint(log: Log, task_count: int, known_files: set[str]) -> _Complaint | None:
    """Why a container of this log has no task, or None if each has one."""
    if log.script_is_missing:
        return _MISSING_SCRIPT
    if log.error:
        return _UNREADABLE
    if not known_files.issuperset(log.receipts):
        return _RECEIPT_ELSEWHERE
    if task_count >= log.containers:
        return None
    if log.is_empty or not log.exists:
        return _NOT_STARTED
    if not log.scripts_started and not log.receipts:
        return _NO_SCRIPT
    return _NO_RECEIPT


def _label(log: Log, task_count: int) -> str:
    if log.error:
        return f"{log.name} ({log.error})"
    if log.containers > 1 and task_count:
        return f"{log.name} ({task_count} of {log.containers})"
    return log.name


def count_workers(logs: Sequence[Log]) -> int:
    """The number of workers that these logs are for."""
    return sum(log.containers for log in logs if log.role == WORKER)


def worker_findings(logs: Sequence[Log], sweep: Sweep | None) -> list[Finding]:
    """A finding if the workers' logs are not all there."""
    found = count_workers(logs)
    remedy = "give the job more time with --wait, or read its sweep log"
    if sweep and sweep.workers is None:
        return [Finding(Problem("srtctl has not started all workers", remedy))]
    if sweep and sweep.workers and found < sweep.workers:
        message = f"srtctl started {counted(sweep.workers, 'worker')}, but the logs show {found}"
        return [Finding(Problem(message, remedy))]
    if not found:
        return [Finding(Problem("no worker has a log", remedy))]
    return []

"""Ties srtctl's logs to tasks, and finds the containers that have no task."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vllm_patchkit.operations.audit.logs import Log, Sweep
from vllm_patchkit.operations.audit.records import PATCH
from vllm_patchkit.operations.audit.results import WORKER, Finding
from vllm_patchkit.operations.audit.tasks import Task
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.text import counted


@dataclass(frozen=True)
class _Complaint:
    """One reason why a container has no receipt. The list of logs follows `message`."""

    message: str
    remedy: str
    final: bool = False


_MISSING_SCRIPT = _Complaint(
    "the setup script was not found, so nothing was patched, in",
    "stop the job, put the script directly into srtctl's configs/, and submit it again",
    final=True,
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


def tie(tasks: Sequence[Task], logs: Sequence[Log]) -> list[Task]:
    """The tasks, each with the log that it wrote to and its role, where that can be told."""
    log_of_receipt = {}
    # A task has one log. If several name it, a worker's wins, since most is asked of a worker.
    for log in sorted(logs, key=lambda log: log.role == WORKER):
        log_of_receipt.update(dict.fromkeys(log.receipts, log))
    vacancies = _vacancies_by_node(logs)
    tied = []
    for task in tasks:
        files = [record.file for record in task.records if record.stage == PATCH]
        named_in = [log_of_receipt[file] for file in files if file in log_of_receipt]
        on_this_node = vacancies[_short_name(task.latest.host)]
        if named_in:
            log = max(reversed(named_in), key=lambda log: log.role == WORKER)
            task = replace(task, role=log.role, log=log.name)
        elif task.latest.is_old and on_this_node:
            # The host does not tell which of its containers this was, so the role stays unknown.
            task = replace(task, log=on_this_node.pop().name)
        tied.append(task)
    return tied


def _vacancies_by_node(logs: Sequence[Log]) -> defaultdict[str, list[Log]]:
    """A log for each script that ran and named no receipt, as an older bundle does."""
    vacancies: defaultdict[str, list[Log]] = defaultdict(list)
    for log in logs:
        if log.node and not log.receipts and not log.script_is_missing:
            vacancies[_short_name(log.node)] += [log] * log.scripts_started
    return vacancies


def _short_name(host: str) -> str:
    return host.partition(".")[0]


def container_findings(tasks: Sequence[Task], logs: Sequence[Log]) -> list[Finding]:
    """One finding for each reason why some containers have no task. It names their logs."""
    known_files = {record.file for task in tasks for record in task.records}
    names = defaultdict(list)
    for log in logs:
        found = sum(task.log == log.name for task in tasks)
        if complaint := _complaint(log, found, known_files):
            names[complaint].append(_label(log, found))
    return [
        Finding(Problem(f"{each.message} {', '.join(listed)}", each.remedy), each.final)
        for each, listed in names.items()
    ]


def _complaint(log: Log, tasks: int, known_files: set[str]) -> _Complaint | None:
    if log.script_is_missing:
        return _MISSING_SCRIPT
    if log.error:
        return _UNREADABLE
    if not known_files.issuperset(log.receipts):
        return _RECEIPT_ELSEWHERE
    if tasks >= log.containers:
        return None
    if log.is_empty or not log.exists:
        return _NOT_STARTED
    if not log.scripts_started and not log.receipts:
        return _NO_SCRIPT
    return _NO_RECEIPT


def _label(log: Log, tasks: int) -> str:
    if log.error:
        return f"{log.name} ({log.error})"
    if log.containers > 1 and tasks:
        return f"{log.name} ({tasks} of {log.containers})"
    return log.name


def count_workers(logs: Sequence[Log]) -> int:
    """The number of workers that these logs are for."""
    return sum(log.containers for log in logs if log.role == WORKER)


def worker_findings(logs: Sequence[Log], sweep: Sweep | None) -> list[Finding]:
    """What shows that the workers' logs are not all there."""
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

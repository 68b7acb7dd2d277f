"""Matches srtctl's logs with tasks, and finds the containers that have no task."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from vllm_patchkit.operations.audit.receipt_files import PATCH
from vllm_patchkit.operations.audit.results import AuditFinding
from vllm_patchkit.operations.audit.tasks import Task
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.srtctl.diagnosis import missing_workers, why_no_receipt
from vllm_patchkit.srtctl.logs import WORKER, Log, Sweep


def match_with_logs(tasks: Sequence[Task], logs: Sequence[Log]) -> list[Task]:
    """The tasks, each with the log that it wrote to and its role, where those are known."""
    log_of_receipt = {}
    # A task has one log. If several name it, a worker's wins, since workers are checked hardest.
    for log in sorted(logs, key=lambda log: log.role == WORKER):
        log_of_receipt.update(dict.fromkeys(log.receipts, log))
    unclaimed = _logs_without_receipts(logs)
    matched = []
    for task in tasks:
        files = [receipt.file for receipt in task.receipts if receipt.stage == PATCH]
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


def with_other_engines(tasks: Sequence[Task], sweep: Sweep | None) -> list[Task]:
    """The tasks, with those workers marked that run another engine than the patched one."""
    engines = sweep.engines if sweep else {}
    patched = {"vllm", *(task.latest.package for task in tasks)}
    if sweep and sweep.workers is not None and patched.isdisjoint(engines.values()):
        return list(tasks)  # some worker must serve with the patched code
    others = {log: engine for log, engine in engines.items() if engine not in patched}
    return [replace(task, other_engine=others.get(task.log or "")) for task in tasks]


def _logs_without_receipts(logs: Sequence[Log]) -> defaultdict[str, list[Log]]:
    """The logs that name no receipt, as an older bundle's do, by node and once for each script."""
    by_node: defaultdict[str, list[Log]] = defaultdict(list)
    for log in logs:
        if log.node and not log.receipts and not log.script_is_missing:
            by_node[_short_name(log.node)] += [log] * log.scripts_started
    return by_node


def _short_name(host: str) -> str:
    return host.partition(".")[0]


def log_findings(
    tasks: Sequence[Task], logs: Sequence[Log], sweep: Sweep | None
) -> list[AuditFinding]:
    """A finding for missing workers, and one for each reason why containers have no task."""
    findings = []
    if problem := missing_workers(logs, sweep):
        findings.append(AuditFinding(problem))
    known_files = {receipt.file for task in tasks for receipt in task.receipts}
    task_counts = Counter(task.log for task in tasks)
    labels_by_reason = defaultdict(list)
    for log in logs:
        task_count = task_counts[log.name]
        if reason := why_no_receipt(log, task_count, known_files):
            labels_by_reason[reason].append(_label(log, task_count))
    for reason, labels in labels_by_reason.items():
        problem = Problem(f"{reason.message} {', '.join(labels)}", reason.remedy)
        findings.append(AuditFinding(problem, reason.is_final))
    return findings


def _label(log: Log, task_count: int) -> str:
    if log.error:
        return f"{log.name} ({log.error})"
    if log.containers > 1 and task_count:
        return f"{log.name} ({task_count} of {log.containers})"
    return log.name

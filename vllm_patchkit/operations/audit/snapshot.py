"""One audit of a folder, as it stands at one moment."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.operations.audit import steps
from vllm_patchkit.operations.audit.containers import (
    log_findings,
    match_with_logs,
    with_other_engines,
)
from vllm_patchkit.operations.audit.faults import judge
from vllm_patchkit.operations.audit.folder import FolderContents, RunStart, read_folder
from vllm_patchkit.operations.audit.receipt_files import ReceiptFile
from vllm_patchkit.operations.audit.results import Audit, AuditFinding
from vllm_patchkit.operations.audit.tasks import Task, group_into_tasks, jobs_of, receipts_of_job
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.text import counted
from vllm_patchkit.srtctl.diagnosis import count_workers


@dataclass(frozen=True)
class Criteria:
    """The folder to audit, and what its tasks must fulfil."""

    folder: str
    expect: int | None
    required: tuple[str, ...]
    loaded: bool
    job: str | None
    job_is_own: bool  # the job was not named, but is the one that this process runs in
    waits: bool


@dataclass(frozen=True)
class Snapshot:
    """An audit as it stands now. It is final if more receipts would leave its result as it is."""

    audit: Audit
    is_final: bool = False
    has_containers: bool = False  # whether the job has begun to start any
    is_empty: bool = False  # whether there is nothing to report on, of an earlier run either
    log_has_ended: bool = False


def take_snapshot(criteria: Criteria, start: RunStart | None = None) -> Snapshot:
    """Audits the folder once. With `start`, what an earlier run has left there does not count."""
    contents = read_folder(Path(criteria.folder), criteria.job, start)
    receipts, findings = _receipts_to_judge(contents, criteria)
    tasks = match_with_logs(group_into_tasks(receipts), contents.logs)
    tasks = with_other_engines(tasks, contents.sweep)
    results, task_findings = judge(
        tasks, criteria.required, loaded=criteria.loaded, has_logs=contents.has_logs
    )
    findings += task_findings
    findings += [AuditFinding(problem) for problem in contents.problems]
    if contents.unreadable:
        names = ", ".join(receipt.file for receipt in contents.unreadable)
        remedy = "keep only one job's receipts in this folder"
        findings.append(AuditFinding(Problem(f"cannot read the receipt {names}", remedy)))
    if contents.has_logs:
        findings += log_findings(tasks, contents.logs, contents.sweep)
    if problem := _too_few_tasks(tasks, criteria):
        findings.append(AuditFinding(problem))
    findings += steps.step_findings(tasks)
    if findings and contents.earlier_receipts:
        findings.append(AuditFinding(_earlier_run(contents.earlier_receipts)))

    result = Audit(
        receipts=(*contents.unreadable, *results),
        problems=tuple(finding.problem for finding in findings),
        required=criteria.required,
        expected=criteria.expect or None,
        workers=_workers_started(contents),
        steps=_steps_that_count(tasks, contents),
    )
    if criteria.waits and result.passed and not result.is_counted:
        findings = [_unknown_count(tasks, contents)]
        result = replace(result, problems=(findings[0].problem,))
    has_containers = bool(contents.logs or receipts or contents.unreadable)
    return Snapshot(
        result,
        is_final=result.passed or any(finding.is_final for finding in findings),
        has_containers=has_containers,
        is_empty=not (has_containers or contents.earlier_receipts or contents.problems),
        log_has_ended=contents.sweep is not None and contents.sweep.has_ended,
    )


def _earlier_run(receipts: int) -> Problem:
    message = f"left out {counted(receipts, 'receipt')} from before Slurm started this job"
    remedy = (
        "to audit an earlier job with this id, give no --wait. If there was none and the job was "
        "not requeued, check the nodes' clocks"
    )
    return Problem(message, remedy)


def _receipts_to_judge(
    contents: FolderContents, criteria: Criteria
) -> tuple[list[ReceiptFile], list[AuditFinding]]:
    """The receipts to judge, and a finding if they are those of several jobs."""
    logged_ids = _logged_job_ids(contents)
    if criteria.job in logged_ids:
        return receipts_of_job(contents.receipts, logged_ids), []
    if criteria.job:
        return receipts_of_job(contents.receipts, {criteria.job}), []
    jobs = jobs_of(contents.receipts)
    if len(jobs) < 2 or jobs <= logged_ids:
        return contents.receipts, []
    listed = ", ".join(sorted(job or "one outside Slurm" for job in jobs))
    problem = Problem(
        f"holds the receipts of several jobs: {listed}",
        "pick one with --job, or give each job a folder of its own",
        file=criteria.folder,
    )
    # A log may yet name these receipts, and so show that they belong to a heterogeneous job.
    return contents.receipts, [AuditFinding(problem, is_final=contents.sweep is None)]


def _logged_job_ids(contents: FolderContents) -> set[str]:
    """The ids of the sweep log's job. Each part of a heterogeneous job has an id of its own."""
    if contents.sweep is None:
        return set()
    started = contents.sweep.containers
    named = {file for log in contents.logs if log.name in started for file in log.receipts}
    ids = {receipt.job for receipt in contents.receipts if receipt.job and receipt.file in named}
    return {contents.sweep.job, *ids}


def _workers_started(contents: FolderContents) -> int | None:
    if contents.sweep is None or contents.sweep.workers is None:
        return None
    return count_workers(contents.logs)


def _steps_that_count(tasks: Sequence[Task], contents: FolderContents) -> int | None:
    """The number of Slurm's steps, if their sizes say how many tasks the whole job has."""
    # srtctl starts a step for each worker, so only its log can say how many are to come.
    if contents.has_logs or steps.silent_nodes(tasks) or not steps.are_all_counted(tasks):
        return None
    return len(steps.counted_steps(tasks))


def _unknown_count(tasks: Sequence[Task], contents: FolderContents) -> AuditFinding:
    """Why a wait cannot end in a pass, though all tasks so far are good."""
    message = "nothing says how many tasks there should be, so a later one would be missed"
    remedy = "give their number to `audit --expect`, which can take the place of `submit --wait`"
    silent = steps.silent_nodes(tasks)
    if silent and steps.are_all_counted(tasks) and not contents.has_logs:
        message += f": the job has {counted(silent, 'node')} without a receipt"
        return AuditFinding(Problem(message, remedy))
    return AuditFinding(Problem(message, remedy), is_final=True)


def _too_few_tasks(tasks: Sequence[Task], criteria: Criteria) -> Problem | None:
    """A problem if there are fewer tasks than expected, or none that the criteria apply to."""
    # Where some tasks patch, one that only loaded must not make up for one that left nothing.
    patching_tasks = [task for task in tasks if task.has_patched]
    found = len(patching_tasks or tasks)
    remedy = (
        "a task without a receipt may run unpatched: check that the setup script exists (srtctl "
        "only warns), and that --receipts names this folder"
    )
    if not os.path.isdir(criteria.folder):
        message = "is not a folder, so it holds no receipt"
    elif not found and criteria.job:
        message = f"holds no receipt of job {criteria.job}"
        if criteria.job_is_own:
            message += ", in which this audit runs"
            remedy += (
                ". Give --job for another job, or unset SLURM_JOB_ID if the tasks do not have it"
            )
    elif not found:
        message = "holds no receipt"
    elif found < (criteria.expect or 0):
        message = f"holds the receipts of {found} of {criteria.expect} tasks"
    elif (criteria.required or criteria.loaded) and all(task.latest.no_vllm for task in tasks):
        message = "holds no receipt of a task with vLLM"
    else:
        return None
    return Problem(message, remedy, file=criteria.folder)

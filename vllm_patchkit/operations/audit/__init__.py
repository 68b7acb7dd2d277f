"""The `audit` command: says from a job's receipts whether every task has the code that it should.

`folder` reads the receipts (`records`) and srtctl's logs (`logs`). `tasks` sorts the receipts into
tasks, `containers` ties those to the logs, and `verdicts` judges them.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_patchkit.model.options import StrPath
from vllm_patchkit.operations.audit.containers import (
    container_findings,
    count_workers,
    tie,
    worker_findings,
)
from vllm_patchkit.operations.audit.folder import Contents, read_folder
from vllm_patchkit.operations.audit.records import Record
from vllm_patchkit.operations.audit.results import Audit, Finding, Receipt
from vllm_patchkit.operations.audit.tasks import Task, group_into_tasks, jobs_of, records_of_job
from vllm_patchkit.operations.audit.verdicts import judge
from vllm_patchkit.runtime.errors import Problem, UsageError

__all__ = ["Audit", "Receipt", "audit"]

_SHORTEST_PAUSE = 1.0


@dataclass(frozen=True)
class _Question:
    """What the audit is asked."""

    folder: str
    expect: int | None
    required: tuple[str, ...]
    loaded: bool
    job: str | None


def audit(
    folder: StrPath,
    expect: int | None = None,
    *,
    require: Iterable[str] = (),
    loaded: bool = False,
    wait: float | None = None,
    job: str | None = None,
) -> Audit:
    """Checks the tasks of one job, from a folder of receipts or from srtctl's log folder.

    The audit fails if a task failed, if tasks differ that should not, if a receipt cannot be read,
    or if there are fewer tasks than `expect` or than the logs show. Each task with vLLM must have
    the patches in `require`, and with `loaded` it must have loaded them. `wait` gives all of that
    so many seconds to come true. `job` picks one Slurm job.
    """
    _check_numbers(expect, wait)
    question = _Question(os.fspath(folder), expect, _patch_ids(require), loaded, _job_id(job))
    deadline = time.monotonic() + (wait or 0)
    while True:
        started = time.monotonic()
        result, is_settled = _look(question)
        now = time.monotonic()
        if is_settled or not wait:
            return result
        if now >= deadline:
            remedy = "wait longer if the job is still queued or starting"
            gave_up = Problem(f"this was still so after a wait of {wait:g} s", remedy)
            return replace(result, problems=(*result.problems, gave_up))
        # The folder is on a shared file system, so a look that takes long is made less often.
        pause = max(_SHORTEST_PAUSE, 4 * (now - started))
        time.sleep(min(pause, deadline - now))


def _check_numbers(expect: object, wait: object) -> None:
    if expect is not None and (not isinstance(expect, int) or expect < 0):
        raise UsageError(Problem(f"cannot expect {expect!r} tasks", "give a number of tasks"))
    if wait is not None and (not isinstance(wait, int | float) or math.isnan(wait) or wait < 0):
        remedy = "give a number of seconds that is not negative"
        raise UsageError(Problem(f"cannot wait for {wait!r} seconds", remedy))


def _patch_ids(require: Iterable[str]) -> tuple[str, ...]:
    if isinstance(require, str | bytes) or not isinstance(require, Iterable):
        remedy = "give a list or a tuple, even for one patch"
        raise UsageError(Problem(f"require is {require!r}, not a list of patch ids", remedy))
    ids = tuple(require)
    for each in ids:
        if not isinstance(each, str) or not each:
            remedy = "give a patch's id, as `vllm-patchkit list` shows it"
            raise UsageError(Problem(f"cannot require the patch {each!r}", remedy))
    return tuple(dict.fromkeys(ids))


def _job_id(job: str | None) -> str | None:
    if job is not None and (not isinstance(job, str) or not job):
        raise UsageError(Problem(f"{job!r} is not a job's id", "give Slurm's id, as a string"))
    return job


def _look(question: _Question) -> tuple[Audit, bool]:
    """The audit as it stands now, and whether waiting would leave its verdict as it is."""
    contents = read_folder(Path(question.folder), question.job)
    records, findings = _one_job(contents, question)
    tasks = tie(group_into_tasks(records), contents.logs)
    receipts, faults = judge(
        tasks, question.required, loaded=question.loaded, has_logs=contents.has_logs
    )
    findings += faults
    findings += [Finding(problem) for problem in contents.problems]
    if contents.unreadable:
        names = ", ".join(receipt.file for receipt in contents.unreadable)
        remedy = "keep only one job's receipts in this folder"
        findings.append(Finding(Problem(f"cannot read the receipt {names}", remedy)))
    if contents.has_logs:
        findings += worker_findings(contents.logs, contents.sweep)
        findings += container_findings(tasks, contents.logs)
    if problem := _too_few_tasks(tasks, question):
        findings.append(Finding(problem))

    result = Audit(
        receipts=(*contents.unreadable, *receipts),
        problems=tuple(finding.problem for finding in findings),
        required=question.required,
        expected=question.expect or None,
        workers=_workers_started(contents),
    )
    has_ended = contents.sweep is not None and contents.sweep.has_ended
    return result, result.passed or has_ended or any(finding.final for finding in findings)


def _one_job(contents: Contents, question: _Question) -> tuple[list[Record], list[Finding]]:
    """The receipts to judge, and a finding if they are those of several jobs."""
    parts = _parts_of_the_logged_job(contents)
    if question.job in parts:
        return records_of_job(contents.records, parts), []
    if question.job:
        return records_of_job(contents.records, {question.job}), []
    jobs = jobs_of(contents.records)
    if len(jobs) < 2 or jobs <= parts:
        return contents.records, []
    listed = ", ".join(sorted(job or "one outside Slurm" for job in jobs))
    problem = Problem(
        f"holds the receipts of several jobs: {listed}",
        "pick one with --job, or give each job a folder of its own",
        file=question.folder,
    )
    # A log may be about to name the receipt, and so to show that it is of a part of this job.
    return contents.records, [Finding(problem, final=contents.sweep is None)]


def _parts_of_the_logged_job(contents: Contents) -> set[str]:
    """The ids of the sweep log's job. Each part of a heterogeneous job has an id of its own."""
    if contents.sweep is None:
        return set()
    started = contents.sweep.containers
    named = {file for log in contents.logs if log.name in started for file in log.receipts}
    ids = {record.job for record in contents.records if record.job and record.file in named}
    return {contents.sweep.job, *ids}


def _workers_started(contents: Contents) -> int | None:
    if contents.sweep is None or contents.sweep.workers is None:
        return None
    return count_workers(contents.logs)


def _too_few_tasks(tasks: Sequence[Task], question: _Question) -> Problem | None:
    """A problem if there are fewer tasks than expected, or none to ask the question of."""
    # Where some tasks patch, one that only loaded must not make up for one that left nothing.
    found = sum(task.has_patched for task in tasks) or len(tasks)
    remedy = (
        "a task without one may run unpatched: check that the setup script exists (srtctl only "
        "warns), and that --receipts names this folder"
    )
    if not os.path.isdir(question.folder):
        message = "is not a folder, so it holds no receipt"
    elif not found and question.job:
        message = f"holds no receipt of job {question.job}"
    elif not found:
        message = "holds no receipt"
    elif found < (question.expect or 0):
        message = f"holds the receipts of {found} of {question.expect} tasks"
    elif (question.required or question.loaded) and all(task.latest.no_vllm for task in tasks):
        message = "holds no receipt of a task with vLLM"
    else:
        return None
    return Problem(message, remedy, file=question.folder)

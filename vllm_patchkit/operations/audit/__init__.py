"""The `audit` command: checks in a job's receipts that every task has the right code.

`folder` reads the receipts (`receipt_files`) and srtctl's logs. `tasks` sorts the receipts into
tasks, `containers` matches those with the logs, `steps` with Slurm's counts, and `faults` judges
them. `snapshot` makes one audit of all that, and `waiting` repeats it while it follows the job.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable

from vllm_patchkit.model.options import StrPath
from vllm_patchkit.operations.audit.results import Audit, Receipt
from vllm_patchkit.operations.audit.snapshot import Criteria, take_snapshot
from vllm_patchkit.operations.audit.waiting import JobWatch, wait_for
from vllm_patchkit.runtime.choices import refuse_empty
from vllm_patchkit.runtime.errors import Problem, UsageError

__all__ = ["Audit", "Receipt", "audit"]


def audit(
    folder: StrPath,
    expect: int | None = None,
    *,
    require: Iterable[str] = (),
    loaded: bool = True,
    wait: float | None = None,
    job: str | None = None,
) -> Audit:
    """Checks the tasks of one job, from a folder of receipts or from srtctl's log folder.

    The audit fails if a task failed, if tasks differ that should not, if a receipt cannot be read,
    or if there are fewer tasks than `expect`, the logs or Slurm's steps say. Each task with vLLM
    must have the patches in `require`, and unless `loaded` is false it must have loaded them. The
    audit is repeated until its result is certain or the job has ended, for up to `wait` seconds.
    `job` picks one Slurm job; inside a job, it is that one by default.
    """
    _check_numbers(expect, wait)
    _check_job_id(job)
    refuse_empty("folder", folder)
    own_job = os.environ.get("SLURM_JOB_ID") or None
    criteria = Criteria(
        folder=os.fspath(folder),
        expect=expect,
        required=_checked_patch_ids(require),
        loaded=loaded,
        job=job or own_job,
        job_is_own=job is None and own_job is not None,
        waits=bool(wait),
    )
    if not wait:
        return take_snapshot(criteria).audit
    [(_, result)] = wait_for([JobWatch(criteria, wait)])
    return result


def _check_numbers(expect: object, wait: object) -> None:
    if expect is not None and (not isinstance(expect, int) or expect < 0):
        raise UsageError(Problem(f"cannot expect {expect!r} tasks", "give a number of tasks"))
    if wait is not None and (not isinstance(wait, int | float) or math.isnan(wait) or wait < 0):
        remedy = "give a number of seconds that is not negative"
        raise UsageError(Problem(f"cannot wait for {wait!r} seconds", remedy))


def _checked_patch_ids(require: Iterable[str]) -> tuple[str, ...]:
    if isinstance(require, str | bytes) or not isinstance(require, Iterable):
        remedy = "give a list or a tuple, even for one patch"
        raise UsageError(Problem(f"require is {require!r}, not a list of patch ids", remedy))
    ids = tuple(require)
    for each in ids:
        if not isinstance(each, str) or not each:
            remedy = "give a patch's id, as `vllm-patchkit list` shows it"
            raise UsageError(Problem(f"cannot require the patch {each!r}", remedy))
    return tuple(dict.fromkeys(ids))


def _check_job_id(job: object) -> None:
    if job is not None and (not isinstance(job, str) or not job):
        raise UsageError(Problem(f"{job!r} is not a job's id", "give Slurm's id, as a string"))

"""Tells from srtctl's logs why a job lacks a worker, or a container lacks its receipt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.text import counted
from vllm_patchkit.srtctl.logs import RECEIPTS, WORKER, Log, Sweep


@dataclass(frozen=True)
class NoReceipt:
    """One reason why a container has no receipt. The list of logs follows `message`."""

    message: str
    remedy: str
    is_final: bool = False


_MISSING_SCRIPT = NoReceipt(
    "the setup script was not found, so nothing was patched, in",
    "stop the job, put the script directly into srtctl's configs/, and submit it again",
    is_final=True,
)
_UNREADABLE = NoReceipt("cannot read the log", "make it readable, and audit again")
_NOT_STARTED = NoReceipt(
    "a container has not started: there is no output in",
    "give it more time with --wait, or look for srun's error in the sweep log",
)
_NO_SCRIPT = NoReceipt(
    "no setup script has run in",
    "read that log: the container is still starting, could not start, or has no setup script",
)
_RECEIPT_ELSEWHERE = NoReceipt(
    "this job has no receipt here of the run in",
    f"check that --receipts is {RECEIPTS}, and that --job names the job of these logs",
)
_NO_RECEIPT = NoReceipt(
    "not every container has left a receipt of its own in",
    "read that log: the setup script is still running, was stopped, or is not a bundle with "
    "--receipts",
)


def why_no_receipt(log: Log, task_count: int, known_files: set[str]) -> NoReceipt | None:
    """Why a container of this log has no receipt, or None if each has one.

    `task_count` tasks were found for the log, and `known_files` are all the job's receipts.
    """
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


def count_workers(logs: Sequence[Log]) -> int:
    """The number of workers that these logs are for."""
    return sum(log.containers for log in logs if log.role == WORKER)


def missing_workers(logs: Sequence[Log], sweep: Sweep | None) -> Problem | None:
    """A problem if the workers' logs are not all there."""
    found = count_workers(logs)
    remedy = "give the job more time with --wait, or read its sweep log"
    if sweep and sweep.workers is None:
        return Problem("srtctl has not started all workers", remedy)
    if sweep and sweep.workers and found < sweep.workers:
        message = f"srtctl started {counted(sweep.workers, 'worker')}, but the logs show {found}"
        return Problem(message, remedy)
    if not found:
        return Problem("no worker has a log", remedy)
    return None

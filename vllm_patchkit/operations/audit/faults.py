"""Judges each task: by its own receipts, by what was asked, and against the other tasks."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vllm_patchkit.operations.audit.receipt_files import ReceiptFile
from vllm_patchkit.operations.audit.results import (
    DIFFERS,
    FAILED,
    LACKING,
    OK,
    UNLOADED,
    AuditFinding,
    Receipt,
)
from vllm_patchkit.operations.audit.tasks import Task
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.srtctl.logs import CLIENT, FRONTEND, WORKER

_UNKNOWN_BUILD = "unknown build, not patched"


@dataclass(frozen=True)
class _FaultKind:
    """One way in which a task can be wrong. The list of hosts follows `message`."""

    verdict: str
    message: str
    remedy: str


_PATCHING_FAILED = _FaultKind(
    FAILED, "patching failed on", "read the error in that receipt or in the task's log"
)
_LOAD_FAILED = _FaultKind(
    FAILED,
    "the guard stopped a process on",
    "read the error in that receipt or in the task's log, and patch after the last install",
)
_NO_VLLM = _FaultKind(
    FAILED,
    "a worker has no vLLM on",
    "check the worker's image and --target; --allow-no-vllm is for frontends",
)
_OTHER_CODE = _FaultKind(
    DIFFERS, "other code runs on", "compare those tasks' image and setup script"
)
_OTHER_CODE_LOADED = _FaultKind(
    DIFFERS,
    "a process loaded other code than its task had patched on",
    "find what patched that root again, and give tasks with other patches a root of their own",
)
_PATCH_LACKING = _FaultKind(
    LACKING,
    "a required patch is lacking on",
    "check the patch's id, and that the manifest or the options of those tasks select it",
)
_UNGUARDED = _FaultKind(
    UNLOADED,
    "no guard can report a load on",
    "patch without --no-guard, or audit with --no-loaded, which checks only the patching",
)
_NOT_LOADED = _FaultKind(
    UNLOADED,
    "no process has loaded the patched vLLM on",
    "give a server that is still starting more time with --wait. One that is up runs in another "
    "container, or in a Python that does not read the patched site-packages, and may be unpatched. "
    "A frontend is exempt only in srtctl's log folder; --no-loaded checks only the patching",
)


@dataclass(frozen=True)
class _TaskFault:
    """What is wrong with one task, and the receipt that shows it."""

    kind: _FaultKind
    detail: str
    receipt: ReceiptFile
    is_final: bool = True


def judge(
    tasks: Sequence[Task], required: Sequence[str], *, loaded: bool, has_logs: bool
) -> tuple[list[Receipt], list[AuditFinding]]:
    """The result for each task, and one finding for each kind of fault."""
    outliers = _outliers(tasks)
    results = []
    faults = []
    for task in tasks:
        fault = _own_fault(task) or _lacking(task, required)
        if not fault and task in outliers:
            fault = _TaskFault(_OTHER_CODE, _describe_code(task.latest), task.latest)
        if not fault and loaded:
            fault = _unloaded(task, has_logs)
        results.append(_result(task, fault))
        if fault:
            faults.append(fault)
    return results, _findings(faults)


def _own_fault(task: Task) -> _TaskFault | None:
    """What a task's own receipts show to be wrong, whatever was asked."""
    latest = task.latest
    if task.has_patched and latest.failure:
        return _TaskFault(_PATCHING_FAILED, latest.failure, latest)
    for load in task.loads:
        if load.failure:
            detail = f"{load.program or 'a process'} was stopped with {load.failure}"
            return _TaskFault(_LOAD_FAILED, detail, load)
    if latest.no_vllm and task.role == WORKER and not task.other_engine:
        return _TaskFault(_NO_VLLM, "no vLLM was found, but this is a worker", latest)
    # A shadow leaves the root as it was, and a process that is not the server may load that.
    if task.has_patched and not latest.shadow:
        for load in task.loads:
            if load.digest != latest.digest:
                detail = f"{load.program or 'a process'} loaded {_describe_code(load)}"
                return _TaskFault(_OTHER_CODE_LOADED, detail, load)
    return None


def _lacking(task: Task, required: Sequence[str]) -> _TaskFault | None:
    """The fault of a task with vLLM that lacks a required patch."""
    latest = task.latest
    lacking = [patch for patch in required if patch not in latest.applied + latest.fixed]
    if latest.no_vllm or not lacking:
        return None
    detail = f"lacks {', '.join(lacking)}"
    if latest.unmatched:
        detail += f": {_UNKNOWN_BUILD}"
    return _TaskFault(_PATCH_LACKING, detail, latest)


def _unloaded(task: Task, has_logs: bool) -> _TaskFault | None:
    """The fault of a task that should have loaded its patched vLLM, but was not seen to."""
    latest = task.latest
    has_nothing_to_load = latest.no_vllm or latest.unmatched or task.other_engine
    if task.good_loads or has_nothing_to_load or task.role in (FRONTEND, CLIENT):
        return None
    if latest.guarded or not task.has_patched:
        detail = "no process has loaded vLLM since the patching"
        if any(load.is_query for load in (*task.loads, *task.later_loads)):
            detail = "only a query, such as `python -c`, has loaded vLLM"
        return _TaskFault(_NOT_LOADED, detail, latest, is_final=False)
    detail = "patched without the guard, so no load leaves a receipt"
    if remark := _remark(task):
        detail += f"; {remark}"
    # A log names a receipt only after it is written, so this may still turn out to be a frontend.
    may_get_a_role = has_logs and task.log is None
    return _TaskFault(_UNGUARDED, detail, latest, is_final=not may_get_a_role)


def _outliers(tasks: Sequence[Task]) -> set[Task]:
    """The tasks whose code is not that of the tasks that they must agree with."""
    compared = [task for task in tasks if not task.latest.failure and not task.latest.no_vllm]
    patchers = [task for task in compared if task.has_patched]
    if not patchers:
        return _minority(compared)
    outliers = set()
    for group in _groups_that_must_agree(patchers):
        outliers |= _minority(group)
    # A task that has only loaded vLLM names no bundle, so any patching of this job will do.
    patched = {_code(task) for task in patchers}
    return outliers | {task for task in compared if _code(task) not in patched}


def _groups_that_must_agree(tasks: Sequence[Task]) -> list[list[Task]]:
    """The tasks by bundle and build. One that names no bundle, or no build, must agree with all."""
    if any(task.latest.bundle is None for task in tasks):
        return [list(tasks)]
    bundles_without_build = {task.latest.bundle for task in tasks if task.latest.build is None}
    groups = defaultdict(list)
    for task in tasks:
        bundle, build = task.latest.bundle, task.latest.build
        if bundle in bundles_without_build:
            build = None
        groups[bundle, build].append(task)
    return list(groups.values())


def _minority(tasks: Sequence[Task]) -> set[Task]:
    """The tasks that do not have the most common code. In a tie, that is all of them."""
    counts = Counter(_code(task) for task in tasks)
    highest = max(counts.values(), default=0)
    most_common = [code for code, count in counts.items() if count == highest]
    if len(most_common) > 1:
        return set(tasks)
    return {task for task in tasks if _code(task) not in most_common}


def _code(task: Task) -> tuple[str | None, ...]:
    """A value that is equal for two tasks if they have the same code."""
    return task.latest.version, task.latest.commit, task.latest.digest


def _describe_code(receipt: ReceiptFile) -> str:
    build = f"vLLM {receipt.version}, commit {receipt.commit or 'unknown'}"
    if receipt.unmatched:
        return f"{build}: {_UNKNOWN_BUILD}"
    return f"{build}, with {', '.join(receipt.applied) or 'no patch'}"


def _remark(task: Task) -> str | None:
    """What is unusual about a task, though not a fault."""
    latest = task.latest
    patches = ", ".join(latest.applied)
    if task.other_engine:
        return f"serves with {task.other_engine}"
    if latest.no_vllm:
        return "no vLLM in this container"
    if latest.unmatched:
        return _UNKNOWN_BUILD
    if latest.shadow and not task.good_loads:
        return f"{patches or 'no patch needed'}, in a shadow that nothing was seen to load"
    if not task.has_patched:
        return f"{patches or 'no patch'}; patched before this task"
    return None


def _result(task: Task, fault: _TaskFault | None) -> Receipt:
    """A task's entry in the result."""
    latest = task.latest
    verdict, detail, deciding = OK, _remark(task), latest
    if fault:
        verdict, detail, deciding = fault.kind.verdict, fault.detail, fault.receipt
    programs = [receipt.program for receipt in (deciding, *task.good_loads) if receipt.program]
    return Receipt(
        file=deciding.file,
        verdict=verdict,
        detail=detail,
        host=deciding.host,
        task=task.name,
        version=latest.version,
        commit=latest.commit,
        digest=latest.digest,
        applied=latest.applied,
        fixed=latest.fixed,
        stage=deciding.stage,
        bundle=latest.bundle,
        build=latest.build,
        no_vllm=latest.no_vllm,
        unmatched=latest.unmatched,
        shadow=latest.shadow,
        loaded=bool(task.good_loads),
        program=next(iter(programs), None),
        role=task.role,
        log=task.log,
        files=tuple(receipt.file for receipt in task.receipts),
    )


def _findings(faults: Iterable[_TaskFault]) -> list[AuditFinding]:
    """One finding for each kind that occurs. It names the hosts."""
    by_kind = defaultdict(list)
    for fault in faults:
        by_kind[fault.kind].append(fault)
    findings = []
    for kind, alike in by_kind.items():
        hosts = ", ".join(dict.fromkeys(fault.receipt.host for fault in alike))
        problem = Problem(f"{kind.message} {hosts}", kind.remedy)
        findings.append(AuditFinding(problem, is_final=any(fault.is_final for fault in alike)))
    return findings

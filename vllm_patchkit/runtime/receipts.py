"""Receipts: the file that each patching leaves for `audit`, whether it succeeded or failed."""

from __future__ import annotations

import json
import os
import sys
import time

from vllm_patchkit.runtime.console import log, warn
from vllm_patchkit.runtime.errors import PatchkitError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import hash_bytes, hash_file, package_of
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from vllm_patchkit.model.options import StrPath
    from vllm_patchkit.model.report_json import ReportJson
    from vllm_patchkit.runtime.files import File

FORMAT = 1
PREFIX = "patchkit-"
_SLURM_VARIABLES = {
    "job_id": "SLURM_JOB_ID",
    "step_id": "SLURM_STEP_ID",
    "node_id": "SLURM_NODEID",
    "proc_id": "SLURM_PROCID",
}
FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's ids from here on are of steps that srun did not start
# The note in the report of a run that --allow-unmatched has let pass.
UNMATCHED = "no manifest matches this build"


def blank_report(location: str | None = None) -> ReportJson:
    """The JSON report of a run that has found out nothing, or only where its target is."""
    return {
        "format": 1,
        "target": {
            "version": None,
            "commit": None,
            "image": None,
            "arch": None,
            "location": location,
            "sources": {},
        },
        "manifest": None,
        "matched_by": None,
        "patches": [],
        "changed": [],
        "removed": [],
        "notes": [],
    }


def failure_report(error: PatchkitError, known: ReportJson | None = None) -> ReportJson:
    """The JSON report of a failed run: the error, with its own report or else what is `known`."""
    if error.report is not None:
        known = error.report.to_json()
    return {**(known or blank_report()), "error": error.to_json()}


def check_receipts_folder(folder: StrPath | None) -> None:
    """Makes the folder, if one is given. Raises now if no receipt could be written later."""
    if not folder:
        return
    trial = os.path.join(folder, f".{PREFIX}{os.urandom(6).hex()}.partial")
    try:
        os.makedirs(folder, exist_ok=True)
        open(trial, "x").close()
        os.unlink(trial)
    except OSError as error:
        raise _no_receipt(folder, error) from error


def leave_receipt(
    folder: StrPath | None, report: ReportJson, bundle: str | None = None, build: str | None = None
) -> None:
    """Writes a receipt of the report, if a folder is given.

    Failing that is an error, unless the report has an error already, which must not be hidden.

    `bundle` is the checksum of the bundle that ran, and `build` says which of its builds it found.
    """
    if not folder:
        return
    try:
        receipt = _new_receipt(report) | {"bundle": bundle, "build": build}
        name = _save(folder, receipt)
    except (OSError, PatchkitError) as error:
        failure = _no_receipt(folder, error)
        if "error" not in report:
            raise failure from error
        warn(failure.problems[0].message)
    else:
        # `audit` ties a log to its receipts by this line.
        log(sys.stderr, [f"vllm-patchkit: task {_task_name(receipt)} left the receipt {name}"])


def _new_receipt(report: ReportJson) -> dict[str, Any]:
    """A receipt of this moment. The guard makes its own in this form, which a test checks."""
    root = report["target"]["location"] or "/"
    error = report.get("error")
    patched = None if error else patched_digest(report)
    now = time.time_ns()
    status = os.stat(root)
    return {
        "format": FORMAT,
        "stage": "patch",
        "host": os.uname().nodename,
        "slurm": {key: os.environ.get(variable) for key, variable in _SLURM_VARIABLES.items()},
        **_slurm_counts(),
        # Two containers have the same path, but not the same folder.
        "root": f"{status.st_dev}:{status.st_ino}:{os.path.realpath(root)}",
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now // 10**9)),
        "time_ns": now,
        "exit_code": error["exit_code"] if error else 0,
        "digest": patched,
        "report": report,
    }


def _slurm_counts() -> dict[str, int | None]:
    """How many tasks this step has, and how many nodes its job."""
    step, tasks = _number("SLURM_STEP_ID"), None
    # In a batch script or in salloc's shell, SLURM_NTASKS is what a later step may have.
    if step is not None and step < FIRST_SPECIAL_STEP:
        tasks = _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")
    return {"step_tasks": tasks, "job_nodes": _number("SLURM_JOB_NUM_NODES")}


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _task_name(receipt: dict[str, Any]) -> str:
    """Slurm's `job.step.process`, or else the host with a digest of the root."""
    slurm = receipt["slurm"]
    parts = [slurm["job_id"], slurm["step_id"], slurm["proc_id"]]
    if not slurm["job_id"]:
        parts = [receipt["host"], hash_bytes(os.fsencode(receipt["root"]))[:8]]
    return _for_a_file_name(".".join(filter(None, parts)))


def _save(folder: StrPath, receipt: dict[str, Any]) -> str:
    """Saves a receipt whole, and returns its file's name. Raises OSError."""
    task = _for_a_file_name("-".join(filter(None, [receipt["host"], *receipt["slurm"].values()])))
    root = hash_bytes(os.fsencode(receipt["root"]))[:8]
    random = os.urandom(6).hex()
    name = f"{PREFIX}{task}-{root}-patch-{random}.json"
    partial = os.path.join(folder, f".{PREFIX}{random}.partial")
    os.makedirs(folder, exist_ok=True)
    try:
        with open(partial, "x") as stream:
            stream.write(json.dumps(receipt, indent=2) + "\n")
        os.replace(partial, os.path.join(folder, name))
    finally:
        if os.path.exists(partial):
            os.unlink(partial)
    return name


def _for_a_file_name(text: str) -> str:
    return "".join(char if char.isalnum() or char in "._-" else "_" for char in text)[:120]


def _no_receipt(folder: StrPath, error: Exception) -> SystemFailureError:
    reason = getattr(error, "strerror", None) or error
    message = f"no receipt can be written to {os.fspath(folder)}: {reason}"
    return SystemFailureError(Problem(message, "give --receipts a folder that can be written"))


def patched_digest(report: ReportJson) -> str:
    """The digest of the report's patch set as it is on disk, whoever wrote it and when."""
    files = {path: Directory(_root_of(path, report)).read(path) for path in applied_files(report)}
    return digest_of_set(files, report)


def applied_files(report: ReportJson) -> list[str]:
    """The files of the report's applied patches, and those that scripts have edited, sorted."""
    applied = [patch for patch in report["patches"] if patch["state"] == "applied"]
    paths = {path for patch in applied for path in patch["files"]}
    if "script_changes" in report:
        paths.update(file["path"] for file in report["script_changes"]["files"])
    return sorted(paths)


def digest_of_set(files: Mapping[str, File | None], report: ReportJson) -> str:
    """One hash of these files' paths and bytes, and of what the report's steps and scripts did."""
    rows = [(path, hash_file(file)) for path, file in files.items()]
    if "steps" in report or "script_changes" in report:
        from vllm_patchkit.runtime.store.step_log import rows_for_digest

        rows += rows_for_digest(report)
    return hash_bytes(json.dumps(rows).encode())


def _root_of(path: str, report: ReportJson) -> str:
    """The folder that the file is loaded from: the shadow if that has its package."""
    shadow = report.get("shadow")
    if shadow and os.path.exists(os.path.join(shadow, package_of(path))):
        return shadow
    return str(report["target"]["location"])

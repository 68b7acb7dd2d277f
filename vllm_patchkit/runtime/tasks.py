"""Which task this process belongs to, and how a receipt of it is made, named and saved.

The guard, which stands alone, makes its receipts in the same form. A test compares the two.
"""

from __future__ import annotations

import hashlib
import json
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT = 1
PREFIX = "patchkit-"
_SLURM_VARIABLES = {
    "job_id": "SLURM_JOB_ID",
    "step_id": "SLURM_STEP_ID",
    "node_id": "SLURM_NODEID",
    "proc_id": "SLURM_PROCID",
}
FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's ids from here on are of steps that srun did not start


def new_receipt(stage: str, root: str, report: Any, digest: str | None) -> dict[str, Any]:
    """A receipt of this moment. `root` is the folder that was patched."""
    error = report.get("error")
    now = time.time_ns()
    status = os.stat(root)
    return {
        "format": FORMAT,
        "stage": stage,
        "host": os.uname().nodename,
        "slurm": {key: os.environ.get(variable) for key, variable in _SLURM_VARIABLES.items()},
        **_slurm_counts(),
        # Two containers have the same path, but not the same folder.
        "root": f"{status.st_dev}:{status.st_ino}:{os.path.realpath(root)}",
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now // 10**9)),
        "time_ns": now,
        "exit_code": error["exit_code"] if error else 0,
        "digest": None if error else digest,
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


def task_name(receipt: dict[str, Any]) -> str:
    """Slurm's `job.step.process`, or else the host with a digest of the root."""
    slurm = receipt["slurm"]
    parts = [slurm["job_id"], slurm["step_id"], slurm["proc_id"]]
    if not slurm["job_id"]:
        parts = [receipt["host"], sha256(os.fsencode(receipt["root"]))[:8]]
    return _for_a_file_name(".".join(filter(None, parts)))


def save_receipt(folder: str, receipt: dict[str, Any], mark: str = "") -> str:
    """Saves a receipt whole, and returns its file's name. Raises OSError.

    The name ends with `mark`, or else with random digits.
    """
    random = os.urandom(6).hex()
    name = f"{file_stem(receipt, receipt['stage'])}{mark or random}.json"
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


def file_stem(receipt: dict[str, Any], stage: str) -> str:
    """How the names of one task's receipts of a stage begin."""
    label = _for_a_file_name("-".join(filter(None, [receipt["host"], *receipt["slurm"].values()])))
    return f"{PREFIX}{label}-{sha256(os.fsencode(receipt['root']))[:8]}-{stage}-"


def _for_a_file_name(text: str) -> str:
    return "".join(char if char.isalnum() or char in "._-" else "_" for char in text)[:120]


def sha256(data: bytes) -> str:
    """The SHA-256 of the data, in hex."""
    return hashlib.sha256(data).hexdigest()

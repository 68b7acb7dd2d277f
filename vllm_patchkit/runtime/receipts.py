"""Writes one run's receipt. Frozen bundles carry this module."""

from __future__ import annotations

import json
import os
import time

from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.files import digest, digest_of
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

FORMAT = 1
PREFIX = "patchkit-"
_SLURM = {
    "job_id": "SLURM_JOB_ID",
    "step_id": "SLURM_STEP_ID",
    "node_id": "SLURM_NODEID",
    "proc_id": "SLURM_PROCID",
}


def leave_receipt(folder: str, report: Mapping[str, Any]) -> str | None:
    """Returns a warning if it cannot be written: a missing receipt is no reason to stop a job."""
    try:
        _write(folder, _receipt(report))
    except (OSError, PatchkitError) as error:
        return f"no receipt was written to {folder}: {getattr(error, 'strerror', None) or error}"
    return None


def patched_digest(report: Mapping[str, Any]) -> str:
    """One hash of the applied patches' files as they are on disk, whoever wrote them and when."""
    applied = (patch for patch in report["patches"] if patch["state"] == "applied")
    paths = sorted({path for patch in applied for path in patch["files"]})
    hashes = [(path, digest_of(Directory(_root_of(path, report)).read(path))) for path in paths]
    return digest(json.dumps(hashes).encode())


def _root_of(path: str, report: Mapping[str, Any]) -> str:
    shadow = report.get("shadow")
    shadowed = shadow and os.path.exists(os.path.join(shadow, path.partition("/")[0]))
    return str(shadow if shadowed else report["target"]["location"])


def _receipt(report: Mapping[str, Any]) -> dict[str, Any]:
    error = report.get("error")
    return {
        "format": FORMAT,
        "host": os.uname().nodename,
        "slurm": {key: os.environ.get(variable) for key, variable in _SLURM.items()},
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "exit_code": error["exit_code"] if error else 0,
        "digest": None if error else patched_digest(report),
        "report": report,
    }


def _write(folder: str, receipt: dict[str, Any]) -> None:
    parts = "-".join(filter(None, [receipt["host"], *receipt["slurm"].values()]))
    label = "".join(c if c.isalnum() or c in "._-" else "_" for c in parts)[:120]
    # Containers share host names and process ids, so only chance tells their receipts apart.
    name = f"{PREFIX}{label}-{os.urandom(6).hex()}.json"
    partial = os.path.join(folder, f".{name}.partial")
    os.makedirs(folder, exist_ok=True)
    try:
        with open(partial, "x", encoding="utf-8") as stream:
            stream.write(json.dumps(receipt, indent=2) + "\n")
        os.replace(partial, os.path.join(folder, name))
    finally:
        if os.path.exists(partial):
            os.unlink(partial)

"""Receipts: the file that each run leaves for `audit`, whether it succeeded or failed."""

from __future__ import annotations

import json
import os
import time

from vllm_patchkit.runtime.console import warn
from vllm_patchkit.runtime.errors import PatchkitError
from vllm_patchkit.runtime.file_io import atomic_write
from vllm_patchkit.runtime.files import digest, digest_of, package_of
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.runtime.file_io import StrPath
    from vllm_patchkit.runtime.text import Document

FORMAT = 1
PREFIX = "patchkit-"
_SLURM_VARIABLES = {
    "job_id": "SLURM_JOB_ID",
    "step_id": "SLURM_STEP_ID",
    "node_id": "SLURM_NODEID",
    "proc_id": "SLURM_PROCID",
}


def blank_report(location: str | None = None) -> Document:
    """The JSON report of a run that has found out nothing, or only where its target is."""
    identity = dict.fromkeys(("version", "commit", "image", "arch"))
    return {
        "format": 1,
        "target": {**identity, "location": location, "sources": {}},
        "manifest": None,
        "matched_by": None,
        "patches": [],
        "changed": [],
        "removed": [],
        "notes": [],
    }


def failure_report(error: PatchkitError, known: Document | None = None) -> Document:
    """The JSON report of a failed run: the error, beside its own report or else what is `known`."""
    if error.report is not None:
        known = error.report.to_json()
    return {**(known or blank_report()), "error": error.to_json()}


def leave_receipt(folder: StrPath | None, report: Document) -> None:
    """Writes a receipt of the report, if a folder is given. Failing that is only a warning."""
    if not folder:
        return
    try:
        receipt = _receipt(report)
        with atomic_write(os.path.join(folder, _file_name(receipt))) as stream:
            stream.write(json.dumps(receipt, indent=2).encode() + b"\n")
    except OSError as error:
        warn(f"no receipt was written to {os.fspath(folder)}: {error.strerror or error}")
    except PatchkitError as error:
        warn(f"no receipt was written to {os.fspath(folder)}: {error}")


def patched_digest(report: Document) -> str:
    """One hash of the applied patches' files as they are on disk, whoever wrote them and when."""
    applied = [patch for patch in report["patches"] if patch["state"] == "applied"]
    paths = sorted({path for patch in applied for path in patch["files"]})
    hashes = [(path, digest_of(Directory(_root_of(path, report)).read(path))) for path in paths]
    return digest(json.dumps(hashes).encode())


def _root_of(path: str, report: Document) -> str:
    """The folder that the file is loaded from: the shadow if that has its package."""
    shadow: str | None = report.get("shadow")
    if shadow and os.path.exists(os.path.join(shadow, package_of(path))):
        return shadow
    return str(report["target"]["location"])


def _receipt(report: Document) -> Document:
    error = report.get("error")
    return {
        "format": FORMAT,
        "host": os.uname().nodename,
        "slurm": {key: os.environ.get(variable) for key, variable in _SLURM_VARIABLES.items()},
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "exit_code": error["exit_code"] if error else 0,
        "digest": None if error else patched_digest(report),
        "report": report,
    }


def _file_name(receipt: Document) -> str:
    task = "-".join(filter(None, [receipt["host"], *receipt["slurm"].values()]))
    label = "".join(char if char.isalnum() or char in "._-" else "_" for char in task)
    # Containers share host names and process ids, so only chance tells their receipts apart.
    return f"{PREFIX}{label[:120]}-{os.urandom(6).hex()}.json"

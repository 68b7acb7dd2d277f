"""Receipts: the file that each patching leaves for `audit`, whether it succeeded or failed."""

from __future__ import annotations

import json
import os
import sys

from vllm_patchkit.runtime import tasks
from vllm_patchkit.runtime.console import log, warn
from vllm_patchkit.runtime.errors import PatchkitError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import digest, digest_of, package_of
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from vllm_patchkit.runtime.file_io import StrPath
    from vllm_patchkit.runtime.files import File
    from vllm_patchkit.runtime.text import Document

FORMAT = tasks.FORMAT
PREFIX = tasks.PREFIX
# The note in the report of a run that --allow-unmatched has let pass.
UNMATCHED = "no manifest matches this build"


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
    folder: StrPath | None, report: Document, bundle: str | None = None, build: str | None = None
) -> None:
    """Writes a receipt of the report, if a folder is given.

    Failing that is an error, unless the report has an error already, which must not be hidden.

    `bundle` is the checksum of the bundle that ran, and `build` says which of its builds it found.
    """
    if not folder:
        return
    try:
        patched = None if "error" in report else patched_digest(report)
        receipt = tasks.new_receipt("patch", report["target"]["location"] or "/", report, patched)
        name = tasks.save_receipt(os.fspath(folder), receipt | {"bundle": bundle, "build": build})
    except (OSError, PatchkitError) as error:
        failure = _no_receipt(folder, error)
        if "error" not in report:
            raise failure from error
        warn(failure.problems[0].message)
    else:
        # `audit` ties a log to its receipts by this line.
        log(sys.stderr, [f"vllm-patchkit: task {tasks.task_name(receipt)} left the receipt {name}"])


def _no_receipt(folder: StrPath, error: Exception) -> SystemFailureError:
    reason = getattr(error, "strerror", None) or error
    message = f"no receipt can be written to {os.fspath(folder)}: {reason}"
    return SystemFailureError(Problem(message, "give --receipts a folder that can be written"))


def patched_digest(report: Document) -> str:
    """One hash of the applied patches' files as they are on disk, whoever wrote them and when."""
    paths = applied_files(report)
    return digest_of_files({path: Directory(_root_of(path, report)).read(path) for path in paths})


def applied_files(report: Document) -> list[str]:
    """The files of the report's applied patches, sorted."""
    applied = [patch for patch in report["patches"] if patch["state"] == "applied"]
    return sorted({path for patch in applied for path in patch["files"]})


def digest_of_files(files: Mapping[str, File | None]) -> str:
    """One hash of these files' paths and bytes."""
    return digest(json.dumps([(path, digest_of(file)) for path, file in files.items()]).encode())


def _root_of(path: str, report: Document) -> str:
    """The folder that the file is loaded from: the shadow if that has its package."""
    shadow: str | None = report.get("shadow")
    if shadow and os.path.exists(os.path.join(shadow, package_of(path))):
        return shadow
    return str(report["target"]["location"])

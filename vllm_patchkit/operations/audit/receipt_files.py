"""Reads receipt files, of this release and of earlier ones."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from vllm_patchkit.operations.audit.results import UNREADABLE, Receipt
from vllm_patchkit.runtime.receipts import FORMAT, PREFIX, UNMATCHED

PATCH = "patch"
LOAD = "load"

_LARGEST_RECEIPT = 64 << 20
_SECOND = 1_000_000_000
_BARE_PYTHON = re.compile(r"python[\d.]*t?")


@dataclass(frozen=True)
class ReceiptFile:
    """What one receipt file says.

    `is_old` marks a receipt without a stage. The release that wrote it did not name it in the log.
    """

    file: str
    stage: str
    is_old: bool
    time_ns: int
    host: str
    root: str | None
    job: str | None
    step: str | None
    process: str | None
    step_tasks: int | None
    job_nodes: int | None
    failure: str | None
    package: str
    version: str | None
    commit: str | None
    digest: str | None
    applied: tuple[str, ...]
    fixed: tuple[str, ...]
    bundle: str | None
    build: str | None
    program: str | None
    is_query: bool
    found_root_unpatched: bool
    guarded: bool
    no_vllm: bool
    unmatched: bool
    shadow: str | None


class _NewerReceiptError(Exception):
    """A receipt that only a later release can read."""


def read_receipts(paths: Iterable[Path]) -> tuple[list[ReceiptFile], list[Receipt]]:
    """The receipts in these files, and a result for each that cannot be read.

    Files of other programs are left out.
    """
    receipts = []
    unreadable = []
    for path in paths:
        try:
            receipts.append(_read(path))
        except _NewerReceiptError as error:
            unreadable.append(Receipt(path.name, UNREADABLE, f"{error}: upgrade vllm-patchkit"))
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
        ) as error:
            if _may_be_a_receipt(path, error):
                detail = f"{type(error).__name__}: {error}"
                unreadable.append(Receipt(path.name, UNREADABLE, detail))
    return receipts, unreadable


def _may_be_a_receipt(path: Path, error: Exception) -> bool:
    """Whether a file that could not be read as a receipt may be one all the same."""
    if path.name.startswith(PREFIX) or isinstance(error, OSError):
        return True
    # A file that is cut short may be a receipt. One that holds several documents is not.
    return isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"


def _read(path: Path) -> ReceiptFile:
    """The receipt in a file. JSON of any other shape raises."""
    if not path.is_file() or path.stat().st_size > _LARGEST_RECEIPT:
        raise ValueError("not a regular file of at most 64 MiB")
    document = json.loads(path.read_bytes())
    report = document["report"]
    slurm = document["slurm"]
    if document["format"] != FORMAT:
        raise _NewerReceiptError(f"format {document['format']}")
    stage = document.get("stage", PATCH)
    if stage not in (PATCH, LOAD):
        raise _NewerReceiptError(f"stage {stage}")
    return ReceiptFile(
        file=path.name,
        stage=stage,
        is_old="stage" not in document,
        time_ns=_time_ns(document),
        host=str(document["host"]),
        root=_text(document.get("root")),
        job=_text(slurm["job_id"]),
        step=_text(slurm["step_id"]),
        process=_text(slurm["proc_id"]),
        step_tasks=_count(document.get("step_tasks")),
        job_nodes=_count(document.get("job_nodes")),
        failure=_failure(document),
        package=_text(report["target"].get("package")) or "vllm",
        version=_text(report["target"]["version"]),
        commit=_text(report["target"]["commit"]),
        digest=_text(document["digest"]),
        applied=_patches_in_state(report, "applied"),
        fixed=_patches_in_state(report, "fixed"),
        bundle=_text(document.get("bundle")),
        build=_text(document.get("build")),
        program=_text(document.get("program")),
        is_query=_is_query(document),
        found_root_unpatched=bool(report.get("changed")) and "shadow" not in report,
        guarded=report.get("guard") in ("added", "in place"),
        no_vllm=report.get("no_vllm") is True,
        # Up to 0.8.0, only the note said so.
        unmatched=report.get("unmatched") is True or UNMATCHED in report.get("notes", ()),
        shadow=_text(report.get("shadow")),
    )


def _text(value: object) -> str | None:
    """A value that must be a string or null. An empty string counts as null."""
    if value is not None and not isinstance(value, str):
        raise TypeError(f"found {type(value).__name__} in place of a string")
    return value or None


def _count(value: object) -> int | None:
    if value is not None and not isinstance(value, int):
        raise TypeError(f"found {type(value).__name__} in place of a number")
    return value


def _is_query(document: dict[str, Any]) -> bool:
    """Whether a load is that of a process that only took a look, such as `python -c`."""
    if "probe" in document:
        return bool(document["probe"])
    # The guard of 0.8.0 named such a process after its Python.
    return bool(_BARE_PYTHON.fullmatch(document.get("program") or ""))


def _time_ns(document: dict[str, Any]) -> int:
    """When the receipt was written. Where only the second is known, a failure gets its end."""
    if "time_ns" in document:
        if not isinstance(document["time_ns"], int):
            raise TypeError("time_ns is not an integer")
        return document["time_ns"]
    start = int(datetime.fromisoformat(document["time"]).timestamp()) * _SECOND
    if document["exit_code"] != 0:
        return start + _SECOND - 1
    return start


def _failure(document: dict[str, Any]) -> str | None:
    """The exit code and the first line of the error, or None after a success."""
    if document["exit_code"] == 0:
        return None
    first_line = document["report"]["error"]["message"].partition("\n")[0]
    return f"exit {document['exit_code']}: {first_line}"


def _patches_in_state(report: dict[str, Any], state: str) -> tuple[str, ...]:
    return tuple(str(patch["id"]) for patch in report["patches"] if patch["state"] == state)

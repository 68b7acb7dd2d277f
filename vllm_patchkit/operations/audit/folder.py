"""Finds and reads all that the audited folder holds: receipts, and perhaps srtctl's logs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.operations.audit.logs import (
    Log,
    Sweep,
    is_srtctl_log,
    read_logs,
    read_sweep,
    sweep_logs,
)
from vllm_patchkit.operations.audit.records import Record, read_records
from vllm_patchkit.operations.audit.results import Receipt
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.receipts import PREFIX

_RECEIPTS = "patchkit"
_LOGS = "logs"


@dataclass(frozen=True)
class Contents:
    """What a folder held at one moment. `problems` are about what could not be read."""

    records: list[Record]
    unreadable: list[Receipt]
    has_logs: bool
    logs: list[Log]
    sweep: Sweep | None
    problems: list[Problem]


def read_folder(folder: Path, job: str | None) -> Contents:
    """Reads a folder of receipts, srtctl's log folder, or the folder that holds that as `logs`."""
    problems: list[Problem] = []
    places = [folder]
    names = _names_in(folder, problems)
    if not any(map(is_srtctl_log, names)):
        inner_names = _names_in(folder / _LOGS, problems)
        if any(map(is_srtctl_log, inner_names)) or _RECEIPTS in inner_names:
            places.append(folder / _LOGS)
            names = inner_names
    has_logs = any(map(is_srtctl_log, names))

    # The logs are read first, so that each receipt that they name has been written.
    sweep = None
    logs = []
    if has_logs:
        sweep = _sweep_in(places[-1], names, job, problems)
        logs = read_logs(places[-1], names, sweep)

    paths = []
    for place in places:
        # Beside logs, the other JSON files are the job's own, and may be half written.
        paths += _json_files(place, PREFIX if has_logs else "", problems)
        paths += _json_files(place / _RECEIPTS, "", problems)
    records, unreadable = read_records(paths)
    once_each = list({str(problem): problem for problem in problems}.values())
    return Contents(list(dict.fromkeys(records)), unreadable, has_logs, logs, sweep, once_each)


def _names_in(folder: Path, problems: list[Problem]) -> list[str]:
    """The names in a folder, which need not exist."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        problems.append(_cannot_read(folder, error))
        return []


def _json_files(folder: Path, prefix: str, problems: list[Problem]) -> list[Path]:
    return [
        folder / name
        for name in _names_in(folder, problems)
        if name.startswith(prefix) and name.endswith(".json") and not name.startswith(".")
    ]


def _sweep_in(
    folder: Path, names: list[str], job: str | None, problems: list[Problem]
) -> Sweep | None:
    """What the job's sweep log says, if it has one."""
    by_job = sweep_logs(names)
    if not by_job:
        return None
    if job not in by_job and len(by_job) > 1:
        message = f"holds the logs of several jobs: {', '.join(by_job)}"
        problems.append(Problem(message, "pick one of them with --job", file=str(folder)))
        return None
    if job is None or job not in by_job:
        [job] = by_job
    try:
        return read_sweep(folder / by_job[job], job)
    except OSError as error:
        problems.append(_cannot_read(folder / by_job[job], error))
        return None


def _cannot_read(path: Path, error: OSError) -> Problem:
    message = f"cannot be read: {error.strerror or error}"
    return Problem(message, "make it readable, and audit again", file=str(path))

"""Finds and reads all that the audited folder holds: receipts, and perhaps srtctl's logs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.operations.audit.receipt_files import ReceiptFile, read_receipts
from vllm_patchkit.operations.audit.results import Receipt
from vllm_patchkit.runtime.errors import Problem
from vllm_patchkit.runtime.receipts import PREFIX
from vllm_patchkit.srtctl.logs import (
    LOG_FOLDER,
    RECEIPTS_FOLDER,
    Log,
    Sweep,
    is_srtctl_log,
    read_logs,
    read_sweep,
    sweep_logs,
)


@dataclass(frozen=True)
class FolderContents:
    """What a folder held at one moment. `problems` are about what could not be read."""

    receipts: list[ReceiptFile]
    unreadable: list[Receipt]
    has_logs: bool
    logs: list[Log]
    sweep: Sweep | None
    problems: list[Problem]


@dataclass(frozen=True)
class _FolderListing:
    """The names in a folder. There are none if it does not exist, or has a `problem`."""

    folder: Path
    names: list[str]
    problem: Problem | None = None

    @property
    def has_logs(self) -> bool:
        """Whether this is srtctl's log folder."""
        return any(map(is_srtctl_log, self.names))

    def json_files(self, prefix: str = "") -> list[Path]:
        """The JSON files whose names start with `prefix`, without hidden ones."""
        return [
            self.folder / name
            for name in self.names
            if name.startswith(prefix) and name.endswith(".json") and not name.startswith(".")
        ]


def read_folder(folder: Path, job: str | None) -> FolderContents:
    """Reads a folder of receipts, srtctl's log folder, or the folder that holds that as `logs`."""
    places = [folder]
    listing = _list(folder)
    problems = [listing.problem]
    if not listing.has_logs:
        inner = _list(folder / LOG_FOLDER)
        problems.append(inner.problem)
        if inner.has_logs or RECEIPTS_FOLDER in inner.names:
            places.append(inner.folder)
            listing = inner

    # The logs are read first, so that each receipt that they name has been written.
    sweep = None
    logs = []
    if listing.has_logs:
        sweep, problem = _sweep_in(listing, job)
        problems.append(problem)
        logs = read_logs(listing.folder, listing.names, sweep)

    # Beside logs, the other JSON files are the job's own, and may be half written.
    prefix = PREFIX if listing.has_logs else ""
    paths = []
    for place in places:
        top, subfolder = _list(place), _list(place / RECEIPTS_FOLDER)
        paths += top.json_files(prefix) + subfolder.json_files()
        problems += [top.problem, subfolder.problem]
    receipts, unreadable = read_receipts(paths)
    distinct_problems = {str(problem): problem for problem in problems if problem}
    return FolderContents(
        receipts=list(dict.fromkeys(receipts)),
        unreadable=unreadable,
        has_logs=listing.has_logs,
        logs=logs,
        sweep=sweep,
        problems=list(distinct_problems.values()),
    )


def _list(folder: Path) -> _FolderListing:
    try:
        return _FolderListing(folder, sorted(os.listdir(folder)))
    except (FileNotFoundError, NotADirectoryError):
        return _FolderListing(folder, [])
    except OSError as error:
        return _FolderListing(folder, [], _cannot_read(folder, error))


def _sweep_in(listing: _FolderListing, job: str | None) -> tuple[Sweep | None, Problem | None]:
    """What the job's sweep log says, if it has one, or else the problem with that log."""
    name_by_job = sweep_logs(listing.names)
    if not name_by_job:
        return None, None
    if job is None or job not in name_by_job:
        if len(name_by_job) > 1:
            message = f"holds the logs of several jobs: {', '.join(name_by_job)}"
            return None, Problem(message, "pick one of them with --job", file=str(listing.folder))
        [job] = name_by_job
    path = listing.folder / name_by_job[job]
    try:
        return read_sweep(path, job), None
    except OSError as error:
        return None, _cannot_read(path, error)


def _cannot_read(path: Path, error: OSError) -> Problem:
    message = f"cannot be read: {error.strerror or error}"
    return Problem(message, "make it readable, and audit again", file=str(path))

"""Finds and reads all that the audited folder holds: receipts, and perhaps srtctl's logs."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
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

_CLOCK_SKEW = 2  # the seconds by which a node's clock may be behind that of Slurm's controller


@dataclass(frozen=True)
class RunStart:
    """When a job's present run began, in seconds since 1970, and whether it was requeued."""

    time: float
    is_rerun: bool = False

    def is_after(self, time_ns: int) -> bool:
        return time_ns / 1e9 < self.time - _CLOCK_SKEW


@dataclass(frozen=True)
class FolderContents:
    """What a folder held at one moment. `problems` are about what could not be read."""

    receipts: list[ReceiptFile]
    unreadable: list[Receipt]
    has_logs: bool
    logs: list[Log]
    sweep: Sweep | None
    problems: list[Problem]
    earlier_receipts: int = 0  # how many were left out, as those of an earlier run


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


def read_folder(folder: Path, job: str | None, start: RunStart | None = None) -> FolderContents:
    """Reads a folder of receipts, srtctl's log folder, or the folder that holds that as `logs`.

    A job that is requeued, or gets an old job's id, finds that run's files in its folder. With
    `start`, they are left out.
    """
    contents = _read(folder, job)
    if start is None:
        return contents
    earlier = {receipt.file for receipt in contents.receipts if start.is_after(receipt.time_ns)}
    # The times of logs are a file server's, so they are trusted only where they are needed.
    if not earlier and not start.is_rerun:
        return contents
    contents = _read(folder, job, start, earlier)
    receipts = [receipt for receipt in contents.receipts if receipt.file not in earlier]
    return replace(contents, receipts=receipts, earlier_receipts=len(earlier))


def _read(
    folder: Path, job: str | None, start: RunStart | None = None, earlier: Collection[str] = ()
) -> FolderContents:
    """The folder's contents, without logs from before `start` and their `earlier` receipts."""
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
        current = _written_since(listing, start) if start else listing
        sweep, problem = _sweep_in(current, job)
        problems.append(problem)
        logs = read_logs(current.folder, current.names, sweep, earlier)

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


def _written_since(listing: _FolderListing, start: RunStart) -> _FolderListing:
    names = []
    for name in listing.names:
        with suppress(OSError):
            if start.is_after((listing.folder / name).stat().st_mtime_ns):
                continue
        names.append(name)
    return replace(listing, names=names)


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

"""Reads srtctl's logs: which containers a job has, and what their setup scripts printed.

All that is known here about srtctl's file names and wording is in the patterns below.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

LOG_FOLDER = "logs"  # within a job's output folder; a container sees it as /logs
RECEIPTS_FOLDER = "patchkit"  # within that
RECEIPTS = f"/{LOG_FOLDER}/{RECEIPTS_FOLDER}"

# The roles that srtctl's logs give a task.
WORKER = "worker"
FRONTEND = "frontend"
CLIENT = "client"

_SWEEP_LOG = re.compile(r"sweep_(?P<job>\d+)\.log")
_WORKER_LOG = re.compile(r"(?P<node>.+)_[a-z]+_w\d+(_e\d+)?\.out")  # _eN is a spare engine's
_FRONTEND_LOG = re.compile(r"(?P<node>.+)_frontend_\d+\.out")
# These run the setup script on some branches of srtctl only.
_ROUTER_LOG = re.compile(r"(?P<node>.+)_[a-z-]*router_\d+\.out")
_CLIENT_LOGS = ("eval.out", "benchmark.out")

# Lines of the sweep log, which the program that starts the containers writes.
_SWEEP_LINE = re.compile(
    r"(?P<banner>Sweep Orchestrator|Starting backend workers)$"
    r"|Starting (?P<engine>[\w.-]+) backend workers$"
    r"|Starting (?P<mode>[a-z]+) worker (?P<worker>\d+)( shadow engine (?P<spare>\d+))?"
    r" on (?P<worker_node>\S+)$"
    r"|Starting dynamo frontend (?P<frontend>\d+) on (?P<frontend_node>\S+)"
    r"|Started (?P<total>\d{1,9}) worker processes$"
    r"|(?P<next_stage>Starting frontend layer$|Server is healthy)"
    r"|(?P<end>(?P<success>Sweep completed successfully)|Sweep failed \(exit code)"
)
_SWEEP_WORDS = (b"Sweep ", b"Starting ", b"Started ", b"Server is healthy")

# Lines of a container's log. After a quote, the words are those of a command that bash traces.
_SCRIPT_STARTS = re.compile(r"(?<!['\"])Running setup script: (?P<path>.+?)( \(fallback .*)?$")
_SCRIPT_IS_MISSING = re.compile(r"(?<!['\"])WARNING: (?P<path>/.+?)( or /.+)? not found$")
_RECEIPT_IS_LEFT = re.compile(r"vllm-patchkit: task \S+ left the receipt (?P<file>\S+?\.json)")
_CONTAINER_WORDS = (b"Running setup script: ", b"WARNING: /", b"vllm-patchkit: task ")

_BLOCK = 1 << 20
_LONGEST_LINE = 4096
# How many more blocks of a log are read once all its known setup scripts have ended.
_SPARE_BLOCKS = 4


@dataclass(frozen=True)
class Sweep:
    """What a sweep log says.

    `containers` has the number of containers that write to each log: with data parallelism,
    several workers share one. `workers` is srtctl's own count, in which those count as one. It is
    None until all workers have been started. `engines` has the engine of each worker's log, which
    only srtctl 2 names.
    """

    job: str
    containers: Counter[str]
    workers: int | None
    has_ended: bool
    engines: dict[str, str]


@dataclass(frozen=True)
class Log:
    """The log of one or more containers that should have run the setup script."""

    name: str
    role: str | None
    node: str | None
    containers: int
    exists: bool = True
    is_empty: bool = False
    error: str | None = None
    scripts_started: int = 0
    script_is_missing: bool = False
    receipts: tuple[str, ...] = ()


def is_srtctl_log(name: str) -> bool:
    """Whether a file of this name shows that its folder is srtctl's log folder."""
    return any(pattern.fullmatch(name) for pattern in (_SWEEP_LOG, _WORKER_LOG, _FRONTEND_LOG))


def job_of_folder(folder: str) -> str | None:
    """The job whose output folder or log folder this is, to judge by its path."""
    path = Path(os.path.abspath(folder))
    name = path.parent.name if path.name == LOG_FOLDER else path.name
    return name if name.isdecimal() else None


def has_sweep_log(folder: str, job: str) -> bool:
    """Whether this is the job's output folder or log folder, to judge by what it holds."""
    name = f"sweep_{job}.log"
    return any(os.path.exists(os.path.join(folder, inner, name)) for inner in ("", LOG_FOLDER))


def sweep_logs(names: Sequence[str]) -> dict[str, str]:
    """The names of the sweep logs among these, by job."""
    name_by_job = {}
    for name in names:
        if match := _SWEEP_LOG.fullmatch(name):
            name_by_job[match["job"]] = name
    return name_by_job


def read_sweep(path: Path, job: str) -> Sweep | None:
    """What a sweep log says, or None if it has none of srtctl's known lines. Raises OSError."""
    is_empty = path.stat().st_size == 0  # srtctl has yet to write it
    lines: list[re.Match[str]] = []
    for block in _blocks(path):
        for line in _lines_with(_SWEEP_WORDS, block):
            if match := _SWEEP_LINE.search(line):
                if match["banner"]:  # A job that was requeued may add to its earlier log.
                    lines.clear()
                lines.append(match)
    if not lines and not is_empty:
        return None
    return _sweep_of(job, lines)


def _sweep_of(job: str, lines: Sequence[re.Match[str]]) -> Sweep:
    """What the known lines of one run say."""
    containers: Counter[str] = Counter()
    engines = {}
    engine = None
    totals = []
    for line in lines:
        if line["engine"]:
            engine = line["engine"]
        elif line["worker"]:
            spare = f"_e{line['spare']}" if line["spare"] else ""
            log = f"{line['worker_node']}_{line['mode']}_w{line['worker']}{spare}.out"
            containers[log] += 1
            if engine:
                engines[log] = engine
        elif line["frontend"]:
            containers[f"{line['frontend_node']}_frontend_{line['frontend']}.out"] += 1
        elif line["total"]:
            totals.append(int(line["total"]))
    # srtctl 2 may start and count each role by itself, so only a later stage shows the last one.
    has_gone_on = any(line["next_stage"] or line["frontend"] or line["success"] for line in lines)
    workers = sum(totals) if totals and (engine is None or has_gone_on) else None
    return Sweep(job, containers, workers, any(line["end"] for line in lines), engines)


def read_logs(
    folder: Path, names: Sequence[str], sweep: Sweep | None, earlier: Collection[str] = ()
) -> list[Log]:
    """The logs whose containers should have run the script, with those that are not there yet.

    `earlier` are the receipts of an earlier run of the job, to whose logs Slurm may have appended.
    """
    started = sweep.containers if sweep else Counter()
    logs = []
    for name in sorted({*names, *started}):
        if not name.endswith(".out") or name.startswith("."):
            continue
        containers = started[name]
        if _WORKER_LOG.fullmatch(name) or _FRONTEND_LOG.fullmatch(name):
            containers = max(containers, 1)
        if name in names:
            log = _read_log(folder / name, containers, earlier)
        else:
            log = Log(name, *_role_and_node(name), containers, exists=False)
        if log.containers or log.receipts:
            logs.append(log)
    return logs


def _role_and_node(name: str) -> tuple[str | None, str | None]:
    if match := _WORKER_LOG.fullmatch(name):
        return WORKER, match["node"]
    if match := _FRONTEND_LOG.fullmatch(name) or _ROUTER_LOG.fullmatch(name):
        return FRONTEND, match["node"]
    if name in _CLIENT_LOGS:
        return CLIENT, None
    return None, None


def _read_log(path: Path, containers: int, earlier: Collection[str]) -> Log:
    """Reads one log. `containers` is the least number of containers that write to it."""
    role, node = _role_and_node(path.name)
    try:
        is_empty = path.stat().st_size == 0
        scripts, missing, receipts = _script_lines(path, containers, earlier)
    except FileNotFoundError:
        return Log(path.name, role, node, containers, exists=False)
    except OSError as error:
        return Log(path.name, role, node, containers, error=error.strerror or str(error))
    return Log(
        path.name,
        role,
        node,
        max(containers, len(scripts)),
        is_empty=is_empty,
        scripts_started=len(scripts),
        script_is_missing=bool(missing),
        receipts=tuple(receipts),
    )


def _script_lines(
    path: Path, containers: int, earlier: Collection[str]
) -> tuple[list[str], list[str], list[str]]:
    """The setup scripts that a log names, those that were not found, and its receipts."""
    scripts: list[str] = []
    missing: list[str] = []
    receipts: list[str] = []
    blocks_since_the_end = 0
    for block in _blocks(path):
        for line in _lines_with(_CONTAINER_WORDS, block):
            if match := _RECEIPT_IS_LEFT.search(line):
                if match["file"] in earlier:
                    del scripts[-1:]
                else:
                    receipts.append(match["file"])
            elif match := _SCRIPT_STARTS.search(line):
                scripts.append(match["path"])
            elif (match := _SCRIPT_IS_MISSING.search(line)) and match["path"] in scripts:
                missing.append(match["path"])
        if missing or len(receipts) >= max(containers, len(scripts)):
            blocks_since_the_end += 1
        if blocks_since_the_end > _SPARE_BLOCKS:
            break
    return scripts, missing, receipts


def _blocks(path: Path) -> Iterator[bytes]:
    """A file up to its present size, in blocks that cut no line of ordinary length."""
    if path.exists() and not path.is_file():
        raise OSError(0, "it is not a regular file")
    with path.open("rb") as stream:
        left = os.fstat(stream.fileno()).st_size
        rest = b""
        while left and (data := stream.read(min(_BLOCK, left))):
            left -= len(data)
            data = rest + data.replace(b"\r", b"\n")
            end = data.rfind(b"\n") + 1
            yield data[:end]
            # Of a longer line only the end is kept, and that is where a message would be.
            rest = data[end:][-_LONGEST_LINE:]
        yield rest


def _lines_with(words: Sequence[bytes], block: bytes) -> Iterator[str]:
    """The lines that have one of the words, in order.

    Each starts one byte before its word, so that a pattern can see a quote there.
    """
    for position in sorted(each for word in words for each in _positions(word, block)):
        start = max(position - 1, 0)
        line = block[start : start + _LONGEST_LINE].lstrip(b"\n").partition(b"\n")[0]
        yield line.decode(errors="replace").rstrip()


def _positions(word: bytes, block: bytes) -> Iterator[int]:
    position = block.find(word)
    while position >= 0:
        yield position
        position = block.find(word, position + 1)

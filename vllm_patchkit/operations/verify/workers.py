"""Calls a function on many items, in a worker process for each of the machine's cores.

A worker is a new Python. `multiprocessing` would fork, which is not safe in a program with threads,
or else run the caller's script again.
"""

from __future__ import annotations

import gc
import logging
import math
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, TypeVar

from vllm_patchkit.model.options import Progress
from vllm_patchkit.model.progress import progress_log
from vllm_patchkit.operations.verify import toolkit
from vllm_patchkit.runtime.errors import PatchkitError, Problem, SystemFailureError
from vllm_patchkit.runtime.variables import setting

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_WORKERS = 8
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
# A worker leaves Ctrl-C to its parent, and takes the parent's sys.path to load the same patchkit.
_WORKER = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from {__name__} import serve
serve(int(sys.argv[1]))
"""


def usable_cores() -> int:
    """How many cores to use: no more than this process's affinity and its container allow."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # without a limit, the quota is the word "max"
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return min(cores, _MOST_WORKERS)


def map_in_workers(
    function: Callable[[_Item, Progress], _Result], items: Sequence[_Item], progress: Progress
) -> list[_Result | PatchkitError]:
    """The function's result for each item, in order. An error stands for one whose worker died.

    `progress` is called in this process. So is the function, where no worker can start.
    """
    results: dict[int, _Result | PatchkitError] = {}
    pending = deque(enumerate(items))
    with ExitStack() as cleanup:
        workers = _start_workers(function, min(len(items), usable_cores()), cleanup)
        while workers:
            ready = wait([worker.connection for worker in workers])
            for worker in [each for each in workers if each.connection in ready]:
                kind, value = worker.receive()
                if kind == "progress":
                    progress(*value)
                    continue
                if kind == "log":
                    progress_log.info("%s", value)
                    continue
                if worker.index is not None:
                    results[worker.index] = value
                if kind == "died" or not pending:
                    workers.remove(worker)
                else:
                    worker.begin(*pending.popleft())
    for index, item in pending:
        results[index] = function(item, progress)
    return [results[index] for index in range(len(items))]


def _start_workers(function: object, count: int, cleanup: ExitStack) -> list[_Worker]:
    """Up to `count` workers, which `cleanup` ends. With PATCHKIT_DEBUG, errors must rise here."""
    if count < 2 or setting("debug") or not sys.executable or hasattr(sys, "frozen"):
        return []
    workers = []
    # There may be a limit on processes, or a caller's own kind of path among the options.
    with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
        job = pickle.dumps((toolkit.LOADED_TOOLKIT, function))
        for _ in range(count):
            workers.append(cleanup.enter_context(closing(_Worker())))
    for worker in workers:
        with suppress(OSError):  # `receive` finds out that it has died
            worker.connection.send_bytes(job)
    return workers


class _Worker:
    """One worker process, as its parent sees it. `index` is that of its item, once it has one."""

    def __init__(self) -> None:
        self.index: int | None = None
        self.connection, theirs = Pipe()
        path = [*map(str, sys.path), str(toolkit.PACKAGE.parent)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER, str(theirs.fileno()), *path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def begin(self, index: int, item: object) -> None:
        """Gives it an item to work on."""
        self.index = index
        with suppress(OSError):  # `receive` finds out that it has died
            self.connection.send(item)

    def receive(self) -> tuple[str, Any]:
        """Its next message: "ready", "progress", "log", "result" or "died", with a value."""
        try:
            kind, value = self.connection.recv()
        except (EOFError, OSError):
            reason = f"a worker process ended in the middle of a target ({self._process.wait()})"
            remedy = "run again; if memory ran out, allow fewer cores, as with `taskset -c 0`"
            return "died", SystemFailureError(Problem(reason, remedy))
        return kind, value

    def close(self) -> None:
        """Ends it at once, whatever it is doing."""
        self._process.kill()
        self._process.wait()
        self.connection.close()


class _ParentsLog(logging.Handler):
    """Passes a worker's lines of `progress_log` on to its parent."""

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        self._connection.send(("log", record.getMessage()))


def serve(descriptor: int) -> None:
    """The main function of a worker. It ends with an error when its parent is gone."""
    gc.set_threshold(1_000_000)  # syntax trees have many objects, and leave no garbage
    connection = Connection(descriptor)
    parents_toolkit, function = connection.recv()
    if parents_toolkit != toolkit.LOADED_TOOLKIT:
        return  # another version has been installed since the parent started

    def progress(*arguments: object) -> None:
        connection.send(("progress", arguments))

    progress_log.addHandler(_ParentsLog(connection))
    progress_log.setLevel(logging.INFO)
    connection.send(("ready", None))
    while True:
        connection.send(("result", function(connection.recv(), progress)))

"""Makes plans on the machine's cores, in worker processes that ask this one for each file.

A worker is a new Python. `multiprocessing` would fork, which is not safe in a program with threads,
or else run the caller's script again.
"""

from __future__ import annotations

import gc
import math
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vllm_patchkit.operations.verify import toolkit
from vllm_patchkit.operations.verify.questions import Ask, Job, Question
from vllm_patchkit.planner.plan import Plan
from vllm_patchkit.runtime.errors import Problem, SystemFailureError

if TYPE_CHECKING:
    from vllm_patchkit.planner.linkcheck import Summaries

_MOST_WORKERS = 8
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
# Work is counted in bytes of source. Up to this much takes less time than starting a worker.
_WORK_WITHOUT_WORKERS = 500_000
_WORK_PER_PLAN = 10_000
_SUMMARISED_BYTES_KEPT = 24 << 20
_SECONDS_TO_START = 60
# A worker leaves Ctrl-C to its parent, and takes the parent's sys.path to load the same patchkit.
_WORKER = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = sys.argv[2:]
from {__name__} import serve
serve(int(sys.argv[1]))
"""
# In one process, threads plan one at a time: `ast.parse` is not safe in threads on Python 3.11,
# and neither is `warnings.catch_warnings`.
_PLANNING_LOCK = threading.Lock()


def usable_cores() -> int:
    """How many cores to use: no more than this process's affinity and its container allow."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):  # without a limit, the quota is the word "max"
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return min(cores, _MOST_WORKERS)


class Workers:
    """Runs the jobs of many threads. Workers start when there is enough to do."""

    def __init__(self) -> None:
        self.cores = usable_cores()
        self._free_cores = threading.Semaphore(self.cores)
        self._lock = threading.Lock()
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._work = 0
        self._can_start = self.cores > 1 and bool(sys.executable) and not hasattr(sys, "frozen")
        self._is_closed = False

    def run(self, job: Job, ask: Ask, size: int) -> Plan:
        """The job's plan. `size` is that of its files. `ask` is called in the calling thread."""
        with self._lock:
            self._require_open()
            self._work += size + _WORK_PER_PLAN
            is_worth_a_worker = self._work > _WORK_WITHOUT_WORKERS
        if is_worth_a_worker:
            with self._free_cores, self._borrow_worker() as worker:
                if worker:
                    return worker.run(job, ask)
        return self._run_here(job, ask)

    def close(self) -> None:
        """Ends the workers at once, whatever they are doing."""
        with self._lock:
            self._is_closed = True
        for worker in self._all:
            worker.end()

    def _require_open(self) -> None:
        if self._is_closed:
            raise SystemFailureError(Problem("verify was interrupted", "run it again"))

    @contextmanager
    def _borrow_worker(self) -> Iterator[_Worker | None]:
        """An idle worker or a new one, for one job. None if none can be started."""
        worker = self._take_worker()
        if worker and not worker.is_usable:
            self._can_start = False
            worker.end()
            worker = None
        if worker is None:
            yield None
            return
        try:
            yield worker
        except BaseException:
            worker.end()  # it may be in the middle of its job
            raise
        with self._lock:
            self._idle.append(worker)

    def _take_worker(self) -> _Worker | None:
        with self._lock:
            self._require_open()
            if self._idle:
                return self._idle.pop()
            if self._can_start:
                with suppress(OSError):  # such as a limit on the number of processes
                    self._all.append(_Worker())
                    return self._all[-1]
        return None

    @cached_property
    def _summaries(self) -> Summaries:
        return _new_summaries()

    def _run_here(self, job: Job, ask: Ask) -> Plan:
        """The job's plan, made in this process."""

        def ask_unlocked(question: Question) -> Any:
            """Lets another thread plan while this one waits for the network."""
            self._require_open()
            _PLANNING_LOCK.release()
            try:
                return ask(question)
            finally:
                _PLANNING_LOCK.acquire()

        with _PLANNING_LOCK:
            self._summaries.trim(_SUMMARISED_BYTES_KEPT)
            return job.run(ask_unlocked, self._summaries)


class _Worker:
    """One worker process, as its parent sees it."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        path = [*map(str, sys.path), str(toolkit.PACKAGE.parent)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _WORKER, str(theirs.fileno()), *path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    @cached_property
    def is_usable(self) -> bool:
        """Whether it has started, and runs the same code as this process."""
        try:
            if not self._connection.poll(_SECONDS_TO_START):
                return False
            return bool(self._connection.recv() == toolkit.LOADED_TOOLKIT)
        except (EOFError, OSError):
            return False

    def run(self, job: Job, ask: Ask) -> Plan:
        """Sends the job, and answers the worker's questions until it sends the plan."""
        reply = self._exchange(job)
        while isinstance(reply, Question):
            reply = self._exchange(ask(reply))
        if isinstance(reply, Exception):
            raise reply
        return reply

    def end(self) -> None:
        self._process.kill()
        self._process.wait()

    def _exchange(self, message: object) -> Question | Plan | Exception:
        try:
            self._connection.send(message)
            reply: Question | Plan | Exception = self._connection.recv()
        except (EOFError, OSError):
            self.end()
            reason = f"a worker process ended in the middle of a plan ({self._process.returncode})"
            remedy = "run again; if memory ran out, allow fewer cores, as with `taskset -c 0`"
            raise SystemFailureError(Problem(reason, remedy)) from None
        return reply


def serve(descriptor: int) -> None:
    """The main function of a worker. It ends with an error when its parent is gone."""
    gc.set_threshold(100_000)  # syntax trees have many objects, and leave no garbage
    connection = Connection(descriptor)
    summaries = _new_summaries()

    def ask(question: Question) -> Any:
        connection.send(question)
        return connection.recv()

    connection.send(toolkit.LOADED_TOOLKIT)
    while True:
        job = connection.recv()
        try:
            connection.send(job.run(ask, summaries))
        except Exception as error:  # noqa: BLE001 (the parent raises it)
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            connection.send(error)
        summaries.trim(_SUMMARISED_BYTES_KEPT)


def _new_summaries() -> Summaries:
    # Imported late, since a run that finds every verdict in the cache needs no link check.
    from vllm_patchkit.planner.linkcheck import Summaries

    return Summaries()

"""`verify` in worker processes: the same verdicts, and no worker that outlives it."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from tests.support.catalogs import replace
from tests.support.cli import run
from vllm_patchkit import Options
from vllm_patchkit.operations.verify import questions, toolkit, verify, workers
from vllm_patchkit.operations.verify.threads import SharedTree

A = "vllm/a.py"
# A script with no `__main__` guard and with a thread, which is told to use workers for everything.
SCRIPT = """
import sys, threading, time
from vllm_patchkit import Options, verify
from vllm_patchkit.operations.verify import questions, workers

print("started", flush=True)
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
workers.usable_cores = lambda: 2
workers._WORK_WITHOUT_WORKERS = 0
questions.make_plan = None
{more}
result = verify([sys.argv[1]], Options(catalogs=[sys.argv[2]], builtin_catalog=False))
print(*(patch.state for patch in result.results[0].patches))
"""
STALL = """
def exchange(worker, message):
    print(worker._process.pid, flush=True)
    time.sleep(600)
workers._Worker._exchange = exchange
"""


@pytest.fixture
def options(site, catalog):
    site.install({A: "x = 1\ny = 2\n", "vllm/folder.py/a": ""})
    catalog.patch("applies", replace("x = 1", "x = 2"))
    catalog.patch("broken", replace("x = 1", "x = nothing"))
    catalog.patch("download", {"file": A, "overlay": f"github:a/b@{'a' * 40}"})
    catalog.patch("fixed", replace("y = 1", "y = 2"))
    catalog.patch("folder", replace("x = 1", "x = 2", file="vllm/folder.py"))
    catalog.manifest("m", ["applies"], versions=">=9")
    return Options(catalogs=[catalog], builtin_catalog=False)


@pytest.fixture
def started(monkeypatch):
    """Has workers make every plan. Gives the list of those that were started."""
    found = []

    class Noted(workers._Worker):
        def __init__(self):
            super().__init__()
            found.append(self._process)

    monkeypatch.setattr(workers, "_Worker", Noted)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "_WORK_WITHOUT_WORKERS", 0)
    monkeypatch.setenv("PATCHKIT_CACHE_LIMIT", "0")
    return found


def test_workers_reach_the_verdicts_of_this_process(site, options, started, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(questions, "make_plan", None)
        in_workers = verify([site], options).to_json()
    assert 1 <= len(started) <= 2
    assert all(process.returncode is not None for process in started)
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    assert verify([site], options).to_json() == in_workers
    assert "error" not in in_workers


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "executable", "/absent/python"),
        (workers, "_WORKER", "raise SystemExit(1)"),
        (toolkit, "LOADED_TOOLKIT", "older than the one that a worker would load"),
    ],
)
def test_without_a_usable_worker_it_plans_here(
    site, options, started, monkeypatch, owner, name, value
):
    monkeypatch.setattr(owner, name, value)
    monkeypatch.delattr(workers._Worker.__base__, "run")
    [report] = verify([site], options).results
    assert (report.error, report.patches[0].state) == (None, "applies")


def test_a_worker_that_dies_fails_its_target(site, options, started, monkeypatch):
    answer = questions.Answerer.answer

    def kill_first(self, question):
        for process in started:
            process.kill()
        return answer(self, question)

    for name in ("broken", "download", "fixed", "folder"):
        (options.catalogs[0].root / f"patches/{name}/patch.toml").unlink()
        (options.catalogs[0].root / f"patches/{name}").rmdir()
    monkeypatch.setattr(questions.Answerer, "answer", kill_first)
    result = verify([site], options)
    assert result.exit_code == 4
    assert "a worker process ended" in str(result.results[0].error)


def test_a_script_without_a_main_guard_runs_once(site, catalog, options, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.format(more=""))
    result = run(sys.executable, script, site, catalog).exits(0)
    assert result.out == "started\napplies conflict unknown fixed conflict\n"


def test_ctrl_c_ends_it_and_its_workers(site, catalog, options):
    # A test that runs in the background may have been told to ignore the signal.
    more = f"{STALL}\nimport signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", SCRIPT.format(more=more), site, catalog]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            worker = int(process.stdout.readline())
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_a_tree_is_read_in_the_thread_that_opened_it():
    class Index:
        def names(self, folder):
            return [database.execute("select ?", [folder]).fetchone()[0]]

    with closing(sqlite3.connect(":memory:")) as database:
        tree = SharedTree(Index())

        def names(folder):
            assert threading.current_thread() is not threading.main_thread()
            return tree.names(folder)

        assert tree.map_in_threads(names, "abc", 2) == [["a"], ["b"], ["c"]]
        with pytest.raises(sqlite3.ProgrammingError):
            tree.map_in_threads(names, ["a", object(), "c", "d"], 2)


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 4), ("150000 100000", 2), ("", 4)])
def test_it_uses_no_more_cores_than_it_may(quota, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(workers, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 5}, raising=False)
    assert workers.usable_cores() == cores

"""`verify` in worker processes: the same results, and no worker that outlives it."""

import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support.catalogs import replace
from tests.support.cli import CHECKOUT, run
from vllm_patchkit import Options
from vllm_patchkit.model.options import silent
from vllm_patchkit.operations.verify import plans, toolkit, verify, workers

A = "vllm/a.py"
# A script with no `__main__` guard and with a thread. It could not plan in its own process.
SCRIPT = """
import sys, threading, time
from vllm_patchkit import Options, verify
from vllm_patchkit.operations.verify import plans, workers

print("started", flush=True)
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
workers.usable_cores = lambda: 2
plans.make_plan = None
result = verify([sys.argv[1]] * 2, Options(catalogs=[sys.argv[2]], builtin_catalog=False))
print(*(patch.state for patch in result.results[1].patches))
"""
# A test that runs in the background may have been told to ignore the signal.
STALLING_SCRIPT = f"""
import signal
from {__name__} import stall, workers

signal.signal(signal.SIGINT, signal.default_int_handler)
workers.usable_cores = lambda: 2
workers.map_in_workers(stall, [1, 2], lambda pid: print(pid, flush=True))
"""


def stall(_item, progress):
    progress(os.getpid())
    time.sleep(600)


def process_id(item, progress):
    if item == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    progress(item, 1, None)
    return os.getpid()


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(workers, "_CPU_QUOTA", CHECKOUT / "absent")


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


def test_workers_give_the_results_of_this_process(site, options, monkeypatch, tmp_path):
    targets = [site, tmp_path / "absent", site]
    with monkeypatch.context() as patched:
        patched.setattr(plans, "make_plan", None)
        in_workers = verify(targets, options).to_json()
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    assert verify(targets, options).to_json() == in_workers
    assert ["error" in result for result in in_workers["results"]] == [False, True, False]


def test_progress_is_called_here_and_the_workers_end():
    calls = []
    pids = workers.map_in_workers(process_id, "abcde", lambda *call: calls.append(call))
    assert sorted(calls) == [(item, 1, None) for item in "abcde"]
    assert len(set(pids)) <= 2
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "executable", "/absent/python"),
        (workers, "_WORKER", "raise SystemExit(1)"),
        (toolkit, "LOADED_TOOLKIT", "older than the one that a worker would load"),
    ],
)
def test_without_a_usable_worker_it_works_here(monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    assert workers.map_in_workers(process_id, "ab", silent) == [os.getpid()] * 2


def test_what_cannot_be_sent_to_a_worker_is_done_here():
    assert workers.map_in_workers(lambda item, _: item, "ab", silent) == ["a", "b"]


def test_a_worker_that_dies_fails_only_its_own_target():
    died, *others = workers.map_in_workers(process_id, ["die", "a", "b"], silent)
    assert died.exit_code == 4
    assert "a worker process ended" in str(died)
    assert [type(pid) for pid in others] == [int, int]


def test_a_script_without_a_main_guard_runs_once(site, catalog, options, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    result = run(sys.executable, script, site, catalog).exits(0)
    assert result.out == "started\napplies conflict unknown fixed conflict\n"


def test_ctrl_c_ends_it_and_its_workers():
    command = [sys.executable, "-c", STALLING_SCRIPT]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=CHECKOUT, **pipes) as process:
        try:
            worker = int(process.stdout.readline())
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 4), ("150000 100000", 2), ("", 4)])
def test_it_uses_no_more_cores_than_it_may(quota, cores, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(workers, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 5}, raising=False)
    assert workers.usable_cores() == cores

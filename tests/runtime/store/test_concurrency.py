"""Many runs on one root. ROUNDS=30 runs the long form."""

import fcntl
import os
import subprocess

import pytest

from tests.runtime.store.scenario import SELECTIONS, Scenario
from tests.support.cli import COMMAND, patchkit
from tests.support.sites import MNNVL, MSA, Site

ROUNDS = int(os.environ.get("ROUNDS", "2"))


def at_once(commands):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen([COMMAND, *command], **pipes) for command in commands]
    outputs = [process.communicate()[0] for process in processes]
    for process, output in zip(processes, outputs, strict=True):
        assert process.returncode == 0, output
    return outputs


def test_sixteen_runs_all_start_their_server_on_the_right_bytes(vllm_024, tmp_path):
    alone = Site(tmp_path / "alone").install_release("0.24.0")
    patchkit("apply", "--target", alone, "--ignore-fixed").exits(0)
    server = ["cat", vllm_024.root / MNNVL, vllm_024.root / MSA]
    for _ in range(ROUNDS):
        outputs = at_once([["apply", "--target", vllm_024, "--ignore-fixed", "--", *server]] * 16)
        assert all(output.endswith(alone.read(MNNVL) + alone.read(MSA)) for output in outputs)
        assert sum("2 files changed" in output for output in outputs) == 1
        patchkit("revert", "--target", vllm_024).exits(0).says("2 files restored")


def test_rival_selections_and_readers_leave_one_whole_selection(tmp_path):
    scenario = Scenario(tmp_path)
    reader = ["status", *scenario.arguments("first")[1:]]
    for _ in range(ROUNDS):
        at_once([*map(scenario.arguments, SELECTIONS), reader] * 4)
        assert scenario.sources() in scenario.expected.values()
        scenario.reach("none")
        scenario.assert_is("none")


@pytest.mark.parametrize(("goal", "code"), [("second", 4), ("first", 0)])
def test_a_held_lock_times_out_unless_there_is_nothing_to_do(tmp_path, goal, code):
    scenario = Scenario(tmp_path).reset("first")
    with (scenario.site.root / ".vllm-patchkit/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        result = patchkit(*scenario.arguments(goal), "--lock-timeout", "0.2").exits(code)
    assert ("been writing here" in result.text) == bool(code)
    scenario.assert_is("first")

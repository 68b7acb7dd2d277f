"""A real process is killed, or refused, at every system call that writes."""

import compileall
import re
from collections import Counter
from contextlib import suppress

import pytest

from tests.runtime.store.scenario import Scenario
from tests.support.cli import CHECKOUT, COMMAND
from tests.support.forking import run_under_strace
from tests.support.system import needs
from vllm_patchkit import ConflictError, status

pytestmark = needs("strace")

TAKE_SPACE = "write,fsync,?mkdir,?mkdirat,?link,?linkat"
WRITING = f"{TAKE_SPACE},openat,fchmod,fchown,flock,/^rename,/^unlink,?rmdir"
JOURNEYS = [("none", "first"), ("first", "second"), ("second", "none")]


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    # Each run must make the same calls, so none may find bytecode that another lacked.
    compileall.compile_dir(CHECKOUT / "vllm_patchkit", quiet=1)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return Scenario(tmp_path)


def traced(scenario, goal, *injections):
    """Runs the command under strace. Gives its exit code and its calls."""
    log = scenario.site.root.with_name("trace")
    faults = [word for injection in injections for word in ("-e", f"inject={injection}")]
    options = ["-o", log, "-e", f"trace={WRITING}", *faults]
    process = run_under_strace(options, [COMMAND, *scenario.arguments(goal)])
    assert b"Traceback" not in process.stderr, process.stderr
    return process.returncode, re.findall(r"(?m)^(\w+)(\(.*)", log.read_text())


def writing_calls(scenario, goal):
    """Each call that writes to the target, as strace counts it: its name and its number."""
    code, calls = traced(scenario, goal)
    assert code == 0
    seen, found = Counter(), []
    for name, rest in calls:
        seen[name] += 1
        if "O_CREAT" in rest if name == "openat" else not rest.startswith(("(1,", "(2,")):
            found.append((name, seen[name]))
    assert len(found) >= 10
    return found


def kill_at(scenario, goal, name, number):
    code, calls = traced(scenario, goal, f"{name}:signal=KILL:when={number}")
    assert (code, calls[-1][0]) == (-9, name)
    assert name != "openat" or "O_CREAT" in calls[-1][1]
    scenario.compile()  # a process imports the tree as the kill left it


@pytest.mark.parametrize(("start", "goal"), JOURNEYS)
def test_after_a_kill_the_next_run_ends_right(scenario, start, goal):
    calls = writing_calls(scenario.reset(start), goal)
    print(f"{len(calls)} kills")
    for index, call in enumerate(calls):
        kill_at(scenario.reset(start), goal, *call)
        before = scenario.site.fingerprint()
        with suppress(ConflictError):  # it says "interrupted", or the tree is whole
            status(scenario.options("first"))
            assert scenario.sources() in (scenario.expected[start], scenario.expected[goal])
        assert scenario.site.fingerprint() == before

        for selection in (goal, "none") if index % 2 else (start, goal, "none"):
            scenario.reach(selection)
            scenario.assert_is(selection)


@pytest.mark.parametrize(("start", "goal"), JOURNEYS)
def test_recovery_itself_may_be_killed(scenario, start, goal):
    *_, commit = (c for c in writing_calls(scenario.reset(start), goal) if "rename" in c[0])
    kill_at(scenario.reset(start), goal, *commit)
    calls = writing_calls(scenario, start)
    print(f"{len(calls)} kills")
    for call in calls:
        kill_at(scenario.reset(start), goal, *commit)
        kill_at(scenario, start, *call)
        for selection in (start, goal):
            scenario.reach(selection)
            scenario.assert_is(selection)


@pytest.mark.parametrize("lasts", ["", "+"], ids=["once", "for good"])
@pytest.mark.parametrize(("start", "goal"), JOURNEYS)
def test_a_failed_call_leaves_all_or_nothing(scenario, start, goal, lasts):
    calls = writing_calls(scenario.reset(start), goal)
    calls = [call for call in calls if not lasts or call[0] in re.findall(r"\w+", TAKE_SPACE)]
    codes = Counter()
    for name, number in calls:
        code, _ = traced(scenario.reset(start), goal, f"{name}:error=ENOSPC:when={number}{lasts}")
        codes[code] += 1
        reached = {0: goal, 4: start}[code]
        assert scenario.sources() == scenario.expected[reached], (name, number)
        assert not (scenario.site.root / ".vllm-patchkit/journal.json").exists()
        scenario.reach(goal)
        scenario.assert_is(goal)
    print(f"{len(calls)} failures: exit codes {dict(codes)}")
    assert codes[4] > len(calls) / 2


def test_a_write_that_is_lost_is_noticed(scenario):
    for name, number in writing_calls(scenario.reset("none"), "second"):
        if name == "write":
            assert traced(scenario.reset("none"), "second", f"write:retval=3:when={number}")[0] == 4
            scenario.assert_is("none")


def test_recovery_leaves_a_later_reinstall_or_edit_alone(scenario):
    *_, commit = (c for c in writing_calls(scenario.reset("none"), "second") if "rename" in c[0])
    kill_at(scenario.reset("none"), "second", *commit)
    scenario.site.install({"vllm/a.py": "a = 3\n", "vllm/b.py": "b = 9\n"}, version="9.1.0")
    scenario.site.write("vllm/b.py", "mine = 1\n")
    scenario.reach("none")
    assert [scenario.site.read(f"vllm/{n}.py") for n in "ab"] == ["a = 3\n", "mine = 1\n"]
    assert not (scenario.site.root / "vllm/old").exists()

"""The benchmark of verdicts must be able to fail, so its oracle is given wrong verdicts here."""

import subprocess
from contextlib import closing

import pytest

from benchmarks.verdicts.history import History
from benchmarks.verdicts.oracle import BROKEN, FALSE, TWICE, UNSURE_APPLIES, UNSURE_THERE, Oracle
from benchmarks.verdicts.trials import run_case


def function(*lines):
    return "def f(x):\n" + "".join(f"    {line}\n" for line in lines)


def kind_of(finding):
    return finding and finding.kind


@pytest.mark.parametrize(
    ("added", "upstreams"),
    [
        ("def g(): return 1", "def g(y): return 2"),
        ("from m import a", "from m import a, b"),
        ("x.add_argument('--a', type=int)", "group.add_argument('--a', type=str)"),
        ("x *= 2", "x *= 2"),
    ],
)
def test_what_upstream_has_elsewhere_is_added_twice(added, upstreams):
    oracle = Oracle(function("start()", "stop()"), function("start()", added, "stop()"))
    version = function("start()", "stop()", upstreams)
    result = function("start()", added, "stop()", upstreams)
    assert kind_of(oracle.check_applies(version, result)) == TWICE


def test_a_key_with_a_newer_value_is_added_twice():
    oracle = Oracle("D = {'a': 1}\n", "D = {'a': 1, 'b': 2}\n")
    finding = oracle.check_applies("D = {'b': 3, 'a': 1}\n", "D = {'b': 3, 'a': 1, 'b': 2}\n")
    assert kind_of(finding) == TWICE
    assert oracle.check_applies("D = {'c': 3, 'a': 1}\n", "D = {'c': 3, 'a': 1, 'b': 2}\n") is None


@pytest.mark.parametrize(
    ("version", "result", "kind"),
    [
        (["start(1)"], ["start(1)", "y = load(x)"], None),
        (["start()", "y = read(x)"], ["start()", "y = load(x)", "y = read(x)"], UNSURE_APPLIES),
        (["start(1)"], ["start(1)", "y = load(x"], BROKEN),
        (["start(1)"], ["start(1)"], BROKEN),
    ],
)
def test_other_results(version, result, kind):
    oracle = Oracle(function("start()"), function("start()", "y = load(x)"))
    assert kind_of(oracle.check_applies(function(*version), function(*result))) == kind


@pytest.mark.parametrize(
    ("version", "kind"),
    [
        (function("if x: return False", "log()", "return False"), None),
        (function("if x: return False", "log()", "return supports(x)"), FALSE),
        (function("if x: return False", "return supports(x, 1)"), FALSE),
        (function("if x: return False", "return False").replace("f(x)", "g(x)"), UNSURE_THERE),
    ],
)
def test_a_look_alike_is_not_the_change(version, kind):
    before = function("if x: return False", "return supports(x)")
    oracle = Oracle(before, function("if x: return False", "return False"))
    assert kind_of(oracle.check_there(version)) == kind


def test_a_keyword_is_not_deleted_by_renaming_its_call():
    oracle = Oracle(function("Old(x, reduce=True)"), function("Old(x)"))
    assert oracle.check_there(function("New(x, reduce=True)"))


def test_a_commit_is_judged_on_each_kind_of_version(tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    (tmp_path / "vllm").mkdir()
    for number, size in enumerate([0, 1, 1, 2, 3, 4]):
        call = "load(x, cache=True)" if number >= 2 else "load(x)"
        body = function("check(x)", f"data = {call}", "log(data)", "close(x)", "return data")
        (tmp_path / "vllm/a.py").write_text(f"{body}\n\nSIZE = {size}\n")
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", "A change"], check=True)

    with closing(History(tmp_path, "HEAD")) as history:
        [change] = history.draw(seed=1, commits=4, most_lines=2)
    trials = run_case(change).trials
    assert [finding for trial in trials for finding in trial.findings] == []
    assert {(trial.target, trial.verdict.state) for trial in trials if not trial.commented} == {
        ("earlier", "applies"),
        ("parent", "applies"),
        ("commit", "fixed"),
        ("old script", "applied"),
        ("later", "fixed"),
        ("reverted", "applies"),
    }

"""`find` as one keyword argument or one parameter."""

import pytest

from tests.support.catalogs import replace
from vllm_patchkit import Options, State, apply, status

A = "vllm/a.py"
KEYWORD = replace("timeout=300", "timeout=600", inside="f")
PARAMETER = replace("spin_s: float = 1", "spin_s: float = 0.1")


@pytest.fixture
def options(site, catalog):
    return Options(target=site, catalogs=[catalog], patches=["p"], link_check=False)


@pytest.fixture
def judged(site, catalog, options):
    def judge(source, edit, **keys):
        site.install({A: source})
        catalog.patch("p", edit, **keys)
        return status(options).patches[0]

    return judge


def function(*lines):
    return "def f(host):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("source", "edit", "old", "new"),
    [
        (function("connect(host, timeout=300)"), KEYWORD, "300", "600"),
        (function("timeout = 5", "go(", "    timeout = (300),  # s", ")"), KEYWORD, "300", "600"),
        ("def f(a, *, timeout=300):\r\n    pass\r\n", KEYWORD, "300", "600"),
        (function("go(timeout=300)"), replace("timeout=300,", "timeout=600,"), "300", "600"),
        (function("go(t=a + b)"), replace("t=$T", "t=2 * $T"), "a + b", "2 * (a + b)"),
        ("def f(n: int = a): ...\n", replace("n: $A = $T", "n: $A = 2 * $T"), "= a", "= 2 * a"),
        (function("go(t=1)"), replace("t=$T", "t=None"), "1", "None"),
        (function("go(go(t=1), t=1)"), replace("t=1", "t=2", count=2), "1", "2"),
        ("class C:\n    @x\n    async def w(s, spin_s: float = 1): ...\n", PARAMETER, "1", "0.1"),
        ("def f(n: int, m): ...\n", replace("n: int", "n: int | None"), "int", "int | None"),
    ],
)
def test_only_the_value_changes(judged, site, options, source, edit, old, new):
    result = judged(source, edit)
    assert (result.state, result.warnings) == (State.APPLIES, ())
    apply(options)
    assert site.read(A) == source.replace(old, new)
    site.forget_state()
    if "$T" not in edit["find"]:
        assert status(options).patches[0].state is State.APPLIED


def test_an_assignment_keeps_its_meaning(judged, site, options):
    source = function("timeout = 300", "connect(timeout=300)")
    [warning] = judged(source, KEYWORD).warnings
    assert "a.py:3: `find` is read as an assignment" in warning
    apply(options)
    assert site.read(A) == source.replace("= 300", "= 600")


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        (function("connect(timeout=300)"), replace("timeout = 300", "timeout = 600")),
        (function("connect(timeout=300)"), replace("timeout=300", "deadline=300")),
        (function("connect(timeout=300)"), replace("timeout=300", "")),
        ("class C:\n    spin_s: int = 2\n\n\ndef f(spin_s: float = 1): ...\n", PARAMETER),
    ],
)
def test_what_is_not_taken_for_an_entry_says_what_to_write(judged, source, edit):
    [problem] = judged(source, edit).problems
    assert "as an argument or parameter" in problem.message


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        (function("log(host)", "connect(host, timeout=600)"), KEYWORD),
        ("def f(spin_s: float = 0.1):\n    wait(spin_s=spin_s)\n", PARAMETER),
    ],
)
def test_upstreams_own_change_is_fixed(judged, source, edit):
    assert judged(source, edit).state is State.FIXED


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        (function("a(timeout=300)", "b(timeout=300)"), KEYWORD),
        (function("a(timeout=300)", "b(timeout=600)"), KEYWORD),
        (function("a(timeout=LIMIT)", "b(timeout=600)"), KEYWORD),
        (function("a(300)", "b(timeout=600)"), KEYWORD),
        (function("a(1)", "a(2, timeout=600)"), KEYWORD),
        (function("timeout = 600", "a(timeout=300)"), KEYWORD),
        (function("b(timeout=600)") + "def g():\n    a(timeout=300)\n", KEYWORD),
        (function("a()") + "def g():\n    b(timeout=600)\n", replace("timeout=3", "timeout=600")),
        (function("b(timeout=600)"), replace("timeout = 300", "timeout = 600")),
        ("def f(spin): ...\ndef g(spin_s: float = 0.1): ...\n", PARAMETER),
        ("class C:\n    spin_s: float = 0.1\n\n    def f(s, spin_s: float = 1): ...\n", PARAMETER),
    ],
)
def test_what_may_be_other_code_is_a_conflict(judged, source, edit):
    assert judged(source, edit).state is State.CONFLICT


@pytest.mark.parametrize(
    ("probe", "state"),
    [
        ({"find": "retries=3"}, State.FIXED),
        ({"find": "retries = 3"}, State.APPLIES),
        ({"find": "wait: int = 2", "inside": "f"}, State.FIXED),
        ({"find": "wait: int = 2"}, State.APPLIES),
    ],
)
def test_a_probe_may_be_an_entry(judged, probe, state):
    source = "def f(wait: int = 2):\n    connect(timeout=300, retries=3)\n"
    assert judged(source, KEYWORD, fixed_when=[{"file": A, **probe}]).state is state

"""Uses at import time of names that are bound further down. Python confirms each result."""

import sys

import pytest

from tests.planner.linkcheck.support import A, Trial
from tests.planner.linkcheck.test_rules import findings

X = "\ndef x(*arguments): return int"


@pytest.mark.parametrize(
    "source",
    [
        "x()" + X,
        "@x\ndef f(): ..." + X,
        "class K(x): ...\nclass x: ...",
        "def f(a=x): ..." + X,
        "def f(a: x): ..." + X,
        "class x:\n  def m(self) -> x: ...",
        "class K:\n  y = x" + X,
        "class K:\n  y = x\n  x = 1",
        "class K:\n  x: int\n  y = x" + X,
        "class K:\n  @x.setter\n  def y(self): ...\n  x = property()",
        "x.sep\nimport os as x",
        "y = [x for _ in 'a']" + X,
        "x = x + 1",
        "x += 1\nx = 0",
        "x: int\nprint(x)\nx = 1",
        "for _ in 'a': x()" + X,
        "TYPE_CHECKING = False\nif TYPE_CHECKING:\n  x = 1\nx()" + X,
        "x()\nfrom os import *" + X,
        "def f(): return x()\nf()" + X,
        "def f():\n  if x: ...\ndef g(): f()\ny = g()" + X,
        "def f(g): return x(g)\n@f\ndef h(): ..." + X,
        "class K:\n  def __init__(self): self.y = x\nK()" + X,
        "def f(): return x\nx = f()",
    ],
)
def test_an_early_use_is_caught(tmp_path, source):
    trial = Trial(tmp_path, {}, {A: source})
    [finding] = trial.findings
    assert finding.problem.message.endswith("before it is defined")
    assert finding.names == ("x",)
    is_lazy = sys.version_info >= (3, 14) and ("a: x" in source or "-> x" in source)
    assert is_lazy or trial.error().startswith("NameError: name 'x' is not defined")


@pytest.mark.parametrize(
    "source",
    [
        "def f(): x()" + X + "\nf()",
        "f = lambda: x\ng = (x for _ in 'a')" + X,
        "from __future__ import annotations\ndef f(a: x): ...\ny: x" + X,
        "def f():\n  class K(x): ..." + X,
        "x = 1\nclass K:\n  x = x",
        "class K:\n  x: x = int",
        "print(id)\ndef id(): ...",
        "try: x\nexcept NameError: x = 1",
        "try: x()\nexcept Exception: pass" + X,
        "if 'x' in globals(): x()" + X,
        "for i in 0, 1:\n  if i: print(x)\n  x = i",
        "y = [x for i in 'a' if (x := i)]",
        "with open(__file__) as x: x.read()",
        "try: 1 / 0\nexcept ArithmeticError as x: print(x)",
        "match 1:\n  case x: print(x)",
        "x = x[0] = {}",
        "from os import *\ngetcwd()\ndef getcwd(): ...",
        "globals()['x'] = int\nx()" + X,
        "def f():\n  global x\n  x = int\nf()\nx()" + X,
        "def f(a=0):\n  if a: x()\nf()" + X,
        "def f(a=1):\n  if a: return\n  x()\nf()" + X,
        "def f(a=0): return a and x()\nf()" + X,
        "def f(x=int): x()\nf()" + X,
        "def f():\n  y: x\nf()" + X,
        "def f():\n  x()\n  yield\nf()" + X,
        "async def f(): x()\nf().close()" + X,
        "def skip(f): return int\n@skip\ndef f(): x()\nf()" + X,
        "def f(): x()\nf = int\nf()" + X,
        "def f(): x()\nhooks = [f]" + X,
    ],
)
def test_a_use_that_python_runs_passes(tmp_path, source):
    trial = Trial(tmp_path, {}, {A: source})
    assert trial.findings == []
    assert trial.error() == ""


def test_only_a_new_early_use_counts():
    assert findings({A: "\n\nx(1)" + X}, {A: "x()" + X}) == []
    [(problem, *_)] = findings({A: "x()" + X}, {A: X + "\nx()"})
    assert (problem.line, problem.message) == (
        1,
        "`x` is used at import time, before it is defined",
    )

"""Feature tests, and what they do not cover. Python itself confirms each result."""

import pytest

from tests.planner.linkcheck.support import A, B, C, Trial
from tests.planner.linkcheck.test_rules import findings

LIB = """
import dataclasses
def f(a, *, b=1): ...
def g(a): ...
@dataclasses.dataclass
class Config:
    a: int
class Base:
    def __init__(self, a): ...
"""
HEAD = """
import dataclasses, importlib.util, inspect, os
from importlib.util import find_spec
from inspect import signature
from vllm import b as lib
from vllm.b import Base, Config, f, f as renamed, g
"""
HAS_NEW = "'new' in signature(f).parameters"


@pytest.mark.parametrize(
    "source",
    [
        "if find_spec('vllm.new'): import vllm.new",
        "if importlib.util.find_spec('vllm.new') is not None: from vllm.new.sub import x",
        "if find_spec('vllm.new') is None: pass\nelse: from vllm import new",
        "if os.sep and find_spec('.new', __package__): from .new import x",
        "NAME = 'vllm.new'\nif find_spec(NAME): import vllm.new",
        "HAS = find_spec('vllm.new') is not None\nif HAS: import vllm.new",
        "LACKS = not find_spec('vllm.new')\nif not LACKS: import vllm.new",
        "HAS = False\nif find_spec('vllm.new'): HAS = True\nif HAS: import vllm.new",
        "def has(): return bool(find_spec('vllm.new'))\nif has(): import vllm.new",
        "def has(name): return find_spec(name)\nif has('vllm.new'): import vllm.new",
        "def h():\n  if not find_spec('vllm.new'): return\n  import vllm.new\nh()",
        "if find_spec('vllm.b'): import vllm.b\nelse: import vllm.old",
        "try:\n  import vllm.new\n  HAS = True\nexcept ImportError:\n  HAS = False\n"
        "if HAS: from vllm.new import x",
        "try: from vllm.b import g\nexcept ImportError: from vllm.old import g",
        "if hasattr(lib, 'new'): from vllm.b import new",
        "if getattr(lib, 'new', None) is not None: from vllm.b import new",
        "if 'new' in dir(lib): lib.new()",
        "x = lib.new if 'new' in vars(lib) else None",
        "'new' not in lib.__dict__ or lib.new()",
        "if hasattr(lib, 'f'): lib.f(1)\nelse: lib.old()",
        f"if {HAS_NEW}: f(1, new=1)",
        f"if {HAS_NEW}: f(1, 2)",
        f"f(1, new=1) if {HAS_NEW} else f(1)",
        "if 'new' in signature(lib.f).parameters: renamed(1, new=1)",
        "if 'new' in signature(renamed).parameters: f(1, new=1)",
        "if 'new' in f.__code__.co_varnames: f(1, new=1)",
        "if 'new' in inspect.getfullargspec(f).args: f(1, new=1)",
        "if any(p == 'new' for p in signature(f).parameters): f(1, new=1)",
        "if len(signature(g).parameters) == 2: g(1, 2)",
        "s = signature(f)\np = s.parameters\nHAS = 'new' in p\nif HAS: f(1, new=1)",
        "def takes(h, k): return k in signature(h).parameters\nif takes(f, 'new'): f(1, new=1)",
        f"def h():\n  if not {HAS_NEW}: return f(1)\n  return f(1, new=1)\nh()",
        "for _ in 'a':\n  if 'new' not in signature(f).parameters: continue\n  f(1, new=1)",
        "if 'b' in signature(f).parameters: f(1, b=1)\nelse: f(1, old=1)",
        "if 'new' in {x.name for x in dataclasses.fields(Config)}: Config(1, new=1)",
        "class K(Base):\n  def __init__(self):\n"
        "    self.has = 'new' in signature(Base.__init__).parameters\n"
        "    if self.has: super().__init__(1, new=1)\nK()",
    ],
)
def test_tested_code_passes(tmp_path, source):
    trial = Trial(tmp_path, {B: LIB}, {A: HEAD + source})
    assert trial.findings == []
    assert trial.error() == ""


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("if find_spec('os'): import vllm.new", "vllm.new"),
        ("if find_spec('vllm.new'): import vllm.new\nimport vllm.new", "vllm.new"),
        ("def h():\n  if not find_spec('vllm.new'): print()\n  import vllm.new\nh()", "vllm.new"),
        ("try: import vllm.b\nexcept ImportError: raise\nimport vllm.new", "vllm.new"),
        ("try: import absent\nexcept ImportError: import vllm.old", "vllm.old"),
        ("if hasattr(os, 'sep'): lib.new", "new"),
        ("if 'f' in dir(lib): new()", "new"),
        ("if 'b' in signature(f).parameters: g(1, b=1)", "b"),
        ("sep = getattr(os, 'sep')\nif sep and not g(sep): g(1, b=1)", "b"),
        ("class K:\n  def __init__(self):\n    if not hasattr(self, 'a'): self.new()\nK()", "new"),
        (f"HAS = {HAS_NEW}\nf(1, new=1)", "new"),
    ],
)
def test_other_uses_are_judged(tmp_path, source, name):
    trial = Trial(tmp_path, {B: LIB}, {A: HEAD + source})
    assert [finding.names for finding in trial.findings] == [(name,)]
    assert name in trial.error()


@pytest.mark.parametrize(
    ("test", "use", "name"),
    [("find_spec('vllm.new')", "import vllm.new", "vllm.new"), (HAS_NEW, "f(1, new=1)", "new")],
)
def test_a_flag_from_another_file_is_not_followed(tmp_path, test, use, name):
    """This false alarm is a documented limit."""
    source = f"{HEAD}from vllm.c import HAS\nif HAS: {use}"
    trial = Trial(tmp_path, {B: LIB, C: f"{HEAD}HAS = {test}"}, {A: source})
    assert [finding.names for finding in trial.findings] == [(name,)]
    assert trial.error() == ""


def test_a_wrong_use_of_what_is_tested_is_not_judged(tmp_path):
    """This miss is a documented limit."""
    trial = Trial(tmp_path, {B: LIB}, {A: HEAD + "if 'f' in dir(lib): lib.new()"})
    assert trial.findings == []
    assert "new" in trial.error()


def test_taking_a_test_away_is_caught():
    old = HEAD + "if find_spec('vllm.new'): import vllm.new"
    [finding] = findings({A: HEAD + "import vllm.new"}, {A: old, B: LIB})
    assert finding.names == ("vllm.new",)


def test_a_parameter_that_its_users_test_for_may_be_removed():
    user = HEAD + "if 'b' in signature(f).parameters: f(1, b=1)"
    assert findings({B: LIB.replace(", *, b=1", "")}, {A: user, B: LIB}) == []

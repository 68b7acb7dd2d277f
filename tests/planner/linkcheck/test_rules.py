"""Each rule on small made-up trees: what is caught, and what passes."""

import json
import os
import tracemalloc

import pytest

from vllm_patchkit.planner.linkcheck import link_check
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Directory, Layered

A, B, C = "vllm/a.py", "vllm/b.py", "vllm/c.py"
LIB = """
from dataclasses import dataclass, field
from torch import nn
def f(a, b=1, *, c=2): ...
def positional(a, /): ...
def anything(*args, **kwargs): ...
@triton.jit
def kernel(a): ...
class Base(nn.Module):
    def __init__(self, size): ...
    def run(self, x): ...
    def later(self): raise NotImplementedError
    @classmethod
    def make(cls, x): ...
    @staticmethod
    def helper(x): ...
@dataclass
class Point:
    x: int
    y: list = field(default_factory=list)
    z: int = field(init=False)
@dataclass(kw_only=True)
class Labelled(Point):
    label: str
class Made:
    def __new__(cls, *args): ...
    def __init__(self): ...
"""
ENVS = """
TABLE = {"ONE": 1}
def __getattr__(name):
    if name in TABLE:
        return TABLE[name]
    raise AttributeError(name)
"""
TREE = {
    "vllm/__init__.py": "",
    "vllm/lib.py": LIB,
    "vllm/envs.py": ENVS,
    "vllm/lazy.py": "def __getattr__(name): return load(name)",
    "vllm/fast.abi3.so": "\0",
    "vllm/space/inner.py": "",
    "vllm/pkg/__init__.py": "from . import sub\nfrom vllm.lib import f as g",
    "vllm/pkg/sub.py": "from vllm.lib import *",
    "vllm-1.dist-info/RECORD": "vllm/big.abi3.so,,\n",
}
TYPING = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n  from vllm.nowhere import T\n"
USE = "from vllm.lib import *\n"
CHILD = "from vllm.lib import Base\nclass K(Base):\n  def m(self): "


class Memory:
    def __init__(self, files):
        self.files, self.reads = files, []

    def read(self, path):
        self.reads.append(path)
        return as_file(self.files.get(path))

    def names(self, folder):
        prefix = f"{folder}/" if folder else ""
        below = (path.removeprefix(prefix) for path in self.files if path.startswith(prefix))
        return sorted({"".join(path.partition("/")[:2]) for path in below})


def as_file(text):
    return None if text is None else File(text.encode() if isinstance(text, str) else text)


def findings(changes, files=(), tree=None):
    tree = tree or Memory({**TREE, **dict(files)})
    after = Layered(tree, {path: as_file(text) for path, text in changes.items()})
    return link_check(tree, after, list(changes))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def f(:", "does not compile"),
        ("return 1", "does not compile"),
        ("print(a=1, a=2)", "does not compile"),
        ("x = 1\0", "does not compile"),
        (b"x = '\xff'", "does not compile"),
        ("# coding: nonesuch\n", "does not compile"),
        pytest.param("x = " + "(" * 5000 + ")" * 5000, "does not compile", id="brackets"),
        pytest.param("x = " + "-" * 100_000 + "1", "does not compile", id="signs"),
        ("def f(): return x", "`x` is not defined"),
        ("def f(a: T): ...", "`T` is not defined"),
        ("class K:\n  x = 1\n  def m(self): return x", "`x` is not defined"),
        ("class K:\n  x = 1\n  y = [x for _ in ()]", "`x` is not defined"),
        ("[i for i in ()]\nprint(i)", "`i` is not defined"),
        ("def f():\n  global x\n  return x", "`x` is not defined"),
        (
            "import u\nm = u.LazyLoader('m', globals(), 'm')\nglobals()['m']\nx",
            "`x` is not defined",
        ),
        ("import sys\nsys.modules['m'] = sys\nx", "`x` is not defined"),
        ("import sys\nsys.modules['m'] = sys\nfrom vllm.a import x as y", "has no `x`"),
        ("del x", "`x` is not defined"),
        ("x = 0\ndef f(): x += 1", "never assigns"),
        (USE + "nope", "`nope` is not defined"),
        (TYPING + "T()", "only under TYPE_CHECKING"),
        ("import vllm.nope", "no module `vllm.nope`"),
        ("def f():\n  from .lib import nope", "`vllm.lib` has no `nope`"),
        ("from vllm.space import nope", "has no `nope`"),
        ("from .nope import *", "no module"),
        ("import vllm.pkg.sub\nvllm.pkg.sub.nope", "has no `nope`"),
        ("from vllm import envs\nenvs.TWO", "`vllm.envs` has no `TWO`"),
        (USE + "f(1, d=1, e=2)", "`f` takes no keyword `d`, `e`"),
        (USE + "f(*[], **{}, d=1)", "no keyword `d`"),
        (USE + "f(b=1)", "is not given `a`"),
        (USE + "f(1, 2, 3)", "at most 2"),
        (USE + "f(1, a=1)", "two values for `a`"),
        (USE + "positional(a=1)", "no keyword `a`"),
        ("from vllm import pkg\npkg.g()", "is not given `a`"),
        ("def f():\n  def g(): ...\n  g(1)", "at most 0"),
        (USE + "Base()", "`Base` is not given `size`"),
        (USE + "Base.make(1, 2)", "at most 1"),
        (USE + "Base.run(1)", "is not given `x`"),
        (USE + "Point(1, z=1)", "no keyword `z`"),
        (USE + "Labelled(1)", "is not given `label`"),
        (CHILD + "self.run(1, y=1)", "no keyword `y`"),
        (CHILD + "self.helper()", "is not given `x`"),
        (CHILD + "super().__init__()", "is not given `size`"),
    ],
)
def test_new_code_is_caught(source, message):
    [(problem, cause, *_)] = findings({A: source})
    assert message in problem.message
    assert problem.file == cause == A
    assert problem.remedy.endswith("--no-link-check")


@pytest.mark.parametrize(
    "source",
    [
        "print(__file__, __name__, len, '\\d')",
        "from __future__ import annotations\ndef f(a: T) -> U: ...",
        "def f():\n  x: T = 1",
        TYPING + "def f(a: 'T'): ...",
        TYPING + "else:\n  T = int\nT()",
        "def f():\n  global x\n  x = 1\ndef g(): return x",
        "def f():\n  x = 1\n  def g():\n    nonlocal x\n    x += 1",
        "[y := i for i in ()]\nprint(y)",
        "class K:\n  x = ()\n  y = [i for i in x]",
        "match 1:\n  case [a, *b] | {1: a, **b}: print(a, b)",
        "try: unicode\nexcept NameError as e: print(e)",
        "from os.path import *\njoin",
        "globals()['x'] = 1\nx",
        "import sys\nsetattr(sys.modules[__name__], 'x', 1)\nx",
        pytest.param("x = " + "+".join(["id"] * 900), id="long sum"),
        "import torch.nope\nfrom flashinfer import nope",
        "from vllm.fast import x\nimport vllm.big, vllm._rocm_C",
        "from vllm.space import inner\nfrom vllm.pkg import sub, g",
        "from vllm.lazy import x\nfrom vllm.envs import ONE",
        "try:\n  from vllm import nope\nexcept ImportError: ...",
        "import contextlib\nwith contextlib.suppress(ImportError):\n  import vllm.nope",
        "from vllm import lib\nif hasattr(lib, 'x'): lib.x()",
        USE + "f(*[]); f(**{}); anything(1, x=1); kernel(x=1); Made(1)",
        USE + "Base(1); Base.make(1); Base.helper(1); Labelled(1, [], label='')",
        "from vllm.lib import f\nf = print\nf(x=1)",
        "from vllm.lib import f\ndef g(f): f(x=1)",
        "from vllm.lib import f\ntry: f(1, x=1)\nexcept TypeError: ...",
        "def f(): ...\ndef g():\n  global f\n  f = print\nf(1)",
        "from enum import Enum\nclass E(Enum):\n  def __init__(self, a, b): ...\nE(1)",
        CHILD + "self.run(1); self.make(1); self.later(1); self.from_a_subclass()\n"
        "class L(K):\n  def from_a_subclass(self): ...",
        CHILD + "self.run = print; self.run()",
    ],
)
def test_new_code_passes(source):
    assert findings({A: source}) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from vllm.a import x\nfrom vllm.a import *\nx()", "import cycle"),
        ("class K(L): ...\nclass L(K): ...\nK(1)", "before it is defined"),
    ],
)
def test_names_that_lead_to_each_other_give_one_finding(source, message):
    [(problem, *_)] = findings({A: source})
    assert message in problem.message


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("nope", ["nope"]),
        ("import vllm.nope", ["vllm.nope"]),
        ("from vllm.lib import nope", ["nope"]),
        (USE + "f(d=1, e=2)", ["d", "e", "a"]),
        (USE + "f(1, 2, 3)", ["f"]),
        (CHILD + "self.nope()", ["nope"]),
    ],
)
def test_a_finding_is_waived_by_all_of_its_names(source, names):
    [finding] = findings({A: source})
    offer = f"link_check_allows = {json.dumps(names)} in the patch, or pass --no-link-check"
    assert finding.problem.remedy.endswith(offer)
    assert finding.is_waived_by([*names, "other"])
    assert not finding.is_waived_by(names[1:])


def test_a_syntax_error_cannot_be_waived():
    [finding] = findings({A: "def f(:"})
    assert not finding.is_waived_by(["f", "vllm.a", A])
    assert "link_check_allows" not in finding.problem.remedy


def test_a_very_large_file_is_never_parsed():
    large = "x,x,x,x\n" * 1_250_000
    tracemalloc.start()
    try:
        [finding] = findings(
            {A: large, B: "import vllm.c\nvllm.c.nope"}, {A: large + "1", C: large}
        )
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert finding.problem.message == (
        "is too large for the link check: it has more than the limit of 500,000 words, signs and "
        "line ends"
    )
    assert finding.names == ("vllm.a",)
    assert peak < 100 << 20


METHOD = "class K:\n  def m(self, x=1): ...\n"
SUBCLASS = "from vllm.a import K\nclass L(K):\n  def n(self): self.m(x=1)"


@pytest.mark.parametrize(
    ("old", "new", "user", "message"),
    [
        ("x = 1", "", "from vllm.a import x", "has no `x`"),
        ("x = 1", "", "from vllm import a\na.x", "has no `x`"),
        ("x = 1", "", "from vllm.a import *\nx", "`x` is not defined"),
        ("", None, "from . import a", "has no `a`"),
        ("", None, "import vllm.a", "no module"),
        (USE, "", "from vllm.a import f", "has no `f`"),
        (ENVS, ENVS.replace("ONE", "TWO"), "from vllm import a\na.ONE", "has no `ONE`"),
        ("def f(a): ...", "def f(b): ...", "from vllm.c import g\ng(a=1)", "no keyword `a`"),
        ("def f(): ...", "def f(a): ...", "from vllm.a import f\nf()", "is not given `a`"),
        (METHOD, "class K: ...", SUBCLASS, "no longer has `m`"),
        (METHOD, METHOD.replace("x", "y"), SUBCLASS, "no keyword `x`"),
        (METHOD, METHOD + "  def __init__(self, a): ...", SUBCLASS + "\nL()", "not given `a`"),
    ],
)
def test_breaking_an_unchanged_file_is_caught(old, new, user, message):
    alias = "from vllm.a import f as g" if "vllm.c" in user else ""
    [(problem, cause, *_)] = findings({A: new}, {A: old, B: user, C: alias})
    assert message in problem.message
    assert (problem.file, cause) == (B, A)


@pytest.mark.parametrize(
    ("files", "changes"),
    [
        ({A: "nope"}, {A: "\n\ndef f(): nope"}),
        ({A: "def f(:"}, {A: "def g(:"}),
        ({A: "from vllm import nope"}, {A: None, B: "from vllm import nope"}),
        ({A: "x = 1", B: "from vllm.a import x"}, {A: "from vllm.c import x", C: "x = 1"}),
        ({A: "x = 1", B: "from vllm.a import x"}, {A: None, "vllm/a/__init__.py": "x = 1"}),
        ({A: "x = 1", B: "x = 2\nprint(x)", C: "def x(:"}, {A: ""}),
        ({A: "def f(a): ...", B: "from vllm.a import f\nf()"}, {A: "def f(a, *, b=1, c=1): ..."}),
        ({A: METHOD + "  def n(self): super().m()"}, {A: METHOD + "  def n(self): super().m(1)"}),
        (
            {A: METHOD + "  def n(self): self.m()"},
            {A: "class K:\n  def n(self): self.m()\n" + METHOD.replace("K", "L(K)")},
        ),
        ({}, {"vllm/kernel.cu": "not python", "vllm/fast.abi3.so": "\1"}),
    ],
)
def test_what_the_change_did_not_break_passes(files, changes):
    assert findings(changes, files) == []


def test_a_removal_is_followed_through_a_star_import():
    files = {A: "x = 1", C: "from .a import *", B: "from vllm.c import x"}
    [(problem, cause, *_)] = findings({A: ""}, files)
    assert (problem.file, cause) == (B, A)


def test_modules_that_all_import_each_other():
    stars = "".join(f"from vllm.m{number} import *\n" for number in range(20))
    [(problem, *_)] = findings(
        {A: stars + "x"}, {f"vllm/m{number}.py": stars for number in range(20)}
    )
    assert problem.message == "`x` is not defined"


def test_an_old_fault_does_not_cover_a_copy_in_another_file():
    [(problem, *_)] = findings({A: "nope\n1", B: "\nprint(nope)"}, {A: "nope"})
    assert (problem.file, problem.line, problem.excerpt) == (B, 2, "   2 | print(nope)")


def test_only_the_files_that_new_code_leads_to_are_read():
    old = "from vllm.pkg import g\nfrom vllm.lib import f\ng(1)\n"
    tree = Memory({**TREE, A: old})
    assert findings({A: old + "f(1)"}, tree=tree) == []
    assert set(tree.reads) == {A, "vllm/lib.py"}


def test_a_fifo_and_a_loop_of_links_are_passed_over(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / A).write_text("x = 1")
    os.mkfifo(tmp_path / B)
    (tmp_path / "vllm/loop").symlink_to(".")
    assert findings({A: "from vllm.b import y"}, tree=Directory(str(tmp_path))) == []


def test_a_record_that_is_not_a_regular_file_lists_nothing(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm-1.dist-info").mkdir()
    os.mkfifo(tmp_path / "vllm-1.dist-info/RECORD")
    [(problem, *_)] = findings({A: "import vllm.big"}, tree=Directory(str(tmp_path)))
    assert problem.message == "there is no module `vllm.big`"

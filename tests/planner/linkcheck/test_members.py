"""Missing methods of `self` and `cls`. Python itself confirms each result."""

import pytest

from tests.planner.linkcheck.support import A, B, C, Trial
from tests.planner.linkcheck.test_rules import findings

# Enough of torch for the code to run. The check never reads it.
TORCH = {"torch/__init__.py": "", "torch/nn.py": "class Module:\n  def to(self): ..."}
USES = "  def m(self): self.helper()\n"
HELPER = "  def helper(self): ...\n"
K = "class K:\n" + USES
RUN_K = "from vllm.a import K; K().m()"
RUN_L = "from vllm.b import L; L().m()"
FROM_A = "from vllm.a import K\n"


@pytest.mark.parametrize(
    ("new", "other", "name"),
    [
        (K, "", "helper"),
        (K, "class L:\n" + HELPER, "helper"),
        (K, "class K: ...\nclass L(K):\n" + HELPER, "helper"),
        (K, FROM_A + "class L(K): ...\n# class Old(K):\ndef f(x): x.helper", "helper"),
        ("from vllm.b import L\nclass K(L):\n" + USES, "class L: ...", "helper"),
        ("from torch import nn\nclass K(nn.Module):\n" + USES, "", "helper"),
        ("import torch.nn\nclass K(torch.nn.Module):\n  def m(s): s.to_fp8()", "", "to_fp8"),
        ("from vllm.b import d\n@d\nclass K:\n" + USES, "def d(cls): return cls", "helper"),
        ("def d(cls): return cls\n@d\nclass K:\n" + USES, "class L:\n" + HELPER, "helper"),
        (K + "  def set(self, name, value): setattr(self, name, value)", "", "helper"),
        ("class K:\n  @classmethod\n  def m(cls): cls.helper()", "", "helper"),
        ("class K:\n  def m(self): print(self.helper)", "", "helper"),
        ("class K:\n  def m(self): (lambda: self.helper())()", "", "helper"),
        ("class K:\n  def m(self): self.__helper()", "", "__helper"),
    ],
)
def test_a_missing_method_is_caught(tmp_path, new, other, name):
    trial = Trial(tmp_path, {**TORCH, A: "class K: ...", B: other}, {A: new})
    [finding] = trial.findings
    assert finding.problem.message.startswith(f"`K` has no `{name}`")
    assert finding.names == (name,)
    assert trial.error(RUN_K).startswith("AttributeError")


@pytest.mark.parametrize(
    "other",
    [
        FROM_A + "class L(K):\n" + HELPER,
        FROM_A + "class M(K): ...\nclass L(M):\n" + HELPER,
        FROM_A + "class M:\n" + HELPER + "class L(\n  M,  # note: first\n  K,\n): ...",
        "from vllm import a\nclass L(a.K):\n" + HELPER,
        "from vllm.c import Renamed\nclass L(Renamed):\n" + HELPER,
        FROM_A + "Alias = K\nclass L(Alias):\n" + HELPER,
        FROM_A + "def make():\n  class M(K):\n    def helper(self): ...\n  return M\nL = make()",
        FROM_A + "class M:\n" + HELPER + "L = type('L', (K, M), {})",
        FROM_A + "from outside import M\nclass L(K, M): ...",
        FROM_A + "class L(K):\n  def __getattr__(self, name): return int",
        FROM_A + "def L():\n  k = K()\n  k.helper, _ = int, 1\n  return k",
        FROM_A + "for name in ['helper']: setattr(K, name, int)\nL = K",
    ],
)
def test_a_method_from_another_file_passes(tmp_path, other):
    files = {B: other, C: "from vllm.a import K as Renamed", "outside.py": "class M:\n" + HELPER}
    trial = Trial(tmp_path, {A: "class K: ...", **files}, {A: K})
    assert trial.findings == []
    assert trial.error(RUN_L) == ""


@pytest.mark.parametrize(
    "new",
    [
        K + HELPER,
        K + "  def __getattr__(self, name): return int",
        K + "  def __getattribute__(self, name): return int",
        K + "  def __init__(self): self.helper = int",
        K + "  def __init__(self): setattr(self, 'hel' + 'per', int)",
        K + "  def __init__(self): self.__dict__.update(helper=int)",
        K + "  def __init__(self): vars(self).update(helper=int)",
        K + "  def __init__(self, end='er'): setattr(self, f'help{end}', int)",
        "import enum\nclass E(enum.Enum):\n  a = 1\n  def m(self): self.name, self._value_\n"
        "def K(): return E.a",
        "from outside import M\nclass K(M):\n" + USES,
        "from outside import adds\n@adds\nclass K:\n" + USES,
        "class Meta(type):\n" + HELPER + "class K(metaclass=Meta):\n  @classmethod\n" + USES,
        "from torch import nn\nclass K(nn.Module):\n  def m(self): self.to()",
        "from typing import NamedTuple\nclass K(NamedTuple):\n  def m(self): self._asdict()",
        "class K:\n  @classmethod\n  def m(cls): cls.mro(), cls.__name__",
        "class K:\n  def __p(self): ...\n  def m(self): self.__p(), self._K__p()",
        "class K:\n  def m(self): hasattr(self, 'helper') and self.helper()",
        "class K:\n  def m(self):\n    try: self.helper()\n    except AttributeError: pass",
    ],
)
def test_a_method_that_the_class_has_passes(tmp_path, new):
    outside = "class M:\n" + HELPER + "def adds(cls): return type('K', (cls, M), {})"
    trial = Trial(tmp_path, {**TORCH, "outside.py": outside}, {A: new})
    assert trial.findings == []
    assert trial.error(RUN_K) == ""


@pytest.mark.parametrize(
    "new", ["class KMixin:\n" + USES, "class K:\n  def m(self: 'Runner'): self.helper()"]
)
def test_a_mixin_for_a_class_outside_the_tree_passes(new):
    assert findings({A: new}) == []


def test_a_method_from_a_base_that_a_decorator_adds_passes(tmp_path):
    files = {
        B: "from vllm.c import Added\ndef d(cls): return type('K', (cls, Added), {})",
        C: "from vllm.far import Far\nclass Added(Far): ...",
        "vllm/far.py": "\nclass Far:\n" + HELPER,
    }
    trial = Trial(tmp_path, files, {A: "from vllm.b import d\n@d\n" + K})
    assert trial.findings == []
    assert trial.error(RUN_K) == ""


def test_only_a_new_use_counts():
    assert findings({A: K + "  def n(self): self.helper(1)"}, {A: K}) == []
    [(problem, *_)] = findings({A: K + "class L:\n" + USES}, {A: K})
    assert problem.message.startswith("`L` has no `helper`")

"""Import cycles. Python itself confirms each result."""

import pytest

from tests.planner.linkcheck.support import A, B, C, Trial
from tests.planner.linkcheck.test_rules import Memory, findings

INIT = "vllm/p/__init__.py"
NEW = "from vllm.b import y\nx = 1\n"
BACK = "from vllm.a import x\n"
TRY = "try:\n  from vllm.a import x\nexcept {}:\n  pass\ny = 1"


@pytest.mark.parametrize(
    ("files", "new", "entry"),
    [
        ({B: BACK + "y = 1"}, NEW, "a"),
        ({B: "from .c import z\ny = 1", C: "from .a import x as z"}, NEW, "a"),
        ({B: "y = 1\nclass K:\n  from vllm.a import x"}, NEW, "a"),
        ({B: "y = 1\nimport vllm.a as a\nz = f'{a.x}'"}, NEW, "a"),
        ({B: "y = 1\nfrom vllm import a\ndef f(v=a.x): ..."}, NEW, "a"),
        ({B: "y = 1\nfrom vllm import a\nclass K:\n  v = a.x"}, NEW, "a"),
        ({B: "y = 1\nimport vllm.a\nvllm.a.x"}, "x = 1\nimport vllm.b", "a"),
        ({B: TRY.format("ModuleNotFoundError")}, NEW, "a"),
        ({B: "y = 1\nimport vllm.a as a\ntry: a.x\nexcept ImportError: pass"}, NEW, "a"),
        ({B: BACK + "y = 1"}, "x = 1\nfrom vllm.b import y", "b"),
        ({B: BACK + "y = 1"}, "import os\nif os.sep:\n  import vllm.b\nx = 1", "a"),
        ({B: BACK + "y = 1"}, "class K:\n  import vllm.b\nx = 1", "a"),
        ({B: BACK + "y = 1"}, "x: int\nimport vllm.b\nx = 1", "a"),
        ({B: BACK, A: "x = 1\nimport vllm.b"}, "import vllm.b\nx = 1", "a"),
        ({B: BACK, A: "def f():\n  import vllm.b\nx = 1"}, "import vllm.b\nx = 1", "a"),
        ({INIT: BACK, "vllm/p/m.py": ""}, "import vllm.p.m\nx = 1", "a"),
        ({INIT: "", "vllm/p/m.py": BACK}, "from vllm.p import m\nx = 1", "a"),
        ({"vllm/__init__.py": "import vllm.a\nv = 1"}, "from vllm import v", "a"),
        ({B: BACK}, "import vllm.b\ndef __getattr__(name): return 1", "a"),
        ({B: "def f():\n  '''\nleft\n'''\n" + BACK}, "import vllm.b\nx = 1", "a"),
        ({B: "def f(\n  a,\n): ...\n\n" + BACK}, "import vllm.b\nx = 1", "a"),
    ],
)
def test_a_cycle_that_fails_is_caught(tmp_path, files, new, entry):
    trial = Trial(tmp_path, {A: "x = 1", **files}, {A: new})
    [finding] = trial.findings
    assert f"import cycle, and `import vllm.{entry}` fails" in finding.problem.message
    assert finding.cause == A
    assert "circular import" in trial.error(f"import vllm.{entry}")


@pytest.mark.parametrize(
    ("files", "new"),
    [
        ({B: "y = 1"}, NEW),
        ({B: "import vllm.a"}, "import vllm.b"),
        ({B: "from vllm import a"}, "from . import b"),
        ({B: "import vllm.a as a\ndef f(): a.x"}, "import vllm.b as b\nx = 1"),
        ({B: "y = 1\n" + BACK}, "x = 1\nfrom vllm.b import y"),
        ({B: "def f():\n  from vllm.a import x\ny = 1"}, NEW),
        ({B: "from typing import TYPE_CHECKING\ny = 1\nif TYPE_CHECKING:\n  " + BACK}, NEW),
        ({B: "y = 1\nif __name__ == '__main__':\n  " + BACK}, NEW),
        ({B: "y = 1\nimport os\nif not os.sep:\n  " + BACK}, NEW),
        ({B: "y = 1\nfrom vllm import a\nz = hasattr(a, 'x') and a.x"}, NEW),
        ({B: "y = 1\nfrom vllm import a\nz = lambda: a.x\na.__name__"}, NEW),
        ({B: "from __future__ import annotations\ny = 1\nfrom vllm import a\nz: a.x"}, NEW),
        ({B: "y = 1\nfrom vllm import a\na = 1j\na.real"}, NEW + "real = 1"),
        ({B: TRY.format("ImportError").replace("try", "y = 1\ntry")}, NEW),
        ({B: BACK + "y = 1"}, "try:\n  from vllm.b import y\nexcept Exception:\n  pass\nx = 1"),
        ({B: BACK + "y = 1"}, "def f():\n  from vllm.b import y\nx = 1"),
        ({B: BACK}, "def __getattr__(name): return 1\nimport vllm.b"),
        ({B: BACK, C: "x = 1"}, "from vllm.c import *\nimport vllm.b\nx = 2"),
        ({B: BACK}, "def f():\n  global x\n  x = 1\nf()\nimport vllm.b\nx = 2"),
        ({B: BACK}, "globals()['x'] = 1\nimport vllm.b\nx = 2"),
        # The package always starts with `a`, so the order that would fail never comes about.
        ({"vllm/__init__.py": "import vllm.a", B: BACK + "y = 1"}, "x = 1\nfrom vllm.b import y"),
    ],
)
def test_a_cycle_that_works_passes(tmp_path, files, new):
    trial = Trial(tmp_path, {A: "x = 1", **files}, {A: new})
    assert trial.findings == []
    assert trial.error("import vllm.a") == trial.error("import vllm.b") == ""


def test_a_cycle_that_failed_before_passes():
    files = {A: NEW, B: BACK + "y = z = 1"}
    assert findings({A: "from vllm.b import z\n" + NEW}, files) == []
    assert findings({C: "from vllm.b import z"}, files) == []


def test_a_new_module_counts_as_a_start_only_if_something_can_start_with_it():
    changes = {A: "x = 1\nfrom vllm.b import y", B: BACK + "y = 1"}
    assert findings(changes, {A: "x = 1"}) == []
    for user in ("def f():\n  from . import b", "PLUGIN = 'vllm.b:y'"):
        [finding] = findings({**changes, C: user}, {A: "x = 1"})
        assert "`import vllm.b` fails" in finding.problem.message
    [finding] = findings({A: NEW, B: changes[B]})
    assert "import cycle" in finding.problem.message


def test_the_message_shows_the_chain():
    files = {A: "x = 1", B: "\nimport vllm.c\ny = 1", C: "\n\n" + BACK}
    [(problem, _, names, _)] = findings({A: NEW}, files)
    assert problem.message == (
        "importing `vllm.b` here makes an import cycle, and `import vllm.a` fails: vllm/a.py:1 ->"
        " vllm/b.py:2 -> vllm/c.py:3 needs `x` from `vllm.a`, which is still being imported"
    )
    assert (problem.file, problem.line, names) == (A, 1, ("vllm.b",))


def test_without_a_new_import_no_other_file_is_read():
    tree = Memory({"vllm/__init__.py": "", A: NEW, B: "import vllm.c\ny = 1", C: ""})
    assert findings({A: "import os\nw = 0\n" + NEW + "z = y"}, tree=tree) == []
    assert set(tree.reads) == {A}


def test_a_chain_deeper_than_python_could_import_ends():
    files = {f"vllm/m{number}.py": f"import vllm.m{number + 1}" for number in range(400)}
    files |= {"vllm/m400.py": "import vllm.a", A: ""}
    assert findings({A: "import vllm.m0"}, files) == []

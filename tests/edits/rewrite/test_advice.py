"""What a conflict advises, and imports that come too late."""

from itertools import permutations

import pytest

from tests.edits.rewrite.helpers import changes_once, conflicts, edit, leaves_alone
from vllm_patchkit.edits import rewrite


@pytest.mark.parametrize("count", [1, 3])
def test_look_alikes_of_the_result_never_lead_to_another_count(count):
    rule = edit("return fast(x)", replace="return False", count=count)
    source = "def f(x):\n    if x: return False\n    return False\n"
    problem = conflicts(rule, source, "does not show that the change was made")
    assert "count" not in problem.remedy
    assert "update `find`" in problem.remedy


def test_the_advised_count_is_that_of_the_anchors():
    conflicts(edit("f($X)", replace="g($X)"), "f(1)\nf(2)\ng(3)\n", "set `count = 2`")


@pytest.mark.parametrize("inside", ["C.run", "C.gone"])
@pytest.mark.parametrize(
    "action", [{"replace": "g(1)"}, {"insert_after": "z"}, {"add_argument": "k=1"}]
)
def test_an_anchor_that_has_moved_is_named_with_its_definition(inside, action):
    source = "class C:\n    def run(s):\n        s.step()\n    def step(s):\n        f(1)\n"
    problem = conflicts(edit("f(1)", inside=inside, **action), source, "once (line 5) in `C.step`")
    assert 'inside = "C.step"' in problem.remedy


def test_an_anchor_in_several_other_places_is_not_guessed_at():
    source = "def a(): z\ndef b(): f(1)\ndef c(): f(1)\n"
    problem = conflicts(edit("f(1)", replace="g", inside="a"), source, "not found")
    assert "inside =" not in problem.remedy


@pytest.mark.parametrize(
    "use",
    [
        "x = os.sep\n",
        "class C:\n    x = os.sep\n",
        "def f(x=os.sep): pass\n",
        "def g(): f()\ndef f(): os.sep\ng()\n",
    ],
)
def test_an_import_below_a_use_is_added_in_time(use):
    before = f"import re\n{use}import os\n"
    changes_once(edit(add_import="import os"), before, f"import re\nimport os\n{use}import os\n")


def test_a_late_import_that_is_in_time_stays_the_only_one():
    leaves_alone(edit(add_import="import os"), "def f(): os.sep\nimport os\nf()\n")


@pytest.mark.parametrize(
    "use",
    [
        edit("x = 1", replace="x = os.sep"),
        edit("x = 1", insert_after="y = os.sep"),
        edit("import re", insert_after="y = os.sep"),
        edit("import re", insert_before="y = os.sep"),
        edit(inside="f", append="os.sep"),
        edit(inside="f", add_parameter="p=os.sep"),
    ],
)
def test_the_name_is_bound_in_time_for_a_neighbour_in_either_order(use):
    for first, second in permutations([edit(add_import="import os"), use]):
        source = b"import re\nimport sys\nx = 1\ndef f(): pass\nf()\nimport os\n"
        source = rewrite.apply(second, rewrite.apply(first, source, [second]), [first])
        exec(source, {})
        assert rewrite.is_present(first, source, [second])
        assert rewrite.is_present(second, source, [first])

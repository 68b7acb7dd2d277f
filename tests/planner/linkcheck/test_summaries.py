"""Summaries that are shared between checks change no finding."""

from tests.support.sites import Site
from vllm_patchkit.edits.rewrite import Action, Rewrite
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.planner.plan import Rules, make_plan
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Directory

A = "vllm/a.py"
SOURCE = "def f():\n    x = 1\n\n\ndef g():\n    y = 2\n"


def problems(site, edits):
    tree = Directory(str(site.root))
    patch = Patch("p", "", tuple(edits), "")
    plan = make_plan(tree, Record(tree), [patch], Rules("9"), None)
    return [(problem.line, problem.message) for problem in plan.results[0].problems]


def test_a_finding_has_its_line_in_the_patched_file(site):
    edits = [
        Rewrite(A, Action.REPLACE, "y = nothing", "y = 2"),
        Rewrite(A, Action.INSERT_AFTER, "x += 1\nx += 2", "x = 1"),
    ]
    [(line, message)] = problems(site.install({A: SOURCE}), edits)
    assert line == 8
    assert "nothing" in message


def test_one_store_of_summaries_serves_different_trees(site, tmp_path):
    edits = [Rewrite(A, Action.ADD_IMPORT, "from vllm.b import h")]
    site.install({A: SOURCE, "vllm/b.py": "def h(): ...\n"})
    other = Site(tmp_path / "other").install({A: SOURCE, "vllm/b.py": ""})
    for _ in range(2):
        assert problems(site, edits) == []
        assert problems(other, edits) != []

"""Summaries that are shared, between checks or with the rewriter, change no finding."""

from tests.support.sites import Site
from vllm_patchkit.edits.rewrite import Rewriter
from vllm_patchkit.edits.rewrite.source import Source
from vllm_patchkit.model.patches import Action, Patch, Rewrite
from vllm_patchkit.planner.linkcheck import Summaries, summaries
from vllm_patchkit.planner.plan import Rules, make_plan
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.trees import Directory

A = "vllm/a.py"
SOURCE = "def f():\n    x = 1\n\n\ndef g():\n    y = 2\n"


def problems(site, edits, shared=None):
    tree = Directory(str(site.root))
    patch = Patch("p", "", tuple(edits), "")
    plan = make_plan(tree, Record(tree), [patch], Rules("9"), None, shared)
    return [(problem.line, problem.message) for problem in plan.results[0].problems]


def test_the_rewriters_trees_are_not_parsed_again_and_have_true_lines(site, monkeypatch):
    monkeypatch.setattr(summaries, "parse", None)
    edits = [
        Rewrite(A, Action.REPLACE, "y = nothing", "y = 2"),
        Rewrite(A, Action.INSERT_AFTER, "x += 1\nx += 2", "x = 1"),
    ]
    [(line, message)] = problems(site.install({A: SOURCE}), edits)
    assert line == 8
    assert "nothing" in message


def test_one_store_of_summaries_serves_different_trees(site, tmp_path):
    shared = Summaries()
    edits = [Rewrite(A, Action.ADD_IMPORT, "from vllm.b import h")]
    site.install({A: SOURCE, "vllm/b.py": "def h(): ...\n"})
    other = Site(tmp_path / "other").install({A: SOURCE, "vllm/b.py": ""})
    for _ in range(2):
        assert problems(site, edits, shared) == []
        assert problems(other, edits, shared) == problems(other, edits) != []
        shared.trim(len(SOURCE))


def test_damage_in_another_function_fails_the_check_of_the_whole_file(monkeypatch):
    spliced = Source.spliced
    monkeypatch.setattr(Source, "spliced", lambda *both: [*spliced(*both)[:-1], "    y = 3\n"])
    rewriter = Rewriter()
    outcome = rewriter.apply(Rewrite(A, Action.REPLACE, "x = 5", "x = 1"), SOURCE.encode())
    assert not rewriter.results_hold([(A, outcome.data)])

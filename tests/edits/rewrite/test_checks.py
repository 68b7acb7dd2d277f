"""The checks of a result, and the limits."""

import ast
import subprocess
import sys

import pytest

from tests.edits.rewrite.helpers import changes_once, conflicts, edit
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, arguments_for, on
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.python.compiling import MOST_PIECES
from vllm_patchkit.edits.rewrite import Action
from vllm_patchkit.edits.rewrite.cst import trees
from vllm_patchkit.edits.rewrite.cst.region import Region
from vllm_patchkit.edits.rewrite.rewriter import _splices
from vllm_patchkit.edits.rewrite.splices import spliced
from vllm_patchkit.runtime.errors import ConflictError

A = "vllm/a.py"
SOURCE = "import os\ndef f(p):\n    x = g(1)\n    y = [2]\n"
RULES = {
    Action.REPLACE: edit("g(1)", replace="g(new)"),
    Action.INSERT_BEFORE: edit("g(1)", insert_before="new"),
    Action.INSERT_AFTER: edit("g(1)", insert_after="new"),
    Action.ADD_ARGUMENT: edit("g($$$)", add_argument="k=new"),
    Action.ADD_ITEM: edit("[$$$]", add_item="new"),
    Action.ADD_PARAMETER: edit(inside="f", add_parameter="new"),
    Action.ADD_IMPORT: edit(add_import="import new"),
    Action.APPEND: edit(inside="f", append="new"),
}


@pytest.mark.parametrize("action", Action)
def test_an_action_that_writes_other_code_is_refused(action, monkeypatch):
    def sabotaged(action):
        return [each._replace(text=each.text.replace("new", "wen")) for each in _splices(action)]

    monkeypatch.setattr("vllm_patchkit.edits.rewrite.rewriter._splices", sabotaged)
    with pytest.raises(ConflictError, match="would not mean what the edit says"):
        rewrite.apply(RULES[action], SOURCE.encode())


def test_missing_parentheses_are_refused(monkeypatch):
    monkeypatch.setattr(trees, "guarded", lambda node: node)
    conflicts(edit("x = $S", replace="x = $S.c()"), "x = a + b\n", "would not mean")


def test_a_change_beside_the_edit_is_refused(monkeypatch):
    splice = Region.splice

    def sabotaged(region):
        made = splice(region)
        return made._replace(text=made.text.replace("'#'", "',#'"))

    monkeypatch.setattr(Region, "splice", sabotaged)
    conflicts(edit("f($$$)", add_argument="k=1"), "f('#')\n", "would not mean")


def test_damage_far_from_the_edit_is_refused(monkeypatch):
    def sabotaged(source, splices):
        return spliced(source, splices).replace(b"import os", b"import re")

    monkeypatch.setattr("vllm_patchkit.edits.rewrite.rewriter.spliced", sabotaged)
    conflicts(RULES[Action.REPLACE], SOURCE, "would not mean")


def test_a_file_that_does_not_compile_names_the_patch_at_fault(site, catalog):
    site.install({A: "x = 1\ny = 1\nz = 1\n"})
    catalog.patch("a", replace("x = 1", "x = 2"))
    catalog.patch("b", replace("y = 1", "return y"))
    catalog.patch("c", replace("z = 1", "z = 2"))
    result = on("apply", site, catalog, "a", "b", "c").exits(1).says("would not compile")
    assert result.states == {"a": "applies", "b": "conflict", "c": "applies"}


def test_code_that_libcst_cannot_reproduce_matters_only_on_the_lines_to_edit():
    source = "def f():\n    try: a\n    except E : b\n    (x): int = 1\n"
    changes_once(edit(inside="f", add_parameter="k"), source, source.replace("f()", "f(k)"))
    changes_once(edit("a", replace="c.d"), source, source.replace(": a", ": c.d"))
    conflicts(edit("E", replace="F"), source, "libcst would not keep the layout")


@pytest.mark.from_python(3, 14)
def test_code_that_libcst_cannot_read_is_a_conflict():
    conflicts(edit("f($$$)", add_argument="k=1"), 'f(t"{a}" t"b")\n', "libcst cannot read")


@pytest.mark.parametrize("chain", [" + a" * 400, " and a" * 50_000, " 'a'" * 20_000])
def test_deep_code_is_refused_and_does_not_crash(chain):
    conflicts(edit("f($$$)", add_argument="k=1"), f"f('a'{chain})\n", "use a diff")


def test_a_file_past_the_limit_is_refused_before_it_is_parsed(monkeypatch):
    rule = edit("a", replace="b")
    rewrite.validate(rule)
    monkeypatch.setattr(ast, "parse", None)
    conflicts(rule, "a\n" * 5_000_000, "more than the limit of 500,000 words")


@pytest.mark.slow
def test_one_edit_in_the_densest_file_within_the_limit_fits_in_1_gb(site, catalog):
    site.install({A: "a = 1\n" + "a\n" * (MOST_PIECES // 2 - 10)})
    catalog.patch("p", replace("a = 1", "a = 2"))
    limited = "import os, resource as r, sys; r.setrlimit(r.RLIMIT_AS, (2**30, 2**30)); "
    program = limited + "os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", program, COMMAND, *arguments_for("apply", site, catalog, "p")]
    subprocess.run(command, check=True)
    assert site.read(A).startswith("a = 2\n")

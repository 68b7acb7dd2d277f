"""An abridged file must give the same edits and the same refusals as the whole one."""

import ast
import random

import pytest

from tests.edits.rewrite.helpers import changes_once, conflicts, edit
from tests.support.effort import cases
from tests.support.releases import release
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.python.abridging import abridged, abridged_to_changes
from vllm_patchkit.edits.rewrite import Rewrite, rewriter, state
from vllm_patchkit.edits.rewrite.rule import Action
from vllm_patchkit.runtime.errors import ConflictError

FIRST = "def first():\n    pass\n"


def functions(*names, indent=""):
    return "".join(f"{indent}def {name}():\n{indent}    return 0\n" for name in names)


def lines_of_functions(data):
    found = (node for node in ast.walk(ast.parse(data)) if isinstance(node, ast.FunctionDef))
    return {(node.name, node.lineno, node.end_lineno) for node in found}


def test_what_is_needed_keeps_its_lines_in_a_real_file():
    data = (release("0.24.0") / "vllm/v1/worker/gpu_model_runner.py").read_bytes()
    short = abridged(data, lambda piece: piece.path[-1] in ("GPUModelRunner", "load_model"))
    kept = {each for each in lines_of_functions(short) if each[0] != "_"}
    assert [name for name, _, _ in kept] == ["load_model"]
    assert kept <= lines_of_functions(data)
    assert short.count(b"\n") == data.count(b"\n")


def test_a_change_keeps_the_definitions_that_it_may_repeat():
    before = FIRST + functions("a", "b", "c")
    for short in abridged_to_changes(before.encode(), f"{before}from m import b\n".encode()):
        assert {name for name, _, _ in lines_of_functions(short)} == {"first", "_", "b"}


def with_statements(*statements):
    """A module with a function above each of the statements, and one at its end."""
    parts = [functions(f"f{number}") + f"{each}\n" for number, each in enumerate(statements)]
    return FIRST + "".join(parts) + functions("last")


def test_a_change_keeps_the_statements_that_it_may_repeat_or_follow():
    kept = ["register(name, 1)", "name = 2", "raise Stop", "import os", "if a: b", "c(); raise D"]
    before = with_statements("other(1)", "LIMIT = 1", *kept)
    for short in abridged_to_changes(before.encode(), f"{before}register(name, 1)\n".encode()):
        assert all(each.encode() in short for each in kept)
        assert b"other" not in short and b"LIMIT" not in short


@pytest.mark.parametrize("seed", range(cases(5, long=200)))
def test_statements_between_definitions_give_the_same_edits_as_the_whole_file(seed, monkeypatch):
    chance = random.Random(seed)
    statements = ["a(1)", "b(1)", "x = 1", "y = a(\n    2,\n)", "import os", "if x:\n    b(1)"]
    runs = ["\n".join(chance.choices(statements, k=chance.randint(0, 3))) for _ in range(4)]
    data = with_statements(*runs).encode()
    finds = [*statements[:3], "a(1)\nb(1)", "a(1)\n$$$\nx = 1", "def f2(): $$$"]
    actions = [Action.INSERT_AFTER, Action.INSERT_BEFORE, Action.REPLACE]
    edits = [
        Rewrite("a.py", action, chance.choice(statements[:3]), find)
        for find in finds
        for action in actions
    ]

    def results():
        for each in edits:
            others = [other for other in edits if other is not each]
            yield rewriter.result_lines(each, data, others)
            try:
                yield rewriter.apply(each, data, others)
            except ConflictError as error:
                yield str(error)

    from_abridged = list(results())
    for module in (rewriter, state):
        monkeypatch.setattr(module, "narrowed", lambda edit, data, neighbours: data)
    assert from_abridged == list(results())


def test_a_definition_within_a_string_is_text():
    data = f'{FIRST}CODE = """\n{functions("a", "b")}"""\n'.encode()
    assert abridged(data, lambda piece: False) == data


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("last", ["return 0  # beside", "return '''\n# '''", "return (\n)"])
def test_code_is_appended_below_a_definition_that_is_left_out(last, end):
    before = f"class A:\n{functions('a', indent='    ')}    def b():\n        {last}\n"
    after = f"{before}\n    x = 1\n    # below\n"
    before += "    # below\n"
    changes_once(edit(inside="A", append="x = 1"), *(s.replace("\n", end) for s in (before, after)))


def test_a_fault_in_another_definition_is_still_found():
    source = f"{FIRST}def broken():\n    f(a=1, a=2)\nx = 1\n"
    conflicts(edit("x = 1", replace="x = 2"), source, "the file does not compile")


@pytest.mark.parametrize("use", ["old(1)", "\uff4fld(1)"])
def test_a_match_in_another_definition_counts(use):
    source = f"{FIRST}def a():\n    old(1)\ndef b():\n    {use}\n"
    conflicts(edit("old(1)", replace="new(1)"), source, "matches 2 times")


def test_a_run_can_hold_definitions():
    source = f"{FIRST}a = 1\n{functions('f', 'g')}b = 1\n"
    rule = edit("a = 1\n$$$\nb = 1", replace="a = 2\n$$$\nb = 2")
    changes_once(rule, source, source.replace("= 1", "= 2"))


def test_only_the_definitions_of_neighbours_may_follow_a_result():
    rule, neighbour = edit(append="x = 1"), edit(append=functions("f"))
    source = f"{FIRST}x = 1\n{functions('f')}"
    assert rewrite.is_present(rule, source.encode(), [neighbour])
    assert not rewrite.is_present(rule, (source + functions("g")).encode(), [neighbour])


def test_an_import_below_a_definition_that_needs_it_is_not_in_time():
    source = f"{FIRST}def f(a=os.sep):\n    pass\nimport os\n"
    assert not rewrite.is_present(edit(add_import="import os"), source.encode())


@pytest.mark.parametrize(
    ("elsewhere", "reason"),
    [("pass", None), ("o.limit = 5", "may only be a default")],
)
def test_a_proof_sees_what_other_definitions_assign(elsewhere, reason):
    rule = edit("self.limit = load()", inside="f", replace="self.limit = None")
    source = f"{FIRST}def f(self):\n    self.limit = None\ndef g(o):\n    {elsewhere}\n"
    doubt = rewriter.doubt_about(rule, source.encode())
    assert (doubt and doubt.reason.partition(",")[0]) == reason

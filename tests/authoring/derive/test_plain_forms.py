"""Deletions, new entries and repeated changes become the rewrites that a person would write."""

import pytest

from tests.authoring.derive.helpers import derived, replayed
from vllm_patchkit.edits import rewrite

FUNCTION = """\
def f(a):
    x = g(a)
    y = h(x)
    check(y)
    z = combine(
        y, some_long_argument_name=1, other=2
    )
    return z
"""


def forms(before, old, new):
    """The rewrites that put `new` for each `old`, once their results are shown to be proof."""
    assert old in before
    after = before.replace(old, new)
    edits = derived(before, after)
    assert not any(rewrite.doubt_about(edit, after.encode()) for edit in edits)
    return [(edit.inside, edit.find, edit.action.value, edit.code, edit.count) for edit in edits]


def five_methods(*lines):
    """A class whose five methods each have these lines, with the method's number for `#`."""
    method = "    def m#(self, a):\n" + "".join(f"        {line}\n" for line in lines)
    return "class M:\n" + "\n".join(method.replace("#", str(number)) for number in range(5))


@pytest.mark.parametrize(
    ("deleted", "above", "below"),
    [("y = h(x)", "x = g(a)", "check(y)"), ("check(y)", "y = h(x)", "z = combine($$$)")],
)
def test_a_deleted_line_has_its_neighbours_written_out(deleted, above, below):
    expected = ("f", f"{above}\n{deleted}\n{below}", "replace", f"{above}\n{below}", 1)
    assert forms(FUNCTION, f"    {deleted}\n", "") == [expected]


def test_a_deleted_line_between_two_assignments_has_no_captures():
    [(_, find, _, code, _)] = forms("a = f(1)\nb = f(2)\nc = f(3)\n", "b = f(2)\n", "")
    assert (find, code) == ("a = f(1)\nb = f(2)\nc = f(3)", "a = f(1)\nc = f(3)")


def test_a_deleted_function_has_no_numbered_captures():
    before = "def a():\n    one()\ndef b():\n    two()\ndef c():\n    three()\n"
    [(_, _, _, code, _)] = forms(before, "def b():\n    two()\n", "")
    assert code == "def a():\n    $$$\ndef c():\n    $$$"


@pytest.mark.parametrize(
    ("before", "last", "find"),
    [
        ('S = {"a", "b"}\n', '"b"', "S = {$$$}"),
        ('S = ["a", "b"]\n', '"b"', "S = [$$$]"),
        ('S = ("a", "b")\n', '"b"', "S = ($$$)"),
        ('S += ["a", "b"]\n', '"b"', "S += [$$$]"),
        ('S = Literal["b"]\n', '"b"', "S = Literal[$$$]"),
        ('S = Literal["a", "b"]\n', '"b"', "S = Literal[$$$]"),
        ('s: Literal["a", "b"]\n', '"b"', "Literal[$$$]"),
        ('if s in {"a", "b"}:\n    f()\n', '"b"', '{"a", $$$}'),
        ('f({"a", "b"}, {"a", "c"})\n', '"b"', '{$$$, "b"}'),
        ("def f():\n    return a, b\n", "a, b", "return a, $$$"),
    ],
)
def test_a_new_item_is_add_item(before, last, find):
    [form] = forms(before, last, f'{last}, "new"')
    assert form[1:] == (find, "add_item", '"new"', 1)


@pytest.mark.parametrize(
    ("before", "last", "find"),
    [
        ("f(a, b)\n", "b", "f($$$)"),
        ("f(a, b, **rest)\n", "b", "f($$$)"),
        ("f(a, b)\nf(a, c)\n", "b", "f($$$, b)"),
        ("async def g():\n    x = await f(b)\n    y = await f(c)\n", "b", "x = await f($$$)"),
    ],
)
def test_a_new_keyword_is_add_argument(before, last, find):
    [form] = forms(before, last, f"{last}, n=1")
    assert form[1:] == (find, "add_argument", "n=1", 1)


@pytest.mark.parametrize(
    ("before", "last", "action", "codes"),
    [
        ("f(a)\n", "a", "add_argument", ["n=1", "m=2"]),
        ('D = {"a": 1}\n', "1", "add_item", ['"b": 2', '"c": 3']),
        ("def f(x):\n    pass\n", "x", "add_parameter", ["n=1", "m=2"]),
    ],
)
def test_several_new_entries_get_a_rewrite_each(before, last, action, codes):
    found = forms(before, last, ", ".join([last, *codes]))
    assert [form[2:4] for form in found] == [(action, code) for code in codes]


@pytest.mark.parametrize(
    ("lines", "old", "new", "form"),
    [
        (
            ["self.proj = Linear(a, #)"],
            "Linear",
            "Gate",
            ("self.proj = Linear($$$)", "replace", "self.proj = Gate($$$)"),
        ),
        (
            ["x# = old(a, eps=#)"],
            "old",
            "new",
            ("old($$$, eps=$EPS, $$$)", "replace", "new($$$, eps=$EPS, $$$)"),
        ),
        (
            ["empty(#, dtype=torch.half)"],
            "half",
            "bool",
            ("empty($$$, dtype=torch.half, $$$)", "replace", "empty($$$, dtype=torch.bool, $$$)"),
        ),
        (
            ["sync()", "return self.size"],
            "size",
            "length",
            ("sync()\nreturn self.size", "replace", "sync()\nreturn self.length"),
        ),
        (["run(#, fast=1)"], "fast=1", "fast=1, n=2", ("run($$$)", "add_argument", "n=2")),
        (
            ["start()", "sync()", "stop()", "return #"],
            "        sync()\n",
            "",
            ("start()\nsync()\nstop()", "replace", "start()\nstop()"),
        ),
    ],
    ids=["target", "keyword", "value", "neighbour", "addition", "deletion"],
)
def test_one_change_in_five_places_is_one_rewrite(lines, old, new, form):
    assert forms(five_methods(*lines), old, new) == [("M", *form, 5)]


def test_other_changes_follow_the_repeated_one():
    before = five_methods("self.proj = Linear(a, #)") + "\nLIMIT = 1\n"
    after = before.replace("Linear", "Gate").replace("LIMIT = 1", "LIMIT = 2")
    edits = derived(before, after)
    assert [(edit.code, edit.count) for edit in edits] == [
        ("self.proj = Gate($$$)", 5),
        ("LIMIT = 2", 1),
    ]


def test_a_count_does_not_reach_a_place_that_stays_as_it_is():
    before = five_methods("self.proj = Linear(a, #)")
    edits = derived(before, before.replace("Linear", "Gate", 4))
    assert [edit.inside for edit in edits] == ["M.m0", "M.m1", "M.m2", "M.m3"]


def test_a_rename_that_proves_nothing_keeps_a_neighbour_in_each_place():
    found = forms(five_methods("log#(a)", "return self.size + #"), "size", "length")
    assert [form[1] for form in found] == [f"log{n}(a)\nreturn self.size + {n}" for n in range(5)]


def test_a_new_parameter_in_several_functions_stays_add_parameter():
    found = forms(five_methods("return #"), "self, a", "self, a, n=1")
    assert [form[2] for form in found] == ["add_parameter"] * 5


SETTINGS = """\
settings = {
    # The port.
    "PORT": lambda: int(os.environ.get("PORT", "80")),
    # The timeout.
    "TIMEOUT": lambda: int(os.environ.get("TIMEOUT", "600")),
    # The key.
    "KEY": lambda: os.environ.get("KEY"),
}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [('"600"', '"3600"'), ('"600")),\n', '"60")),\n    "RETRIES": lambda: 3,\n')],
)
def test_a_rewrite_leaves_a_later_releases_comments_alone(old, new):
    edits = derived(SETTINGS, SETTINGS.replace(old, new))
    assert not any("# The key." in edit.find + edit.code for edit in edits)
    later = SETTINGS.replace("    # The key.\n", '    # New.\n    "NEW": 1,\n    # The key.\n')
    assert replayed(edits, later.encode()).decode() == later.replace(old, new)


def test_a_comment_that_changes_above_the_next_entry_is_part_of_the_rewrite():
    after = SETTINGS.replace('"600"', '"3600"').replace("# The key.", "# The secret.")
    (edit,) = derived(SETTINGS, after)
    assert "# The secret." in edit.code

import pytest

from tests.edits.rewrite.helpers import changes_once, conflicts, edit, leaves_alone

ARGUMENT = edit("f($$$)", add_argument="k=1")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(k=1)"),
        ("f(a)", "f(a, k=1)"),
        ("(f)((a))", "(f)((a), k=1)"),
        ("f(a,)", "f(a, k=1,)"),
        ("f(a, **b)", "f(a, k=1, **b)"),
        ("f(a for a in b)", "f((a for a in b), k=1)"),
        ("f((a for a in b))", "f((a for a in b), k=1)"),
        ("f(lambda a, b: 0)", "f(lambda a, b: 0, k=1)"),
        ("f(\n    a,\n    b,  # c\n)", "f(\n    a,\n    b,  # c\n    k=1,\n)"),
        ("f(\n    a,\n    b  # c\n)", "f(\n    a,\n    b,  # c\n    k=1\n)"),
        ("f(\n    a, b  # c\n)", "f(\n    a, b, k=1  # c\n)"),
        ("f(a,\n  b)", "f(a,\n  b,\n  k=1)"),
        ("f(\n\ta,\n\t# c\n\t**b,\n)", "f(\n\ta,\n\tk=1,\n\t# c\n\t**b,\n)"),
        ("f(  # c\n)", "f(  # c\n    k=1,\n)"),
        ("f(\r\n  a,\r\n)\r\n", "f(\r\n  a,\r\n  k=1,\r\n)\r\n"),
        ("f(f'{a!r:>{w}}', 'é')", "f(f'{a!r:>{w}}', 'é', k=1)"),
        ("f'{f(a)}'", "f'{f(a, k=1)}'"),
    ],
)
def test_add_argument_keeps_the_layout(before, after):
    changes_once(ARGUMENT, before, after)


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [
        (edit("f(a, b)", add_argument="c=1"), "f(a, b)\nf(a)", "f(a, b, c=1)\nf(a)"),
        (edit("f($X)", add_argument="n=$X.n"), "f(a or b)", "f(a or b, n=(a or b).n)"),
        (edit("f($$$)", add_argument=" k=f(), "), "f(a)", "f(a, k=f())"),
        (edit("x = f($$$)", add_argument="k=1"), "f()\nx = f()", "f()\nx = f(k=1)"),
        (edit("[a, b]", add_item="c"), "[a, b]", "[a, b, c]"),
        (edit("[a, b]", add_item="b"), "[a, b]", "[a, b, b]"),
        (edit("X = [$$$]", add_item="'c'"), "X = []\nY = []", "X = ['c']\nY = []"),
        (edit("[a, $$$]", add_item="*c"), "[\n  a,\n]", "[\n  a,\n  *c,\n]"),
        (edit("($$$)", add_item="c"), "x = ()", "x = (c,)"),
        (edit("(a,)", add_item="c"), "x = (a,)", "x = (a, c)"),
        (edit("(a, $$$)", add_item="c"), "x = a,", "x = a, c"),
        (edit("(a, $$$)", add_item="c"), "x = (a), (b)", "x = (a), (b), c"),
        (edit("(a, $$$)", add_item="c"), "x[a, 1:2]", "x[a, 1:2, c]"),
        (edit("{a, $$$}", add_item="c"), "{a}", "{a, c}"),
        (edit("{$$$}", add_item="'k': 1"), "{}", "{'k': 1}"),
        (edit("{'a': 1, $$$}", add_item="'k': 1"), "{'a': 1, **b}", "{'a': 1, **b, 'k': 1}"),
    ],
)
def test_adds_entries(rule, before, after):
    changes_once(rule, before, after)


@pytest.mark.parametrize(
    ("code", "before", "after"),
    [
        ("k: int = 1", "", "k: int = 1"),
        ("k=1", "a, b=2", "a, b=2, k=1"),
        ("k=1", "a, /", "a, /, k=1"),
        ("k=1", "a, *b", "a, *b, k=1"),
        ("k=1", "a, *, b, **c", "a, *, b, k=1, **c"),
        ("k", "a=1", "a=1, *, k"),
        ("**k", "a", "a, **k"),
        ("*k", "a, *, b", "a, *k, b"),
        ("k=1", "\n    a: str = ')',  # c\n", "\n    a: str = ')',  # c\n    k=1,\n"),
    ],
)
def test_add_parameter(code, before, after):
    form = "@d(1)\nasync def f({}) -> (int):\n    pass\n"
    changes_once(edit(inside="f", add_parameter=code), form.format(before), form.format(after))


def test_an_entry_is_known_wherever_it_stands():
    leaves_alone(ARGUMENT, "f(a, k = 1, z=2)")
    leaves_alone(edit("[a, $$$]", add_item="'c'"), '[a, "c", b]')


@pytest.mark.parametrize(
    ("rule", "source", "saying"),
    [
        (ARGUMENT, "f(k=True)", "with the value `True`"),
        (edit("f(a)", add_argument="k=1"), "f(a, k=2)", "with the value `2`"),
        (edit("{$$$}", add_item="'k': 1"), "{'k': 2}", "with the value `2`"),
        (edit("{$$$}", add_item="k"), "{'k': 2}", "does not fit a dict"),
        (edit("[$$$]", add_item="k: 1"), "[]", "does not fit a list"),
        (edit(inside="f", add_parameter="k=1"), "def f(k=2): 0", "already has the parameter `k`"),
        (edit(inside="f", add_parameter="**k"), "def f(**z): 0", "already has the parameter `z`"),
        (edit(inside="f", add_parameter="k=1"), "class f: 0", "which is a class"),
    ],
)
def test_conflicts(rule, source, saying):
    conflicts(rule, source, saying)

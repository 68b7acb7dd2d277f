import pytest

from tests.edits.rewrite.helpers import changes, changes_once, conflicts, edit, leaves_alone

CONTIGUOUS = edit("x = $S", replace="x = $S.c()")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("x = t[:, 1]  # why\n", "x = t[:, 1].c()  # why\n"),
        ("x = a + b\n", "x = (a + b).c()\n"),
        ("x = (a + b)\n", "x = ((a + b).c())\n"),
        ("x = 1\n", "x = (1).c()\n"),
        ("x = a, b\n", "x = (a, b).c()\n"),
        ("x = (  # c\n    t[1]\n)\n", "x = (  # c\n    t[1].c()\n)\n"),
        ("x = f(\n    a,  # c\n)\n", "x = f(\n    a,  # c\n).c()\n"),
        ("y = 1; x = t; z = 2\n", "y = 1; x = t.c(); z = 2\n"),
        ("if a: x = t\n", "if a: x = t.c()\n"),
        ("# x = t.c()\nx = t\n'x = t'\n", "# x = t.c()\nx = t.c()\n'x = t'\n"),
        ("if a:\n    x = '''\n a\n'''\n", "if a:\n    x = '''\n a\n'''.c()\n"),
    ],
)
def test_wraps_a_capture(before, after):
    changes_once(CONTIGUOUS, before, after)


@pytest.mark.parametrize(
    ("find", "code", "before", "after"),
    [
        ("f(a)", "a + b", "y = f(a) * 2\n", "y = (a + b) * 2\n"),
        ("f(a)", "a + b", "y = f(a) + 2\n", "y = a + b + 2\n"),
        ("f(a)", "a, b", "g(f(a))\n", "g((a, b))\n"),
        ("[a]", "b", "y = not[a]\n", "y = not b\n"),
        ("f('a')", "g(1)", 'f(\n  "a",\n)\n', "g(\n  1,\n)\n"),
        ("f('$X')", "g('$Y')", "f('$X'); f('b')\n", "g('$Y'); f('b')\n"),
        ("f($X, $X)", "g($X)", "f(a, b)\nf(a.b, a . b)\n", "f(a, b)\ng(a.b)\n"),
        ("f(1)", "f(2)", "f(True); f(1.0); f(1)\n", "f(True); f(1.0); f(2)\n"),
        ("a.b", "a.c", "a.b = 1\n", "a.c = 1\n"),
        ("old.$N", "new.$N.z", "old.name\n", "new.name.z\n"),
        ("f($K=1)", "g(0, $K=2)", "f(k=1)\n", "g(0, k=2)\n"),
        ("f($$$)", "g(0, $$$)", "f(a, k=1, *b)\n", "g(0, a, k=1, *b)\n"),
        ("f($$$)", "g(0, $$$)", "f()\n", "g(0)\n"),
        ("f($$$)", "g($$$, z=1)", "f()\n", "g(z=1)\n"),
        ("f($$$)", "g($$$, z=1)", "f((a), (b))\n", "g((a), (b), z=1)\n"),
        ("f($$$)", "g($$$, z=1)", "f(a for a in b)\n", "g((a for a in b), z=1)\n"),
        ("f($$$)", "h(g($$$))", "f(\n    a,  # c\n)\n", "h(g(\n    a,  # c\n))\n"),
        ("f($$$)", "g($$$, z=1)", "f(\n    a  # c\n)\n", "g(\n    a,  # c\nz=1)\n"),
        ("f($$$, k=1, $$$)", "f($$$, k=2, $$$)", "f(a, k=1, **b)\n", "f(a, k=2, **b)\n"),
        ("f($X)", "g.h($X, 1)", "f(a for a in b)\n", "g.h((a for a in b), 1)\n"),
        ("f($X)", "h(g($X))", "f(a for a in b)\n", "h(g(a for a in b))\n"),
        ("(a for a in b)", "c", "f(a for a in b)\n", "f(c)\n"),
        ("[$$$A]", "(b, $$$A)", "x = []\n", "x = (b,)\n"),
        ("[$$$A]", "($$$A, b)", "x = []\n", "x = (b,)\n"),
        ("f($X)", "g(0, $X)", "f(*a)\n", "g(0, *a)\n"),
        ("f($$$)", "g(0, $$$)", "f(\n  a,\n)\n", "g(0,\n  a,\n)\n"),
        ("f($$$)", "g(\n  0,\n  $$$,\n)", "f(\n  a,  # c\n)\n", "g(\n  0,\n  a,  # c\n)\n"),
        ("[$$$A]", "($$$A)", "x = [a]\n", "x = (a,)\n"),
        ("{'a': 1, $$$R}", "{$$$R, 'b': 2}", "{'a': 1, **c, 2: 3}\n", "{**c, 2: 3, 'b': 2}\n"),
        ("t[$$$]", "u.v[$$$]", "t[1:2, 3]\n", "u.v[1:2, 3]\n"),
        ("t[$I]", "u[$I].v", "t[1:2]\n", "u[1:2].v\n"),
        ("old($X)", "new($X, 1)", "new(old(a), 2)\n", "new(new(a, 1), 2)\n"),
        ("a.b", "a.c", "f'{a.b} a.b'\n", "f'{a.c} a.b'\n"),
        ("a", "b  # why", "if c:\n    f(a, 1)\n", "if c:\n    # why\n    f(b, 1)\n"),
        ("a", "b", "@a\ndef f(): pass\n", "@b\ndef f(): pass\n"),
        ("a", "b or c", "if z: pass\nelif not a: pass\n", "if z: pass\nelif not (b or c): pass\n"),
        ("f()", "x = g()", "y = f()\nf()\n", "y = f()\nx = g()\n"),
        ("a()", "b()\nc()", "if z: a()  # c\n", "if z:\n    b()\n    c()  # c\n"),
        ("a()", "if b:\n    c()", "y; a(); z\n", "y\nif b:\n    c()\nz\n"),
        ("a()", "if b:\n    c()", "if z:\n\ta()\n", "if z:\n\tif b:\n\t\tc()\n"),
        ("a()", "if b:\n    c()", "if z:\n  a()\n", "if z:\n  if b:\n    c()\n"),
        ("a()", "b = '''\nc\n'''", "if z:\n    a()\n", "if z:\n    b = '''\nc\n'''\n"),
        ("\n   a()\r\n   b()\n ", "\n  c()\n  d()\n  e()", "a()\nb()\n", "c()\nd()\ne()\n"),
        (
            "if a:\n    $$$B",
            "with b:\n    if c:\n        $$$B",
            "if a:\n    # one\n    x = '''\n    s'''\n    y  # two\n",
            "with b:\n    if c:\n        # one\n        x = '''\n    s'''\n        y  # two\n",
        ),
        ("a\n$$$B\nb", "with c:\n    $$$B", "a\nb\n", "with c:\n    pass\n"),
        ("a\n$$$B\nb", "c\n$$$B\nd\ne", "a\nb\n", "c\nd\ne\n"),
        (
            "def $F($$$P):\n    $$$B",
            "@cache\ndef $F($$$P):\n    $$$B",
            "def f(a, /, b=1, *, c):\n    return a\n",
            "@cache\ndef f(a, /, b=1, *, c):\n    return a\n",
        ),
        ("@a\ndef f(): pass", "f = 1", "@a\ndef f():\n    pass\n", "f = 1\n"),
        ("if b: c", "if b:\n    d = 1", "if a: z\nelif b: c\n", "if a: z\nelif b:\n    d = 1\n"),
        (
            "from a import $$$",
            "from b import z, $$$",
            "from a import c as d\n",
            "from b import z, c as d\n",
        ),
    ],
)
def test_replaces(find, code, before, after):
    changes_once(edit(find, replace=code), before, after)


@pytest.mark.parametrize(
    ("find", "code", "before", "after"),
    [
        ("a and b", "a", "if a and b: pass\n", "if a: pass\n"),
        ("g($X)", "$X", "y = g(a + b) * 2\n", "y = (a + b) * 2\n"),
        ("f($$$A, k=1)", "f($$$A)", "f(a, k=1)\n", "f(a)\n"),
        ("a()", "", "y\na()  # c\nz\n", "y\nz\n"),
        ("a()", "", "if y:\n    a()\n", "if y:\n    pass\n"),
        ("a()\nb()", "", "if y:\n    a()\n    b()\n", "if y:\n    pass\n"),
        ("a()\nb()", "", "if y: a(); b()\n", "if y: pass\n"),
        ("a()", "", "a(); z\n", "z\n"),
        ("a()", "", "y; a()\n", "y\n"),
        ("f($$$A, k=1)", "f($$$A)", "f(\n  a,\n  k=1,\n)\n", "f(\n  a,\n)\n"),
        ("a()", "", "a()", ""),
        ("if a:\n    $$$B", "$$$B", "if a:\n    b\n    c\n", "b\nc\n"),
    ],
)
def test_a_result_that_is_part_of_its_anchor_proves_nothing(find, code, before, after):
    changes(edit(find, replace=code), before, after)
    conflicts(edit(find, replace=code), after, "is not found")


def test_count_edits_every_match():
    changes_once(edit("f($X)", replace="g($X)", count=2), "f(1)\nf(2)\n", "g(1)\ng(2)\n")
    changes(edit("a()", replace="", count=2), "if y:\n  a()\n  a()\n", "if y:\n  pass\n")


def test_a_result_made_by_hand_is_known_in_any_layout():
    leaves_alone(CONTIGUOUS, "x = (\n    t\n    .c()  # by hand\n)\n")


@pytest.mark.parametrize(
    ("rule", "source", "saying"),
    [
        (CONTIGUOUS, "x = a\nx = b\n", "2 times (lines 1, 2)"),
        (CONTIGUOUS, "x = a\nx = b\n", "`inside` or a longer `find`, or set `count = 2`"),
        (edit("f($X)", replace="g($X)", count=2), "f(1)\ng(2)\n", "its result stands once"),
        (edit("a\na", replace="b", count=2), "a\na\na\n", "overlap"),
        (edit("g($X)", replace="$X", count=2), "g(g(a))\n", "overlap"),
        (edit("f($X)", replace="g($X)", count=1), "f(f(a))\n", "2 times"),
        (edit("g($X.y)", replace="g($X)"), "g(a.y.y)\n", "a second time"),
        (edit("g($X)", replace="$X"), "y = g(k=1)\n", "`k=1`, which is not a value"),
        (edit("g($X)", replace="g($X.c())"), "g(*a)\n", "`*a`, which is not a value"),
        (edit("a", replace="f()"), "a = 1\n", "would not compile"),
        (edit("if b: c", replace="d = 1"), "if a: z\nelif b: c\n", "`elif`"),
        (edit("total = add(a)", replace="b"), "x = 1\n" * 9 + "total = add(a, 2)\n", "10 | total"),
    ],
)
def test_conflicts(rule, source, saying):
    conflicts(rule, source, saying)

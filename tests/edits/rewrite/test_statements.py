from itertools import permutations

import pytest

from tests.edits.rewrite.helpers import changes_once, conflicts, edit, leaves_alone
from vllm_patchkit.edits import rewrite

FUNCTION = "def g():\n    return 1"


@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [
        (edit("a()", insert_after="b()"), "a()  # c\nz\n", "a()  # c\nb()\nz\n"),
        (edit("a()", insert_after="b()"), "a()", "a()\nb()"),
        (edit("a()", insert_after="b()"), "b()\na()\nz\nb()\n", "b()\na()\nb()\nz\nb()\n"),
        (edit("a()", insert_after="b()"), "a(); z\n", "a(); b(); z\n"),
        (edit("a()", insert_after="b()"), "if y: a()\n", "if y: a(); b()\n"),
        (edit("a()", insert_after="if b: c"), "if y: a()\n", "if y:\n    a()\n    if b: c\n"),
        (edit("a()", insert_after="if b: c"), "a(); z\n", "a()\nif b: c\nz\n"),
        (edit("a()", insert_after="a()\nb()"), "a()\n", "a()\na()\nb()\n"),
        (edit("a()", insert_after="b()"), "if a():\n    z\n", "if a():\n    z\nb()\n"),
        (edit("$V = a()", insert_after="check($V)"), "x = a()\n", "x = a()\ncheck(x)\n"),
        (edit("a()", insert_before="b()"), "y\n# on a\nx = a()\n", "y\nb()\n# on a\nx = a()\n"),
        (edit("a()", insert_before="b()"), "#!/bin/python\na()\n", "#!/bin/python\nb()\na()\n"),
        (edit("a()", insert_before="b()"), "y; a()\n", "y; b(); a()\n"),
        (edit("a()", insert_before="b()  # c"), "if y: a()\n", "if y:\n    b()  # c\n    a()\n"),
        (edit("a()", insert_before="b()"), "@a()\ndef f(): pass\n", "b()\n@a()\ndef f(): pass\n"),
        (edit("a()", insert_before="b()", count=2), "f(a(), a())\n", "b()\nf(a(), a())\n"),
        (edit("a", insert_before="b"), "if '''\n#''':\n a\n", "if '''\n#''':\n b\n a\n"),
        (edit(append="b = 1"), "", "b = 1\n"),
        (edit(append="b = 1"), "b = 1\nb = 2\n", "b = 1\nb = 2\nb = 1\n"),
        (edit(append="b = 1"), "a\n# end\n", "a\n# end\nb = 1\n"),
        (edit(append=FUNCTION), "a\n", "a\n\n\ndef g():\n    return 1\n"),
        (
            edit(append=FUNCTION, inside="C"),
            "class C:\n\ta\nz\n",
            "class C:\n\ta\n\n\tdef g():\n\t\treturn 1\nz\n",
        ),
        (edit(append="if a: b", inside="f"), "def f(): z\n", "def f():\n    z\n    if a: b\n"),
        (edit(add_import="import b"), "", "import b\n"),
        (edit(add_import="import b"), "# licence\nx\n", "# licence\nimport b\nx\n"),
        (edit(add_import="import b"), "'doc'\nx\n", "'doc'\n\nimport b\nx\n"),
        (
            edit(add_import="import b"),
            "import a\nx\nimport c\n",
            "import a\nimport b\nx\nimport c\n",
        ),
        (edit(add_import="import a.b"), "import a\n", "import a\nimport a.b\n"),
        (
            edit(add_import="import b"),
            "if TYPE_CHECKING:\n  import b\n",
            "import b\nif TYPE_CHECKING:\n  import b\n",
        ),
        (edit(add_import="import b"), "def f():\n  import b\n", "import b\ndef f():\n  import b\n"),
        (
            edit(add_import="from a import b, c"),
            "from a import b\n",
            "from a import b\nfrom a import c\n",
        ),
        (
            edit(add_import="from __future__ import annotations"),
            "'doc'\nimport a\n",
            "'doc'\n\nfrom __future__ import annotations\nimport a\n",
        ),
    ],
)
def test_adds(rule, before, after):
    changes_once(rule, before, after)


@pytest.mark.parametrize(
    ("rule", "source"),
    [
        (edit(append=FUNCTION), "def g(): return 1\nz\n"),
        (edit(append=f"{FUNCTION}\nregister(g)"), "def g(): return 1\nz\nregister(g)\n"),
        (edit(append=FUNCTION), "def g(): return 2\ndef g(): return 1\n"),
        (edit(append=FUNCTION), "def g(): return 1\n@g.setter\ndef g(v): pass\n"),
        (edit(add_import="from a import b"), "from a import (c,\n b)\n"),
        (edit(add_import="import a.b as c"), "import z, a.b as c\n"),
    ],
)
def test_leaves_alone(rule, source):
    leaves_alone(rule, source)


@pytest.mark.parametrize(
    ("rule", "source", "saying"),
    [
        (edit("b", insert_before="c"), "if a: pass\nelif b: pass\n", "`elif`"),
        (edit("a", insert_before="return"), "a\n", "would not compile"),
        (edit(append="z", inside="C.forwrd"), "class C:\n  def forward(s): 0\n", "is `C.forward`"),
        (edit(append="z", inside="f"), "class C:\n  def f(s): 0\n", "is `C.f`"),
        (edit(append="z", inside="f"), "if a:\n  def f(): 0\nelse:\n  def f(): 1\n", "ambiguous"),
    ],
)
def test_conflicts(rule, source, saying):
    conflicts(rule, source, saying)


def test_a_find_chooses_among_definitions_of_one_name():
    source = "@overload\ndef f(): ...\ndef f(): a\n"
    changes_once(edit("a", replace="b", inside="f"), source, source.replace(": a", ": b"))


@pytest.mark.parametrize(
    "rules",
    [
        [edit("a()", insert_after=code) for code in ("b", "c\nd", "e")],
        [edit("a()", insert_before=code) for code in ("b", "c\nd", "e")],
        [edit(append="b"), edit(append=FUNCTION), edit("a()", insert_after="c")],
        [edit("a()", add_argument=code) for code in ("b=1", "c=2", "d=3")],
    ],
)
def test_neighbours_do_not_hide_each_others_results(rules):
    for order in permutations(rules):
        source = b"a()\n"
        for rule in order:
            source = rewrite.apply(rule, source, [other for other in rules if other != rule])
        for rule in order:
            assert rewrite.is_present(rule, source, [other for other in rules if other != rule])

"""Which rewrite a change becomes, and which changes stay diffs."""

from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.authoring.derive.helpers import derived, replayed
from vllm_patchkit.runtime.errors import ConflictError

MODULE = '''\
"""A module."""

import os
from a import (
    b,
    d,
)

NAMES = [
    "x",
    "y",
]


class Model:
    def load(self, path):
        # Read it.
        data = read(path, mode="rb", eps=1e-5)
        size = len(data)  # bytes
        if size > 0:
            log(size)
            check(data)
        elif path.exists():
            warn(path)
        return data

    def save(self):
        write(
            self.path,
            self.data,
            sync=True,
        )
'''
LOAD, SAVE = "Model.load", "Model.save"
BRANCHES = "if size > {}:\n    $$$\nelif path.exists():\n    $$$"


def changed(old, new, text=MODULE):
    assert text.count(old) == 1
    return text.replace(old, new)


def forms(edits):
    return [(edit.inside, edit.find, edit.action.value, edit.code) for edit in edits]


CASES = {
    "argument": ("1e-5)", "1e-5, n=1)", (LOAD, "read($$$)", "add_argument", "n=1")),
    "item": ('"y",\n', '"y",\n    "z",\n', (None, "NAMES = [$$$]", "add_item", '"z"')),
    "parameter": ("(self, path)", "(self, path, n=1)", (LOAD, None, "add_parameter", "n=1")),
    "import": ("d,\n)\n", "d,\n)\nimport re\n", (None, None, "add_import", "import re")),
    "sorted import": ("os\n", "os\nimport re\n", (None, "import os", "insert_after", "import re")),
    "imported name": (
        "    b,\n",
        "    b,\n    c,\n",
        (
            None,
            "from a import (\n    $$$,\n    d,\n)",
            "replace",
            "from a import (\n    $$$,\n    c,\n    d,\n)",
        ),
    ),
    "last method": (
        "True,\n        )\n",
        "True,\n        )\n\n    def close(self):\n        pass\n",
        ("Model", None, "append", "def close(self):\n    pass"),
    ),
    "middle method": (
        "    def save",
        "    def f(self):\n        pass\n\n    def save",
        ("Model", "def load($$$):\n    $$$BODY", "insert_after", "\ndef f(self):\n    pass"),
    ),
    "statement with a comment": (
        "        size =",
        "        # Why.\n        fix(data)\n        size =",
        (LOAD, "data = $VALUE", "insert_after", "# Why.\nfix(data)"),
    ),
    "keyword's value": (
        "1e-5",
        "1e-6",
        (LOAD, "read($$$, eps=1e-5, $$$)", "replace", "read($$$, eps=1e-6, $$$)"),
    ),
    "positional argument": (
        "read(path,",
        "read(name,",
        (LOAD, "read(path, $$$)", "replace", "read(name, $$$)"),
    ),
    "condition": (
        ".exists()",
        ".exists() > 0",
        (LOAD, "path.exists()", "replace", "path.exists() > 0"),
    ),
    "condition on a name that is read elsewhere": (
        "size > 0",
        "size > 1",
        (LOAD, BRANCHES.format(0), "replace", BRANCHES.format(1)),
    ),
    "elif": (
        ".exists()",
        ".is_file()",
        (
            LOAD,
            "if path.exists():\n    warn(path)",
            "replace",
            "if path.is_file():\n    warn(path)",
        ),
    ),
    "comment beside": (
        "len(data)  # bytes",
        "count(data)  # items",
        (LOAD, "size = len(data)  # bytes", "replace", "size = count(data)  # items"),
    ),
    "comment above": (
        "# Read it.\n        data =",
        "# Both.\n        data, _ =",
        (
            LOAD,
            "# Read it.\ndata = $VALUE",
            "replace",
            "# Both.\ndata, _ = $VALUE",
        ),
    ),
}


@pytest.mark.parametrize(("old", "new", "form"), CASES.values(), ids=CASES)
def test_a_change_becomes(old, new, form):
    assert forms(derived(MODULE, changed(old, new))) == [form]


@pytest.mark.parametrize(("old", "new", "form"), CASES.values(), ids=CASES)
@pytest.mark.parametrize(
    "stored",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"# coding: latin-1\n# \xe9\n{text}".encode("latin-1"),
    ],
    ids=["CRLF", "BOM", "Latin-1"],
)
def test_the_form_does_not_depend_on_how_the_file_is_stored(old, new, form, stored):
    assert forms(derived(stored(MODULE), stored(changed(old, new)))) == [form]


@pytest.mark.parametrize(
    ("body", "form"),
    [
        ("return {}", (None, "def f(a):\n    return {}")),
        ("x = g(a)\nreturn {}", ("f", "x = g(a)\nreturn {}")),
        ("if a:\n    return False\nreturn {}", ("f", "if a:\n    $$$BODY\nreturn {}")),
    ],
)
def test_a_short_result_takes_in_what_makes_it_proof(body, form):
    before, after = (
        f"def f(a):\n{indent(body.format(value), '    ')}\n" for value in ("h(b)", False)
    )
    inside, pattern = form
    expected = (inside, pattern.format("h(b)"), "replace", pattern.format(False))
    assert forms(derived(before, after)) == [expected]


def test_a_result_that_the_unchanged_file_has_is_not_used():
    [first, second] = derived("x = f(1)\ny = f(2)\n", "x = f(2)\ny = g(2)\n")
    assert (first.code, second.code) == ("x = f(2)", "y = g(2)")


def test_a_change_that_nothing_can_prove_stays_a_diff():
    rest = "a()\nb()\nif c:\n    x = g()\n"
    assert derived("x = f()\n" + rest, "x = None\n" + rest) is None


def test_a_deletion_that_leaves_nothing_to_recognise_stays_a_diff():
    assert derived("a()\nb()\n", "a()\n") is None


def test_adjacent_statements_get_a_rewrite_each():
    after = changed("check(data)", "check(data, n=1)", changed("log(size)", "log(size, n=2)"))
    assert [edit.find for edit in derived(MODULE, after)] == ["log($$$)", "check($$$)"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("if a and b:\n    c()\n", "if a:\n    c()\n"),
        ("a()\nb()\nc()\n", "a()\nc()\n"),
        ("f(a=1, b=2, c=3)\n", "f(a=1, c=3)\n"),
    ],
)
def test_a_removal_is_recognised_as_present_where_it_can_be(before, after):
    assert replayed(derived(before, after), after.encode()) == after.encode()


@pytest.mark.parametrize(
    ("old", "new", "drift"),
    [
        ("1e-5", "1e-6", ("1e-5", "1e-4")),
        ("self.data", "self.blob", ("self.path,", "self.data,\n            self.path,")),
        ("            check(data)\n", "", ("check(data)", "check(data, strict=True)")),
    ],
)
def test_a_later_change_to_what_is_replaced_is_a_conflict(old, new, drift):
    edits = derived(MODULE, changed(old, new))
    with pytest.raises(ConflictError):
        replayed(edits, changed(*drift).encode())


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (MODULE, MODULE),
        (MODULE, changed("Read it.", "Load it.")),
        (MODULE, changed("import os\n", "import os\n\n")),
        (MODULE, changed("return data", "return (")),
        (MODULE, MODULE.replace("\n", "\r\n")),
        (MODULE, MODULE + "x = 1\n" * 17),
        ("x = 1\n", "x = [_pkO_a]\ny = 2\n"),
        ("def (:\n", "x = 1\n"),
        ("x = 1\n", "x = 1\nreturn\n"),
        (b"x = '\xff'\n", b"x = '\xfe'\n"),
        (b"x = 1\0\n", b"x = 2\0\n"),
        ("x = 1\n" * 300_000, "x = 1\n" * 300_000 + "y = 2\n"),
        ("x = 1\n", "x = " + "-" * 100_000 + "1\n"),
    ],
    ids=lambda value: repr(value[-12:]),
)
def test_stays_a_diff(before, after):
    assert derived(before, after) is None


def test_only_python_is_rewritten():
    assert derived("x = 1\n", "x = 2\n", "settings.toml") is None


LINES = MODULE.splitlines(keepends=True)
FRAGMENTS = [*LINES, "", "\n", "\r\n", "\r", "\f\n", "# c\n", "a; b\n", "x = f'{a}'\n", "_pkO_a\n"]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 31), st.booleans(), st.sampled_from(FRAGMENTS))))
def test_any_change_of_lines_replays_or_stays_a_diff(steps):
    lines = list(LINES)
    for at, overwrites, fragment in steps[:3]:
        lines[at : at + overwrites] = [fragment]
    derived(MODULE, "".join(lines))
    derived("".join(lines), MODULE)

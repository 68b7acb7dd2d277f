"""Changes that touch each other, and merges that are clean line by line but wrong."""

import pytest

from tests.edits.merge.helpers import A, conflict, merged, outcomes, run

FAR = "".join(f"step_{number}()\n" for number in range(5))
FUNCTION = "def helper():\n    return 1\n"

# The old build, the patch, the new build, and the answer.
MERGES = {
    "two statements": ("a = 1\nb = 2\n", "a = 3\nb = 2\n", "a = 1\nb = 4\n", "a = 3\nb = 4\n"),
    "after a changed statement": ("a = 1\n", "a = 1\ng()\n", "a = 2\n", "a = 2\ng()\n"),
    "two arguments": ("f(a, b)\n", "f(x, b)\n", "f(a, y)\n", "f(x, y)\n"),
    "nested calls": ("f(g(a, b))\n", "f(g(a))\n", "f(g(x, b))\n", "f(g(x))\n"),
    "f-strings": ('f(f"{a},", b)\n', 'f(f"{a},", c)\n', 'f(f"({x}", b)\n', 'f(f"({x}", c)\n'),
    "a call that upstream spread out": (
        "f(a, k=1)\n",
        "f(a, k=1, z=2)\n",
        "f(\n    x,  # why\n    k=1,\n)\n",
        "f(\n    x,  # why\n    k=1,\n    z=2,\n)\n",
    ),
    "parameters": (
        "def f(\n    a: int,\n    b: int,\n): ...\n",
        "def f(\n    a: str,\n    b: int,\n): ...\n",
        "def f(\n    a: int,\n    b: int = 3,\n): ...\n",
        "def f(\n    a: str,\n    b: int = 3,\n): ...\n",
    ),
    "imported names": (
        "from m import a\n",
        "from m import a, c\n",
        "from m import a, b\n",
        "from m import a, b, c\n",
    ),
    "imports": (
        "import a\n",
        "import a\nimport c\n",
        "import a\nimport b\n",
        "import a\nimport b\nimport c\n",
    ),
    "a part is upstream": ("a()\n", "a()\nb()\nc()\n", "a()\nb()\n", "a()\nb()\nc()\n"),
    "one line of two is upstream": (
        "a = 1\nb = 2\n",
        "a = 3\nb = 4\n",
        "a = 3\nb = 2\n",
        "a = 3\nb = 4\n",
    ),
}

CONFLICTS = {
    "one value": ("a = 1\n", "a = 2\n", "a = 3\n"),
    "one expression": ("a = b + c\n", "a = x + c\n", "a = b + y\n"),
    "another callee": ("f(a)\n", "f(a, k=1)\n", "g(a)\n"),
    "a comprehension": ("[a for a, b in c]\n", "[x for a, b in c]\n", "[a for a, b in y]\n"),
    "a value becomes a tuple": ("x[a]\n", "x[a, 0]\n", "x[b]\n"),
    "two insertions": ("a()\n", "a()\nb()\n", "a()\nc()\n"),
    "one variable": ("n = f()\n", "n = f()\nn = n + 1\n", "n = f() + 1\n"),
    "one cure in two places": ("f(a, b)\n", "f(a.t(), b)\n", "f(a, b.t())\n"),
    "the block is gone": (
        "if a:\n    b()\nif c:\n    d()\n",
        "if a:\n    b()\nif c:\n    d()\n    e()\n",
        "if a:\n    b()\n",
    ),
    "upstream has it under a condition": (
        "if a:\n    b()\n",
        "if a:\n    b()\n    c()\n",
        "if a:\n    b()\nif z:\n    c()\n",
    ),
    "upstream has it with another body": (
        "a()\n",
        "a()\nif b:\n    c()\n",
        "a()\nif b:\n    d()\n    c()\n",
    ),
    "a deleted line was changed": ("a()\nb(1)\n", "a()\n", "a()\nb(2)\n"),
    "a comment on a changed line": ("a = 1\n", "a = 1  # why\n", "a = 2\n"),
    "a keyword twice": (
        "f(\n    a=1,\n    b=2,\n)\n",
        "f(\n    k=1,\n    a=1,\n    b=2,\n)\n",
        "f(\n    a=1,\n    b=2,\n    k=2,\n)\n",
    ),
    "a key twice": (
        "d = {\n    1: 1,\n    2: 2,\n}\n",
        "d = {\n    3: 1,\n    1: 1,\n    2: 2,\n}\n",
        "d = {\n    1: 1,\n    2: 2,\n    3: 3,\n}\n",
    ),
    "a statement twice": (FAR, "count += 1\n" + FAR, FAR + "count += 1\n"),
    "a function twice": (FAR, FUNCTION + FAR, FAR + FUNCTION.replace("1", "2")),
    "an empty block": ("if a:\n    b()\n\n    c()\n", "if a:\n\n    c()\n", "if a:\n    b()\n\n"),
}


@pytest.mark.parametrize("name", MERGES)
def test_merges(name):
    *sides, answer = MERGES[name]
    assert merged(*sides) == {A: answer}


@pytest.mark.parametrize("name", CONFLICTS)
def test_conflicts(name):
    conflict(*CONFLICTS[name])


@pytest.mark.parametrize(
    "sides",
    [
        (FAR, "import os\n" + FAR, FAR + "import os\n"),
        (FAR, FUNCTION + FAR, FAR + FUNCTION),
        ("a()\n", "a()\nb()\n", "a()\nb()\nc()\n"),
        ("f(a)\n", "f(a, k=1)\n", "f(\n    a,\n    k=1,  # why\n)\n"),
    ],
)
def test_upstream_has_it_in_another_form(sides):
    result = run(*sides)
    assert (result.files, outcomes(result)) == ({}, ["upstream"])

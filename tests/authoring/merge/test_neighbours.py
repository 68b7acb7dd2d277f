"""Changes that touch each other, and merges that are clean line by line but wrong."""

import pytest

from tests.authoring.merge.helpers import A, conflict, merged, outcomes, run

FAR = "".join(f"step_{number}()\n" for number in range(5))
FUNCTION = "def helper():\n    return 1\n"
BLOCK = "if ready:\n    start_engine()\n    wait_for_engine()\n"
CALL = "f(\n    a=1,\n    b=2,\n)\n"
BOTH_ARGUMENTS = "f(\n    a=3,\n    b=4,\n)\n"
ENTRIES = '    ("fused_proj", "first", 0),\n    ("fused_proj", "second", 1),\n'

# The old build, the patch, the new build, and the answer.
MERGES = {
    "two statements": ("a = 1\nb = 2\n", "a = 3\nb = 2\n", "a = 1\nb = 4\n", "a = 3\nb = 4\n"),
    "after a changed statement": ("a = 1\n", "a = 1\ng()\n", "a = 2\n", "a = 2\ng()\n"),
    "two arguments": (CALL, CALL.replace("a=1", "a=3"), CALL.replace("b=2", "b=4"), BOTH_ARGUMENTS),
    "the same argument in another call": (
        CALL + FAR + "g" + CALL,
        CALL.replace("a=1", "quantized=True,\n    a=1") + FAR + "g" + CALL,
        CALL + FAR + "g" + CALL.replace("a=1", "quantized=True,\n    a=1"),
        (CALL + FAR + "g" + CALL).replace("a=1", "quantized=True,\n    a=1"),
    ),
    "a deleted block, and the next statement": (
        BLOCK + "x = 1\n",
        "x = 1\n",
        BLOCK + "y = 1\n",
        "y = 1\n",
    ),
    "a deleted block, and the next call": (BLOCK + CALL, CALL, BLOCK + "g" + CALL, "g" + CALL),
    "a deleted block, and the next block": (
        BLOCK + "if x:\n    y()\n",
        "if x:\n    y()\n",
        BLOCK + "if z:\n    y()\n",
        "if z:\n    y()\n",
    ),
    "a repetition that the patch means": (
        FAR,
        "step_4()\n" + FAR,
        FAR + "a()\n",
        "step_4()\n" + FAR + "a()\n",
    ),
    "parameters": (
        "def f(\n    a: int,\n    b: int,\n): ...\n",
        "def f(\n    a: str,\n    b: int,\n): ...\n",
        "def f(\n    a: int,\n    b: int = 3,\n): ...\n",
        "def f(\n    a: str,\n    b: int = 3,\n): ...\n",
    ),
    "imported names": tuple(
        "from m import (\n" + "".join(f"    {name},\n" for name in names) + ")\n"
        for names in ("a", "ac", "ab", "abc")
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
    "two arguments on one line": ("f(a, b)\n", "f(x, b)\n", "f(a, y)\n"),
    "an argument of another callee": (CALL, CALL.replace("a=1", "a=3"), "g" + CALL),
    "the next statement joins a deleted block": (
        "if a:\n    b()\n" + BLOCK + "c()\n",
        "if a:\n    b()\nc()\n",
        "if a:\n    b()\n" + BLOCK + "    c()\n",
    ),
    "both move entries out of a list": (
        f"names = [\n    0,\n{ENTRIES}]\n{FAR}",
        f"names = [\n    0,\n]\nif fp4:\n  names += [\n{ENTRIES}  ]\n{FAR}",
        f"names = [\n    0,\n]\n{FAR}always = [\n{ENTRIES}]\n",
    ),
    "the patch moves a line that upstream deleted": (
        "first_call()\n" + FAR,
        FAR + "first_call()\n",
        FAR,
    ),
    "upstream added a line like the changed one": (
        "def f():\n    launch(warps=4)\n    a()\n",
        "def f():\n    launch(warps=8)\n    a()\n",
        "def f():\n    launch(warps=4)\n    a()\n    launch(warps=4)\n",
    ),
    "upstream makes the call in the caller": (
        f"def inner():\n    pass\n{FAR}def outer():\n    inner()\n",
        f"def inner():\n    scale_output()\n{FAR}def outer():\n    inner()\n",
        f"def inner():\n    pass\n{FAR}def outer():\n    inner()\n    scale_output()\n",
    ),
    "upstream has it, and overrides it": (
        FAR,
        "from math import pow\n" + FAR,
        "from math import pow\n" + FAR + "from operator import pow\n",
    ),
    "two insertions that a bracket keeps apart": (
        "def f():\n    out = make(\n        size,\n    )\n\n    launch(out)\n",
        "def f():\n    out = make(\n        size,\n    )\n    out = alias\n\n    launch(out)\n",
        "def f():\n    out = make(size)\n    part = cut(\n        out,\n    )\n\n    launch(out)\n",
    ),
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

"""The comments, blank lines and line breaks that a patch writes around and within its code."""

import pytest

from tests.edits.rewrite.helpers import changes, changes_once, edit


@pytest.mark.parametrize(
    ("action", "code", "after"),
    [
        ("insert_after", "\nb = 2", "a = 1\n\nb = 2\n"),
        ("insert_after", "b = 2\n", "a = 1\nb = 2\n"),
        ("insert_after", "\n    b = 2\n    ", "a = 1\nb = 2\n"),
        ("insert_before", "b = 2\n\n", "b = 2\n\na = 1\n"),
        ("replace", "\na = 2\n\n", "\na = 2\n\n"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_blank_lines_around_new_code_are_written(action, code, after, newline):
    changes_once(edit("a = 1", **{action: code}), f"a = 1{newline}", after.replace("\n", newline))


@pytest.mark.parametrize(
    ("find", "code", "before", "after"),
    [
        ("# old\na = 1", "# new\na = 2", "# top\n# old\na = 1\n", "# top\n# new\na = 2\n"),
        ("# old\na = 1", "a = 2", "# other\na = 1\n", "# other\na = 2\n"),
        ("# old\nf(1)", "# new\nf(2)", "# old\nf(1)\n", "# new\nf(2)\n"),
        ("a = 1  # old", "a = 2  # new", "a = 1  # old\n", "a = 2  # new\n"),
        ("a = 1  # old", "a = 2", "a = 1  # other\n", "a = 2  # other\n"),
        ("# old\na = 1\n\n", "", "x\n# old\na = 1\n\ny\n", "x\ny\n"),
        ("a = 1\n\n", "", "a = 1\ny\n", "y\n"),
    ],
)
def test_what_find_writes_around_its_code_goes_where_the_file_has_it(find, code, before, after):
    changes(edit(find, replace=code), before, after)


@pytest.mark.parametrize(
    ("find", "code", "before", "after"),
    [
        ("x = a", "x = (\n    a + b\n)", "x = a\n", "x = (\n    a + b\n)\n"),
        (
            "f(\n    g(\n        a\n    ),\n)",
            "f(\n    g(\n        a, b\n    ),\n)",
            "f(\n    g(\n        a\n    ),\n)\n",
            "f(\n    g(\n        a, b\n    ),\n)\n",
        ),
        ("f(a, $$$)", "f(\n    a,\n    b,\n    $$$,\n)", "f(a)\n", "f(\n    a,\n    b,\n)\n"),
        (
            "from m import $$$",
            "from m import (\n    $$$,\n    c,\n)",
            "from m import (\n    a,\n    b,\n)\n",
            "from m import (\n    a,\n    b,\n    c,\n)\n",
        ),
    ],
)
def test_new_code_keeps_its_line_breaks(find, code, before, after):
    changes_once(edit(find, replace=code), before, after)

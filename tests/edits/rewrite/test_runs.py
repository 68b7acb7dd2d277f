"""Runs of captured entries, and the calls and literals that are hard to add to."""

import pytest

from tests.edits.rewrite.helpers import changes, changes_once, conflicts, edit

needs_312 = pytest.mark.from_python(3, 12)


@pytest.mark.parametrize(
    ("find", "code", "before", "after"),
    [
        ("t[$$$]", "t[$$$, None]", "t[a, b]", "t[a, b, None]"),
        ("t[$$$]", "t[$$$, None]", "t[a]", "t[a, None]"),
        ("t[$$$]", "t[$$$, None]", "t[(a, b)]", "t[a, b, None]"),
        ("t[$$$]", "t[..., $$$]", "t[1:2, ::3]", "t[..., 1:2, ::3]"),
        ("t[$$$]", "u.v[$$$]", "t[a,]", "u.v[a,]"),
        ("return $$$", "return $$$, c", "return a, b", "return a, b, c"),
        ("return $$$", "return $$$, c", "return (a, b)", "return a, b, c"),
        ("return $$$", "return g($$$)", "return a, b", "return g(a, b)"),
        ("yield $$$", "yield c, $$$", "yield a, b", "yield c, a, b"),
        ("x = $$$", "x = $$$, c", "x = a, b", "x = a, b, c"),
        ("$$$ = g()", "$$$, c = g()", "a, b = g()", "a, b, c = g()"),
        ("x += $$$", "x += $$$, c", "x += a, b", "x += a, b, c"),
        ("del $$$", "del $$$, c", "del a, b", "del a, b, c"),
        ("for $$$ in y: z", "for $$$, c in y: z", "for a, b in y: z", "for a, b, c in y: z"),
        ("for x in $$$: z", "for x in $$$, c: z", "for x in a, b: z", "for x in a, b, c: z"),
        ("g($$$)", "t[$$$]", "g(a, b)", "t[a, b]"),
        ("g($$$)", "t[$$$]", "g(a,)", "t[a]"),
        ("g($$$)", "return $$$, c", "g()", "return c,"),
        ("a and $$$", "z and $$$ and y", "a and b and c", "z and b and c and y"),
    ],
)
def test_a_run_is_spliced_and_never_nested(find, code, before, after):
    changes(edit(find, replace=code), f"def f():\n    {before}\n", f"def f():\n    {after}\n")


@pytest.mark.parametrize(
    ("find", "code", "before", "after"),
    [
        ("f($X)", "h(g($X))", "f(\n  a for a in b\n)", "h(g(\n  a for a in b\n))"),
        ("(a for a in b)", "(c for c in d if e)", "f(\n  a for a in b\n)", "f(c for c in d if e)"),
        (
            "(a for a in b)",
            "(\n  c for c in d if e\n)",
            "f(a for a in b)",
            "f(\n  c for c in d if e\n)",
        ),
        (
            "Literal['a', 'b']",
            "Literal['a', 'c', 'b']",
            "Literal[\n    'a',\n    'b',\n]",
            "Literal[\n    'a', 'c', 'b'\n]",
        ),
    ],
)
def test_the_line_ends_just_within_brackets_go_with_their_owner(find, code, before, after):
    changes_once(edit(find, replace=code), before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f([a]for p in q)", "f(b for p in q)"),
        ("[a]in q", "b in q"),
        ("p if[a]else q", "p if b else q"),
        ("with[a]as p: q", "with b as p: q"),
    ],
)
def test_new_code_never_merges_with_a_keyword(before, after):
    changes_once(edit("[a]", replace="b"), before, after)


@pytest.mark.parametrize(
    ("find", "code", "source"),
    [
        ("f($$$)", "q and $$$", "f(a, *b, k=1)"),
        ("t[$X]", "def $X(): q", "t[1:2]"),
        ("@$$$\ndef f(): a", "@$$$\n@z\ndef f(): a", "@x\n@y\ndef f(): a"),
        ("global $$$", "global $$$, c", "global a, b"),
        ("match p:\n case [$$$]: q", "match p:\n case [$$$, 3]: q", "match p:\n case [1, 2]: q"),
        ("y\n$$$\nz", "g($$$)", "y\nif a: b\nz"),
        ("from y import $$$", "g($$$)", "from y import *"),
    ],
)
def test_a_capture_that_cannot_stand_in_its_hole_is_a_conflict(find, code, source):
    conflicts(edit(find, replace=code), source, "next:")


def test_a_single_capture_keeps_its_tuple():
    changes_once(edit("t[$X]", replace="u[$X, None]"), "t[a, b]\n", "u[(a, b), None]\n")


def test_a_run_that_would_turn_a_set_into_a_dict_is_refused():
    conflicts(edit("{a, $$$}", replace="g({$$$})"), "{a}\n", "`{}` is a dict")


@pytest.mark.parametrize(
    "rule",
    [
        edit("M = Literal[$$$]", replace='M = Literal[$$$, "mine"]'),
        edit("M = Literal[$$$]", add_item='"mine"'),
    ],
)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"a"', '"a", "mine"'),
        ('"a", "b"', '"a", "b", "mine"'),
        ('\n    "a",\n    "b",  # c\n', '\n    "a",\n    "b",  # c\n    "mine",\n'),
    ],
)
def test_a_literal_gains_one_name(rule, before, after):
    changes_once(rule, f"M = Literal[{before}]\n", f"M = Literal[{after}]\n")


@pytest.mark.parametrize(
    "form",
    ["x = await {}", "await {}", "return await {}", "yield {}", "raise {}", "assert not {}"],
)
def test_find_may_have_await_and_the_like_around_the_call(form):
    source = "async def g():\n    " + form + "\n"
    rule = edit(form.format("f($$$)"), add_argument="k=1")
    changes_once(rule, source.format("f(a)"), source.format("f(a, k=1)"))


@needs_312
@pytest.mark.parametrize(
    ("rule", "before", "after"),
    [
        (
            edit("f($$$)", add_argument="k=1"),
            'f(f"{s.split("#")[0]}")',
            'f(f"{s.split("#")[0]}", k=1)',
        ),
        (
            edit("(a, $$$)", add_item="9"),
            '(a, f"{s.rstrip(")")}")',
            '(a, f"{s.rstrip(")")}", 9)',
        ),
        (edit('f"a{$X}"', replace='f"b{$X.y}$Z"'), 'f"a{1 + 2}"', 'f"b{(1 + 2).y}$Z"'),
        (edit('f"{g($$$)}"', replace='f"{h(0, $$$)}"'), 'f"{g(a, "#")}"', 'f"{h(0, a, "#")}"'),
        (edit("g($X)", replace='f"{$X}"'), "g({1})", 'f"{({1})}"'),
    ],
)
def test_nested_f_strings_and_captures_in_their_braces(rule, before, after):
    changes_once(rule, before, after)


def test_a_label_in_an_f_string_changes_with_its_expression():
    changes_once(edit("a.b", replace="a.c"), "f'x {a.b = }'\n", "f'x {a.c = }'\n")


COMMENTED = """\
f(
    a=1,  # beside a
    # about b
    # and more
    b=2,
)
"""


@pytest.mark.parametrize(
    ("find", "code", "after"),
    [
        (
            "f(a=1, $$$)",
            "f(\n    a=1,\n    k=0,\n    $$$,\n)",
            "f(\n    a=1,\n    k=0,\n    # about b\n    # and more\n    b=2,\n)\n",
        ),
        (
            "f(a=1, $$$)",
            "g(k=0, j=0, $$$)",
            "g(k=0, j=0,\n    # about b\n    # and more\n    b=2,\n)\n",
        ),
        ("f(a=1, $$$)", "g($$$)", "g(\n    # about b\n    # and more\n    b=2,\n)\n"),
    ],
)
def test_the_comments_above_a_run_stay_with_it(find, code, after):
    changes(edit(find, replace=code), COMMENTED, after)


@pytest.mark.parametrize(
    ("in_find", "in_code"),
    [
        ("    # about b\n    # and more\n", "    # about b\n    # and more\n"),
        ("", "    # about b\n    # and more\n"),
        ("    # about b\n    # and more\n", "    # reworded\n"),
        ("    # about b\n    # and more\n", ""),
    ],
)
def test_a_patch_that_quotes_the_comments_above_a_run_decides_on_them(in_find, in_code):
    rule = edit(f"f(\n    a=1,\n{in_find}    $$$,\n)", replace=f"g(\n{in_code}    $$$,\n)")
    changes(rule, COMMENTED, f"g(\n{in_code}    b=2,\n)\n")

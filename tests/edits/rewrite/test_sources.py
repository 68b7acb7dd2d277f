import subprocess
import sys

import pytest

from tests.edits.rewrite.helpers import changes_once, conflicts, edit
from vllm_patchkit.edits import rewrite

BOM = b"\xef\xbb\xbf"
LATIN = b"# caf\xe9 -*- coding: latin-1 -*-\n"
TWO_LINES = edit("a()", replace="b()\nc()")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"if z:\r\n\ta()\r\n", b"if z:\r\n\tb()\r\n\tc()\r\n"),
        (b"z\na()\r\ny\n", b"z\nb()\r\nc()\r\ny\n"),
        (b"z\ra()\r", b"z\rb()\rc()\r"),
        (b"z\r\na()", b"z\r\nb()\r\nc()"),
        (BOM + b"a()\n", BOM + b"b()\nc()\n"),
        (LATIN + b"'\xe9'; a()\n", LATIN + b"'\xe9'\nb()\nc()\n"),
        ("'é😀\u2028'; a()\n", "'é😀\u2028'\nb()\nc()\n"),
        ("é = 1\na()\n", "é = 1\nb()\nc()\n"),
        (b"\x0c\nz\n\x0ca()\n", b"\x0c\nz\n\x0cb()\nc()\n"),
        (b"try: '\\d'\nexcept E :\n  a()\n", b"try: '\\d'\nexcept E :\n  b()\n  c()\n"),
    ],
)
def test_the_files_conventions_are_kept(before, after):
    changes_once(TWO_LINES, before, after)


@pytest.mark.parametrize(
    ("source", "saying"),
    [
        (b"a(\n", "cannot parse"),
        (b"a()\0\n", "null byte"),
        (b"'\xff'\n", "cannot be decoded"),
        (b"# coding: nonesuch\n", "cannot be decoded"),
        (b"# coding: hex\n", "cannot be decoded"),
        (b"a()\nreturn\n", "does not compile"),
        (b"x" + b".y()" * 100_000, "nested too deeply"),
        (b"#" * (16 * 1024 * 1024 + 1), "16 MB"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_bad_sources_are_conflicts(source, saying):
    conflicts(TWO_LINES, source, saying)


def test_text_that_the_encoding_cannot_hold():
    conflicts(edit("a", replace="'€'"), LATIN + b"a\n", "cannot hold '€'")


@pytest.mark.parametrize(
    ("line", "version"),
    [
        ("def f[T](x: T): pass", (3, 12)),
        ("type X = int", (3, 12)),
        ('f"{x["k"]}"', (3, 12)),
        ("class C[T = int]: pass", (3, 13)),
        ("t'{x}'", (3, 14)),
        ("try: pass\nexcept A, B: pass", (3, 14)),
    ],
)
def test_newer_syntax_names_the_python_that_it_needs(line, version):
    if sys.version_info >= version:
        changes_once(TWO_LINES, f"{line}\na()\n", f"{line}\nb()\nc()\n")
    else:
        conflicts(TWO_LINES, f"{line}\na()\n", "needs Python {}.{}".format(*version))


def test_contains():
    source = b"def f():\n    return a.b == 'c'  # z\n"
    assert rewrite.contains(source, "m.py", 'a.b == "c"', "f")
    assert not rewrite.contains(source, "m.py", "z", None)
    assert not rewrite.contains(source, "m.py", "a.b", "g")


def test_many_runs_do_not_take_exponential_time():
    source = b"f(" + b"a, " * 300 + b")"
    assert not rewrite.contains(source, "m.py", "f(" + "$$$, a, " * 40 + "b)", None)


def test_repeated_runs_are_refused_past_their_budget():
    rule = edit("f($$$A, $$$B, $$$C, $$$D, $$$A, $$$B, $$$C, $$$D, z)", replace="g")
    conflicts(rule, "f(" + "a, " * 200 + ").z", "too many ways")


def test_libcst_is_not_imported_without_an_edit_to_make():
    program = """
import sys
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.rewrite import Action
from vllm_patchkit.edits.rewrite import Rewrite
rule = Rewrite("m.py", Action.ADD_ARGUMENT, "k=1", "f($$$)")
rewrite.validate(rule), rewrite.is_present(rule, b"f()"), rewrite.apply(rule, b"f(k=1)")
assert "libcst" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)

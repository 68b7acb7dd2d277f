"""How deriving finds entries and strings in the text."""

import pytest

from vllm_patchkit.authoring.derive.members import entries_of
from vllm_patchkit.authoring.derive.patterns import quote_node
from vllm_patchkit.edits.python.source import load

needs_312 = pytest.mark.from_python(3, 12)


@pytest.mark.parametrize(
    ("code", "entries"),
    [
        ("(f)((a), *b, c=(1, 2),)", ["(a)", "*b", "c=(1, 2)"]),
        ("f(lambda a, b: a, 'é, )', f'{a},{b}')", ["lambda a, b: a", "'é, )'", "f'{a},{b}'"]),
        ("f(x for x, y in z)", ["x for x, y in z"]),
        ("{1: lambda a, b: a,  # one, two\n **c}", ["1: lambda a, b: a", "**c"]),
        ("(a), (b)", ["(a)", "(b)"]),
        ("@d(1)\ndef f(a, /, *, b=lambda x, y: 0): pass", ["a", "/", "*", "b=lambda x, y: 0"]),
        pytest.param('f(f"{d["),"]}(", b)', ['f"{d["),"]}("', "b"], marks=needs_312),
        pytest.param("def f[T: (int, str)](a, b): pass", ["a", "b"], marks=needs_312),
    ],
)
def test_the_entries_between_brackets(code, entries):
    source = load(code.encode())
    [statement] = source.tree.body
    owner = getattr(statement, "value", statement)
    assert [item.text for item in entries_of(source, owner)] == entries


@pytest.mark.parametrize(
    "string",
    [
        '"""a\n    b"""',
        'f"""{a}\n    {b}"""',
        pytest.param('f"{d["#"]}{f"""\n    {b}"""}"', marks=needs_312),
    ],
)
def test_quoted_code_loses_its_indent_but_a_string_keeps_it(string):
    source = load(f"if x:\n    g(\n        {string},\n    )\n".encode())
    assert quote_node(source, source.tree.body[0].body[0]) == f"g(\n    {string},\n)"

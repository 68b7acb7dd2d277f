"""Source that covers Python's grammar: places for captures, and values to stand in them.

Places use the names p, q, r and v, and values a, b and c, so that no value matches its place.
What the running Python cannot parse is left out.
"""

import ast
import re
import sys
from dataclasses import dataclass


def fields_of_the_grammar():
    """The type of each field of `ast`, such as {"Call.args": "expr*"}, from its signatures."""
    fields = {}
    for name, node in vars(ast).items():
        is_node = isinstance(node, type) and issubclass(node, ast.AST)
        # These three are the roots of `eval`, the prompt and type comments, never of a file.
        if is_node and name not in ("Expression", "Interactive", "FunctionType"):
            signature = re.fullmatch(rf"{name}\((.*)\)", node.__doc__ or "")
            if signature:
                for kind, field in re.findall(r"([\w?*]+) (\w+)", signature[1]):
                    fields[f"{name}.{field}"] = kind.replace("?", "")
    return fields


def table(text):
    """The entries of a table, which are separated by ` ¦ ` or a line end. `⏎` is a line end."""
    return [entry.replace("⏎", "\n") for entry in re.split(" ¦ |\n", text.strip())]


VALUES = table(r'''
a ¦ a.b ¦ a(b, k=c) ¦ a[b] ¦ é ¦ None ¦ ... ¦ 1 ¦ -1 ¦ 1.5 ¦ 1e3 ¦ 0x_F ¦ 1 + 2j
"a#,)" ¦ 'a' "b" ¦ b'a' ¦ r'\d' ¦ """a⏎  b""" ¦ '$X é😀' ¦ f"{a!r:>{b}}" ¦ f'{a}' "b"
lambda: a ¦ lambda a, b=c: a ¦ a if b else c ¦ a := b ¦ yield ¦ yield a, b ¦ yield from a ¦ await a
a or b ¦ a and b ¦ not a ¦ a < b ¦ a not in b ¦ a | b ¦ a ^ b ¦ a & b ¦ a << b ¦ a - b ¦ a * b
-a ¦ a ** b ¦ a, b ¦ a, ¦ () ¦ *a, b ¦ [a, b] ¦ {a} ¦ {a: b}
a for a in b ¦ [a for a in b if c] ¦ {a: b for a in c} ¦ {a for a in b}
*a ¦ *a or b ¦ a:b ¦ ::a ¦ a:b, c
''')

# Each is a statement in which `$X` stands for an expression.
EXPRESSION_PLACES = table(r'''
v = $X ¦ $X = v ¦ p = $X = v ¦ v += $X ¦ $X += v ¦ $X: p = v ¦ v: $X = p ¦ v: p = $X
del $X ¦ del p, $X ¦ return $X ¦ raise $X ¦ raise p from $X ¦ assert $X, p ¦ assert p, $X
p = q⏎$X⏎q = p ¦ if $X: p ¦ if p: q⏎elif $X: r ¦ while $X: p
for $X in p: q ¦ for p in $X: q ¦ async for $X in p: q ¦ async for p in $X: q
with $X: p ¦ with $X as p: q ¦ with p, $X: q ¦ with p as $X: q ¦ async with $X: p
try: p⏎except $X: q ¦ try: p⏎except* $X as r: q
match $X:⏎    case p: q ¦ match p:⏎    case q if $X: r ¦ match p:⏎    case $X(): q
@$X⏎def v(): p ¦ @$X⏎async def v(): p ¦ @$X⏎class v: p ¦ class v($X): p ¦ class v(k=$X): p
def v() -> $X: p ¦ async def v() -> $X: p ¦ def v(p: $X): q ¦ def v(*p: $X): q
def v(p=$X): q ¦ def v(*, p=$X): q ¦ v = lambda p=$X: q ¦ v = lambda: $X
v = $X or p ¦ v = p and $X ¦ v = not $X ¦ v = -$X ¦ v = $X < p ¦ v = p in $X ¦ v = p is $X
v = $X | p ¦ v = p & $X ¦ v = $X - p ¦ v = p - $X ¦ v = p * $X ¦ v = $X ** p ¦ v = p ** $X
v = $X if p else q ¦ v = p if $X else q ¦ v = p if q else $X ¦ v = (p := $X) ¦ v = ($X := p)
v = await $X ¦ v = yield $X ¦ v = yield from $X
v = $X.p ¦ v = $X[p] ¦ v = p[$X] ¦ v = p[$X, q] ¦ v = p[$X:] ¦ v = p[:$X] ¦ v = p[::$X]
v = $X(p) ¦ v = p($X) ¦ v = p($X, q) ¦ v = p(k=$X) ¦ v = p(*$X) ¦ v = p(**$X)
v = [$X] ¦ v = [*$X] ¦ v = $X, p ¦ v = (p, $X) ¦ v = {$X} ¦ v = {$X: p} ¦ v = {p: $X} ¦ v = {**$X}
v = [$X for p in q] ¦ v = {$X for p in q} ¦ v = ($X for p in q) ¦ v = r($X for p in q)
v = {$X: r for p in q} ¦ v = {r: $X for p in q}
v = [p for $X in q] ¦ v = [p for p in $X] ¦ v = [p for p in q if $X]
v = f"{$X}" ¦ v = f'p{$X!r:>9}q' ¦ v = f"{p:{$X}}" ¦ v = f"""p⏎{$X}"""
''')

# A name here would be another kind of pattern, so no capture can be written. An edit can land here.
PATTERN_PLACES = table("match p:⏎    case $X: q ¦ match p:⏎    case {$X: r}: q")

# Each is a statement in which `$X` stands for a name. The docs promise captures in the first list.
NAME_PLACES = table("""
v = p.$X ¦ p.$X = v ¦ v = p($X=q) ¦ class v($X=p): q ¦ v = lambda $X: p ¦ v = [$X]
def v($X): p ¦ def v($X, /): p ¦ def v(p, $X: q = r): p ¦ def v(*$X): p ¦ def v(*, $X): p
def v(**$X): p ¦ def $X(p): q ¦ async def $X(p): q ¦ class $X(p): q
""")
OTHER_NAME_PLACES = table("""
import $X ¦ import p as $X ¦ from $X import p ¦ from p import $X ¦ from p import q as $X
global $X ¦ def v(): nonlocal $X ¦ try: p⏎except q as $X: r
match p:⏎    case q() as $X: r ¦ match p:⏎    case [*$X]: r ¦ match p:⏎    case {**$X}: r
match p:⏎    case q($X=r): v
""")

# In each, `$$$B` stands for statements. The last is for the top level of a module.
BLOCK_PLACES = table("""
def v():⏎    $$$B ¦ async def v():⏎    $$$B ¦ class v:⏎    $$$B
if p:⏎    $$$B ¦ if p:⏎    q⏎else:⏎    $$$B ¦ if p:⏎    q⏎elif r:⏎    $$$B⏎else:⏎    v
for p in q:⏎    $$$B ¦ for p in q:⏎    r⏎else:⏎    $$$B
async for p in q:⏎    $$$B ¦ async for p in q:⏎    r⏎else:⏎    $$$B
while p:⏎    $$$B ¦ while p:⏎    q⏎else:⏎    $$$B
with p:⏎    $$$B ¦ async with p:⏎    $$$B ¦ with p:⏎    q⏎    if r:⏎        $$$B⏎        v
try:⏎    $$$B⏎except p:⏎    q ¦ try:⏎    p⏎except q:⏎    $$$B
try:⏎    p⏎except q:⏎    r⏎else:⏎    $$$B ¦ try:⏎    p⏎finally:⏎    $$$B
try:⏎    $$$B⏎except* p:⏎    q ¦ try:⏎    p⏎except* q:⏎    r⏎else:⏎    $$$B
try:⏎    p⏎except* q:⏎    r⏎finally:⏎    $$$B ¦ match p:⏎    case q:⏎        $$$B
p = q⏎$$$B⏎q = p
""")
STATEMENTS = table(r'''
a() ¦ a = b, c ¦ a = """⏎b⏎  c""" ¦ import a ¦ a = f"""{b}⏎c""" ¦ a = "é\⏎b" ¦ a(⏎    b,  # why⏎)
if a:⏎    b⏎else:⏎    c ¦ @a⏎def b():⏎    """c⏎    c""" ¦ for a in b: c ¦ a; b ¦ class a:⏎  b
''')

# The runs of each family, as lists of items.
RUNS = {
    "values": [
        [],
        ["a"],
        ["a", "b"],
        ["a", "b.c", "c[a]"],
        ["a", "b", "*c"],
        ["a", "b", "k=c", "**c"],
        ["a", "b:c", "::a"],
    ],
    "entries": [[], ["a: b"], ["'a': (b, c)", "**c", "1: lambda a, b: c"]],
    "parameters": [
        [],
        ["a"],
        ["a", "b=(1, 2)"],
        ["a", "b", "/", "c=1", "*d", "e=2", "**f"],
        ["a: b = ')'", "*", "c: b"],
    ],
    "imports": [["a"], ["a", "b as c", "é"]],
    "managers": [["a"], ["a as b", "c"], ["a()", "b as (a, c)", "c"]],
    "names": [["a"], ["a", "b", "c"]],
    "patterns": [["a", "1", "[b]"], ["1", "2", "k=c"]],
    "pairs": [["1: a", "2: b", "3: c"]],
}


@dataclass(frozen=True)
class RunPlace:
    """A statement in which `$$$` stands for a run."""

    code: str
    family: str
    is_promised: bool = True
    is_tuple: bool = False  # one item needs a comma after it
    separator: str = ", "


def run_places(family, text, **options):
    return [RunPlace(code, family, **options) for code in table(text)]


RUN_PLACES = [
    *run_places("values", "v = p($$$) ¦ class v($$$): p ¦ v = [$$$] ¦ v = {$$$} ¦ [$$$] = v"),
    *run_places("values", "del $$$"),
    *run_places(
        "values",
        """
v = ($$$) ¦ v = p[$$$] ¦ p[$$$] = v ¦ return $$$ ¦ v = yield $$$ ¦ v = $$$ ¦ v += $$$ ¦ $$$ = v
for p in $$$: q ¦ for $$$ in p: q ¦ v = [p for $$$ in q]
""",
        is_tuple=True,
    ),
    *run_places("entries", "v = {$$$}"),
    *run_places("parameters", "def v($$$): p ¦ async def v($$$): p ¦ v = lambda $$$: p"),
    *run_places("imports", "import $$$ ¦ from p import $$$ ¦ from . import ($$$)"),
    *run_places("managers", "with $$$: p ¦ async with $$$: p"),
    *run_places("names", "global $$$ ¦ def v(): nonlocal $$$", is_promised=False),
    *run_places(
        "patterns", "match p:⏎    case [$$$]: q ¦ match p:⏎    case r($$$): q", is_promised=False
    ),
    *run_places("pairs", "match p:⏎    case {$$$}: q", is_promised=False),
    *run_places("names", "v = p and $$$", is_promised=False, separator=" and "),
    *run_places("names", "v = [p for p in q if $$$]", is_promised=False, separator=" if "),
    *run_places(
        "names",
        "@$$$⏎def v(): p ¦ @$$$⏎async def v(): p ¦ @$$$⏎class v: p",
        is_promised=False,
        separator="\n@",
    ),
]

# Small modules for the actions that need a call, a literal, a function or an import.
MODULES = [
    '"""é"""\nimport a\nfrom b import (c, d)\nx = f(a, *b, k=c, **d)\nimport e\n',
    "# licence\nx = f(a for a in b)\ny = (g)((a), lambda a, b: 0)\nz = h()(i())\n",
    "from __future__ import annotations\nX = {'a': 1, **b}\nY = {}\nZ = [], (), {a}, (b,)\n",
    "Methods = Literal[\n    'a',  # one\n    'b',\n]\nx = t[a]\ny = t[a:b, c]\n",
    "async def f(a, /, b=1, *, c):\n    x = await g(a)\n    return await h(b, k=c)\n",
    "@d(1)\ndef f(\n    a: str = ')',  # c\n    **k,\n) -> int:\n    return a, [k]\n",
    "class C(B):\n    'doc'\n    def f(self, *a):\n        for x, y in a, b:\n            g(x)\n",
    "def f():\n    if a(1):\n        b(2)\n    elif c(3):\n        d(4)\n    else:\n        e(5)\n",
    "try:\n    def f(a, /): g(a)\nexcept (A, B):\n    def f(a): g(a)\nfinally:\n    h([a])\n",
    "def f(a):\n    with g(a) as (b, c):\n        yield b, c\n    x = '''\n a''', f'{h(a)!r:>{b}}'",
    "match f(a):\n    case [b] if g(b):\n        x = {b: [c for c in h(b)]}\n",
    "def f(a, b=g(1)):\n    def h():\n        i(a); i(a)\n    x: T[a] = i(b)\n    return h\n",
]

if sys.version_info >= (3, 12):
    NESTED_STRINGS = table(r"""
f"{a.split("#")[0]}" ¦ f"{a.rstrip(")")}" ¦ f"{",".join(a)}" ¦ f"{f"{a["("]}"}" ¦ f'{a:{b['}']}}'
f"{a  # ), "⏎}" ¦ f"{"\n".join(a)}"
""")
    VALUES += NESTED_STRINGS
    for string in NESTED_STRINGS:
        MODULES.append(f"def f(p={string}):\n    g({string})\n    return (q, {string})\n")
        MODULES.append(f"x = g(\n    q,\n    k={string},\n)\ny = [\n    {string}\n]\n")
    MODULES.append("type X[T] = t[T, f(T)]\nclass C[T: (a, b)]:\n    def f[*U, **P](s): g(s)\n")
    EXPRESSION_PLACES += table("type v = $X ¦ type $X = p ¦ def v[T: $X](): p")
    OTHER_NAME_PLACES += table("def v[$X](): p ¦ class v[*$X]: p ¦ type v[**$X] = p")
    RUN_PLACES += run_places(
        "names",
        "def v[$$$](): p ¦ async def v[$$$](): p ¦ class v[$$$]: p ¦ type v[$$$] = p",
        is_promised=False,
    )
    STATEMENTS += table('type a[T] = b ¦ a = f"{b["#"]}"')

if sys.version_info >= (3, 13):
    EXPRESSION_PLACES += table("def v[T = $X](): p ¦ class v[*T = $X]: p ¦ type v[**T = $X] = p")

if sys.version_info >= (3, 14):
    VALUES += table('t"{a!r:>{b}}" ¦ t"{a["#"]}b"')
    EXPRESSION_PLACES += table('v = t"{$X}" ¦ try: p⏎except q, $X: r')
    MODULES.append('try:\n    f(t"{g(a, ")")}")\nexcept A, B:\n    x = [t"{a:{b}}"]\n')

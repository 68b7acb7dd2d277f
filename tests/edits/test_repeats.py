"""Nothing is made twice, and no code is added where it cannot run."""

import tomllib

import pytest

from tests.edits.diff.helpers import unified
from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.sites import Site

A = "vllm/a.py"
PICK = "def pick():\n    return 1"
KEY = "repeats = true"


@pytest.fixture
def apply(site, catalog):
    """Applies these edits to a release that ships `source`."""

    def run(source, *edits):
        site.install({A: source})
        catalog.patch("p", *({"file": A, **edit} for edit in edits))
        return on("apply", site, catalog, "p", extra=["--no-link-check"])

    return run


def after(find, code):
    return {"find": find, "insert_after": code}


TWICE = [
    (after("out = f(x)", "out *= s"), "def g():\n  out = f(x)\n  assert out\n  out *= s\n"),
    (after("out = f(x)", "out *= s"), "def g():\n  out = f(x)\n  if s:\n    out *= s\n"),
    (after("a()", "if x:\n  sync()"), "a()\nif x and y:\n  sync()\n"),
    (after("a()", "p.add_argument('--n', type=int)"), "a()\nb()\np.add_argument('--n')\n"),
    (after("a()", "register('new', 'a.b')"), "a()\nb()\nregister('new', 'a.c')\n"),
    (after("a()", "MODELS['new'] = A"), "a()\nb()\nMODELS['new'] = B\n"),
    (after("a()", "x = m.y"), "def f():\n  with c:\n    a()\n  x = m.y\n"),
    (after("a()", "self.n = 1"), "def __init__(self):\n  a()\n  b()\n  self.n = 2\n"),
    (
        after("a()", "assert mode != 'none', 'no such mode here'"),
        "a()\nif mode == 'none':\n  raise E('no such mode here')\n",
    ),
    (after("a()", "if n > m:\n  d[k] = [p, q],"), "a()\nif n > m:\n  d[k] = [p, q]\n"),
    (
        replace("if z:\n  c()", "if x:\n  b()\nelif z:\n  c()"),
        "if x:\n  a()\nelif z:\n  c()\n",
    ),
    (after("out = f(x)", "out *= s"), "def g():\n  out = f(x)\n  out = out * s\n"),
    (after("a()", "assert m.ok, 'it is not ready yet'"), "a()\nassert k, 'it is not ready yet'\n"),
    (after("a()", "p.add_argument('--n')"), "a()\ng.add_argument('-n', '--n', type=int)\n"),
    (after("a()", "MAX = 64"), "a()\nif big:\n  MAX = 128\nelse:\n  MAX = 256\n"),
    (after("c = C(\n  size=1)", "size = 2"), "c = C(size=1)\nz()\nsize = 3\n"),
    (replace("[a, $$$]", "[a, Pass(), $$$]"), "passes = [a, b, Pass()]\n"),
    ({"find": "M = {$$$}", "add_item": "'new': 1"}, "M = {'a': 0}\nM['new'] = 2\n"),
    ({"append": "M['new'] = 1"}, "M = {'new': 2}\n"),
    (
        after("a()", "if n:\n  raise ValueError('n is set but m is not')"),
        "a()\nif n and z:\n  raise UserError('n is set but m or k is not')\n",
    ),
    (after("a()", "start(config)"), "a()\nstart(config, cache)\n"),
    (after("a()", "x = make(n)"), "def f():\n  a()\n  x = make(n, k=1)\n"),
    (after("a()", "@overload\ndef f(n): ..."), "a()\n@overload\n@more\ndef f(n): ...\n"),
    (replace("class C($$$): ...", "class C($$$, LoRA): ..."), "class C(A, LoRA, B): ...\n"),
    (replace("run($$$)", "run($$$, mask)"), "run(q, mask, k)\n"),
    (replace("isinstance(x, ($$$))", "isinstance(x, ($$$, B))"), "isinstance(x, (B, A))\n"),
    (replace("$A and $B", "$A and $B and ok"), "y = ok and z\n"),
    (
        replace("if TYPE_CHECKING:\n  from a import B", "from a import B\nuse(B)"),
        "if TYPE_CHECKING:\n  from a import B\nfrom c import B\n",
    ),
    (after("a()", "seen: dict = f(n)"), "def g():\n  a()\n  seen: dict = h(m)\n"),
    (after("import a", "from b import c"), "import a\nimport z\nfrom b import c, d\n"),
    (after("a = 1", PICK), "a = 1\nb = 2\ndef pick():\n    return 2\n"),
    (after("a: int", "b: int = 1"), "class C:\n  a: int\n  z: int\n  b: int = 2\n"),
    (replace("{'a': 1, $$$}", "{'a': 1, 'k': 2, $$$}"), "d = {'a': 1, 'b': 0, 'k': 3}\n"),
    (replace("['aa', $$$]", "['aa', 'kk', $$$]"), "__all__ = ['aa', 'bb', 'kk']\n"),
    (replace("def a(): ...", "def b(): ..."), "def a(): ...\ndef b(): return 1\n"),
    ({"append": PICK}, "def pick():\n    return 2\n"),
    ({"append": PICK}, "if a:\n    def pick(): ...\n"),
    ({"append": PICK}, "from a import pick\n"),
    ({"append": PICK}, "pick = make()\n"),
    ({"append": "LIMIT = 2"}, "LIMIT = 1\nuse()\n"),
    ({"append": "setup()"}, "setup()\nuse()\n"),
    ({"add_import": "from a import b"}, "from c import b\n"),
    ({"add_import": "from a import b"}, "if z:\n    b, c = y\n"),
    ({"add_import": "from a import b"}, "for b in y: pass\n"),
]


@pytest.mark.parametrize(("edit", "source"), TWICE)
def test_a_second_one_is_a_conflict_until_it_is_meant(apply, site, edit, source):
    apply(source, edit).exits(1).says("twice", KEY)
    assert site.read(A) == source
    apply(source, {**edit, "repeats": True}).exits(0)
    assert site.read(A) != source


@pytest.mark.parametrize(
    ("edit", "source"),
    [
        (after("a()", "sync()"), "if x:\n  a()\nelse:\n  sync()\n"),
        (after("a()", PICK), "try:\n  from b import pick\nexcept E:\n  a()\n"),
        (after("a()", "sync()"), "def f():\n  a()\ndef g():\n  sync()\n"),
        (after("a()", "if x:\n  return y"), "def f():\n  a()\n  b()\n  return y\n"),
        (after("a()", "x = 2"), "def f():\n  x = 1\n  a()\n"),
        (after("a()", "sync()\nb()\nsync()"), "a()\n"),
        (after("a()", "self.n = 2"), "def reset(self):\n  self.n = 1\n  a()\n"),
        (after("self.n = $N", "self.n = 2"), "def __init__(self):\n  self.n = 1\n"),
        (after("a()", "k = Norm(size, eps=cfg.eps)"), "a()\nq = Norm(size, eps=cfg.eps)\n"),
        (replace("f(a, b, c, d, e)", "f(a, b, c, d)"), "f(a, b, c, d, e)\nf(a, b, c, d, k=1)\n"),
        (after("a()", "if big:\n  MAX = 128"), "MAX = 64\na()\n"),
        (after("a()", "MAX = None"), "a()\nif big:\n  MAX = 128\n"),
        (after("A, B = f()", "A = 2"), "A, B = f()\n"),
        (after("a()", "return False"), "def f():\n  a()\n  b()\n  return False\n"),
        (after("a()", "if b:\n  end()\n  raise E()"), "if c:\n  end()\n  raise E()\na()\n"),
        (after("a()", "log('%s', y)"), "log('%s', x)\na()\n"),
        (replace("has_fi()", "False"), "def f():\n  run(inplace=False)\n  return has_fi()\n"),
        (after("a()", "found.add(x)"), "a()\nfound.add(x.y)\n"),
        (replace("attend(q, k, v)", "attend(q, k, k)"), "attend(q, k, v)\n"),
        (replace("pad($$$, x)", "pad($$$, x, 0)"), "pad(0, x)\n"),
        (after("LIMIT = $N", "LIMIT = min(8, $N)"), "LIMIT = 16\n"),
        (after("import a.b", "import a.c"), "import a.b\n"),
        (replace("{'a': 1}", "{'a': 1, 'k': 2}"), "d = {'a': 1}\ne = {'k': 3}\n"),
        (replace("[n, m]", "[n, n]"), "shape = [n, m]\n"),
        ({"append": "pick = cache(pick)"}, PICK + "\n"),
        ({"append": "@overload\ndef f(a: int): ..."}, "@overload\ndef f(a: str): ...\n"),
        ({"append": "@x.setter\ndef x(s, v): ..."}, "@property\ndef x(s): ...\n"),
        ({"append": "@f.register\ndef _(a: int): ..."}, "@f.register\ndef _(a: str): ...\n"),
        ({"add_import": "from a import b"}, "import z\nif TYPE_CHECKING:\n    from a import b\n"),
        ({"add_import": "import z"}, "def f(): ...\ndef f(): ...\n"),
    ],
)
def test_what_is_no_repetition_applies(apply, edit, source):
    assert apply(source, edit).exits(0).states == {"p": "applied"}


def test_a_patch_may_move_a_statement_with_two_edits(apply, site):
    source = "a()\nb()\nsync()\nc()\n"
    apply(source, after("a()", "sync()"), replace("sync()\nc()", "done()")).exits(0)
    assert site.read(A) == "a()\nsync()\nb()\ndone()\n"


def test_the_key_of_one_edit_does_not_cover_another(apply):
    meant = {**after("a()", "sync()"), "repeats": True}
    result = apply("a()\nb()\nz()\nsync()\nc()\n", meant, after("b()", "c()")).exits(1)
    assert "`c()` stands twice" in result.text
    assert "`sync()` stands twice" not in result.text


def test_a_definition_that_upstream_has_elsewhere_is_fixed(apply):
    assert apply(f"a = 1\nb = 2\n{PICK}\n", after("a = 1", PICK)).states == {"p": "fixed"}


@pytest.mark.parametrize(
    ("edit", "source"),
    [
        (
            {"add_import": "from math import pow"},
            "from math import pow\nfrom operator import pow\n",
        ),
        ({"add_import": "from math import pow"}, "from math import e, pow\ndef pow(): ...\n"),
        ({"add_import": "from math import e, pow"}, "from math import pow\nfrom op import pow\n"),
        ({"append": PICK}, f"{PICK}\nif a:\n    pick = other\n"),
        (after("a = 1", PICK), f"a = 1\n{PICK}\nfrom b import pick\n"),
        ({"find": "d = {$$$}", "add_item": "'k': 2"}, "d = {'k': 1, 'a': 0, 'k': 2}\n"),
    ],
)
def test_a_result_that_is_overridden_is_not_fixed(apply, edit, source):
    apply(source, edit).exits(1).says("result is there, but", "twice")


@pytest.mark.parametrize(
    ("edit", "source"),
    [
        (replace("go($X, warps=4)", "go($X, warps=8)"), "go(a, warps=8)\nlog()\ngo(b, warps=4)\n"),
        (
            replace("o = empty($$$)", "o = zeros($$$)"),
            "if n:\n  o = zeros(n)\nelse:\n  o = empty()\n",
        ),
        ({"find": "f($$$)", "add_argument": "k=1"}, "f(a, k=1)\nf(b)\n"),
        (after("f($$$)", "sync()"), "def a():\n  f(1)\n  sync()\ndef b():\n  f(2)\n"),
    ],
)
def test_a_result_beside_an_open_match_is_a_conflict_until_it_is_meant(apply, edit, source):
    apply(source, edit).exits(1).says("result stands at line", KEY)
    apply(source, {**edit, "repeats": True}).exits(0)


def test_a_result_that_the_plan_has_made_is_not_upstreams(apply, site):
    apply("x = a()\ny = b()\n", replace("a()", "c()"), replace("b()", "c()")).exits(0)
    assert site.read(A) == "x = c()\ny = c()\n"


TABLE = "d = {\n" + "".join(f"    '{key}': 0,\n" for key in "abcdefgh") + "}\n"


@pytest.mark.parametrize(
    ("made", "upstream"),
    [
        (TABLE.replace("{\n", "{\n    'k': 1,\n"), TABLE.replace("}", "    'k': 2,\n}")),
        (f"{PICK}\n{TABLE}", f"{TABLE}from a import pick\n"),
    ],
)
def test_a_diff_adds_no_second_key_or_definition(site, catalog, made, upstream):
    site.install({A: upstream})
    catalog.write("patches/p/p.diff", unified(TABLE, made))
    catalog.patch("p", {"diff": "p.diff"})
    on("apply", site, catalog, "p").exits(1).says("twice", KEY)
    catalog.patch("p", {"diff": "p.diff", "repeats": True})
    assert on("status", site, catalog, "p", extra=["--no-link-check"]).states == {"p": "applies"}


@pytest.mark.parametrize(("above", "state"), [("", "applies"), ("import a\n", "conflict")])
def test_a_diff_may_rebind_an_assigned_name_only_where_it_was_made(site, catalog, above, state):
    old = f"pick = make()\n{TABLE}"
    site.install({A: above + old})
    catalog.write("patches/p/p.diff", unified(old, f"{old}{PICK}\n"))
    catalog.patch("p", {"diff": "p.diff"})
    assert on("status", site, catalog, "p", extra=["--no-link-check"]).states == {"p": state}


@pytest.mark.parametrize(
    ("old", "new", "repeats"),
    [("a()\nb()\n", "a()\nb()\na()\n", False), (f"{PICK}\n", f"{PICK}\n{PICK}0\n", True)],
)
def test_new_keeps_a_repetition_as_a_diff(site, catalog, tmp_path, old, new, repeats):
    base = Site(tmp_path / "base").install({A: old})
    site.install({A: old})
    (site.root / A).write_text(new)
    arguments = ["--from-edits", "--base", base, "--target", site, "--catalog", catalog]
    patchkit("new", "p", *arguments).exits(0)
    [edit] = tomllib.loads((catalog.root / "patches/p/patch.toml").read_text())["edit"]
    assert "diff" in edit
    assert edit.get("repeats", False) == repeats


def test_new_refuses_a_diff_whose_key_the_target_has(site, catalog, tmp_path):
    site.install({A: TABLE.replace("}", "    'k': 2,\n}")})
    (tmp_path / "p.diff").write_text(unified(TABLE, TABLE.replace("{\n", "{\n    'k': 1,\n")))
    arguments = ["--from-diff", tmp_path / "p.diff", "--target", site, "--catalog", catalog]
    patchkit("new", "p", *arguments).exits(1).says("'k'", "twice")
    assert not (catalog.root / "patches/p").exists()


@pytest.mark.parametrize("below", ["MAX = 128\n", "if big:\n    MAX = 128\n"])
def test_line_numbers_do_not_let_a_diff_add_what_upstream_sets_further_down(site, catalog, below):
    site.install({A: TABLE + below})
    catalog.write("patches/p/p.diff", unified(TABLE, f"MAX = 64\n{TABLE}"))
    catalog.patch("p", {"diff": "p.diff"})
    on("apply", site, catalog, "p").exits(1).says("`MAX` is defined twice")


def test_a_diff_does_not_repeat_a_statement_that_ends_as_its_context_does(site, catalog):
    first, added = (f"if {test}:\n    stop(\n        n,\n        m,\n    )\n" for test in "ab")
    old = f"{first}end()\n"
    site.install({A: f"import z\n{added}end()\n"})
    catalog.write("patches/p/p.diff", unified(old, f"{first}{added}end()\n"))
    catalog.patch("p", {"diff": "p.diff"})
    on("apply", site, catalog, "p").exits(1).says("`if b:` stands twice")


def test_a_diff_whose_result_is_overridden_is_not_fixed(site, catalog):
    made = TABLE.replace("{\n", "{\n    'k': 1,\n")
    site.install({A: made.replace("}", "    'k': 2,\n}")})
    catalog.write("patches/p/p.diff", unified(TABLE, made))
    catalog.patch("p", {"diff": "p.diff"})
    on("apply", site, catalog, "p").exits(1).says("result is there, but", "'k'")


def in_a_loop(body):
    return "def f():\n  for i in x:\n" + "".join(f"    {line}\n" for line in body.split("\n"))


@pytest.mark.parametrize(
    "body",
    [
        "return a",
        "raise a",
        "if a: continue\nelse: break",
        "with a: return",
        "try: return\nexcept a: raise",
        "while True: a\nz",
        "match a:\n case 1: return\n case _: raise",
    ],
)
def test_new_code_that_cannot_run_is_a_conflict(apply, body):
    edit = after("z" if "z" in body else "a", "new()")
    apply(in_a_loop(body), edit).exits(1).says("cannot run", "line 3")


@pytest.mark.parametrize("edit", [{"inside": "f", "append": "b()"}, replace("a()", "return\nb()")])
def test_any_action_may_make_code_that_cannot_run(apply, edit):
    apply("def f():\n  a()\n  return 1\n", edit).exits(1).says("cannot run")


@pytest.mark.parametrize(
    "body",
    ["if a: return", "try: return\nexcept a: pass", "with suppress(a): raise", "while a: return"],
)
def test_new_code_that_can_run_is_added(apply, body):
    apply(in_a_loop(body), after("a", "new()")).exits(0)


@pytest.mark.parametrize(
    "edit", [{"find": "a()", "insert_before": "return"}, replace("a()", "raise E\nyield")]
)
def test_old_code_may_be_cut_off_and_a_yield_need_not_run(apply, edit):
    apply("def f():\n  a()\n", edit).exits(0)


def test_a_statement_that_is_moved_to_where_it_cannot_run_is_a_conflict(apply):
    edits = replace("sync()\nprep()", "prep(1)"), after("run($X)", "sync()")
    apply("def f():\n  sync()\n  prep()\n  return run(x)\n", *edits).exits(1).says("cannot run")


def test_a_result_that_cannot_run_is_not_fixed(apply):
    source = "def f():\n  return run(x)\n  sync()\n"
    apply(source, after("run($X)", "sync()")).exits(1).says("cannot run")


def test_a_diff_adds_no_code_that_cannot_run(site, catalog):
    source = "def f():\n  return run(x)\n"
    site.install({A: source})
    catalog.write("patches/p/p.diff", unified(source, f"{source}  sync()\n"))
    catalog.patch("p", {"diff": "p.diff"})
    on("apply", site, catalog, "p").exits(1).says("cannot run")


@pytest.mark.parametrize(("files", "state"), [(2, "conflict"), (100, "applies")])
def test_a_diff_between_releases_may_have_upstreams_own_flaws(site, catalog, files, state):
    paths = [f"vllm/m{number}.py" for number in range(files)]
    site.install(dict.fromkeys(paths, f"{PICK}\n"))
    flawed = f"{PICK}\n    never()\n{PICK}0\n"
    diffs = [unified(f"{PICK}\n", flawed, names=(f"a/{path}", f"b/{path}")) for path in paths]
    catalog.write("patches/p/p.diff", "".join(diffs))
    catalog.patch("p", {"diff": "p.diff"})
    assert on("status", site, catalog, "p", extra=["--no-link-check"]).states == {"p": state}

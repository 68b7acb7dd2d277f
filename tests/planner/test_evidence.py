"""`fixed` needs proof: a result without its anchor must be distinctive."""

import pytest

import vllm_patchkit
from tests.support.catalogs import replace
from tests.support.cli import on, patchkit

A = "vllm/a.py"


@pytest.fixture
def state(site, catalog):
    """The state of one rewrite on a release that ships `source`."""

    def judge(find, code, source, **keys):
        catalog.patch("p", replace(find, code, **keys))
        site.install({A: source})
        options = vllm_patchkit.Options(target=site, catalogs=[catalog], patches=["p"])
        [result] = vllm_patchkit.status(options).patches
        return result.state

    return judge


LONG = "launch(grid, block, stream, query, key, value, scale, mask, cache, {})"


@pytest.mark.parametrize(
    ("find", "code", "source"),
    [
        ("GRID = 512", "GRID = 4096", "GRID = 4096\nuse(GRID)\n"),
        ("x = a and b", "x = a", "x = a\n"),
        ("self.x = make()", "self.x = None", "self.x = None\nself.y = None\n"),
        ("x = $S", "x = $S.contiguous()", "x = t[1].contiguous()\n"),
        ("tune($$$, warps=4)", "tune($$$, warps=8)", "tune(a, warps=8)\n"),
        ("if n > 512:\n    $$$B", "if n > 4096:\n    $$$B", "if n > 4096:\n    go()\n"),
        ("y = g()\nx = h()", "y = g()\nx = None", "x = None\ny = g()\nx = None\n"),
        ("old()", LONG.format(0), f"{LONG.format(0)}\nlaunch()\n"),
        (LONG.format("fast"), LONG.format(False), f"{LONG.format(False)}\n"),
    ],
)
def test_a_distinctive_result_is_proof(state, find, code, source):
    assert state(find, code, source) == "fixed"


@pytest.mark.parametrize(
    ("find", "code", "source"),
    [
        ("return a and b", "return False", "def f():\n  if c:\n    return False\n  return a\n"),
        ("names()", "('fp8', 'auto')", "x = ('fp8', 'auto')\ny = names(1)\n"),
        ("enabled(x)", "True", "go(True)\nif enabled(x, y): pass\n"),
        ("self.x = make()", "self.x = None", "self.x = None\nif a:\n  self.x = make(1)\n"),
        ("x = make()", "x = None", "x = None\nx, y = make()\n"),
        ("x = Box(a)", "x = Box(None)", "x = Box(None)\nif a:\n  x = Crate(a)\n"),
        ("import a\nimport b\nimport c\nx = 1", "import b\nx = 1", "import a\nimport b\nx = 1\n"),
        ("d['k'] = a", "d['k'] = 0", "d['k'] = 0\nd['k'] = b\n"),
        ("go(a)", "go(None)", "go(None)\ngo(a, b)\n"),
        ("return m if m else Plain()", "return Plain()", "def f():\n  return Plain()\n"),
        ("if a and b and c:\n    $$$B", "if a and b:\n    $$$B", "if a and b:\n  other()\n"),
        ("n = c.pick()", "n = 16", "def f(c):\n  if c.cpu:\n    n = 16\n  return c.pick()\n"),
        ("if a:\n    $$$B", "if False:\n    $$$B", "if False:\n  x\nif a or b:\n  y\n"),
        (LONG.format("a"), LONG.format(0), f"{LONG.format(0)}\n{LONG.format('b, c')}\n"),
    ],
)
def test_a_result_that_may_be_chance_is_a_conflict(state, find, code, source):
    assert state(find, code, source) == "conflict"


def test_an_assignment_that_moved_to_another_method_is_no_fix(state):
    source = "class C:\n  def a(self):\n    self.x = None\n  def b(self):\n    self.x = make()\n"
    assert state("self.x = make()", "self.x = None", source, inside="C.a") == "conflict"


@pytest.mark.parametrize("header", ["def f($$$):", "def f(a, b, c, d, e, g, h, i, j, k):"])
def test_a_header_does_not_place_what_follows_a_run(state, header):
    pattern = header + "\n  $$$BODY\n  return {}"
    source = "def f(a, b, c, d, e, g, h, i, j, k):\n  if not a:\n    return False\n  return True\n"
    assert state(pattern.format("a"), pattern.format(True), source) == "conflict"


def test_a_default_in_another_branch_is_no_fix(state):
    source = "def f(self):\n  if self.is_encoder:\n    self.limit = 0\n"
    assert state("self.limit = int(n * 0.04)", "self.limit = 0", source) == "conflict"
    assert state("self.limit = 512", "self.limit = 4096", source.replace("0", "4096")) == "fixed"


def test_a_keyword_with_a_default_in_another_branch_is_no_fix(state):
    source = "if is_static:\n  config(a, per_token=False)\n"
    call = "config($$$, per_token={})"
    assert state(call.format(True), call.format(False), source) == "conflict"
    branch = f"if is_static:\n  {call}"
    assert state(branch.format(True), branch.format(False), source) == "fixed"


def test_a_default_that_is_overwritten_further_down_is_no_fix(state):
    pattern = "if prefills:\n  x = {}\n  $$$BODY"
    source = "if prefills:\n  x = False\n  if c:\n    x = g()\n"
    assert state(pattern.format("f() if c else False"), pattern.format(False), source) == "conflict"


def test_a_default_that_another_object_overwrites_is_no_fix(state):
    source = "class C:\n  def a(self):\n    self.x = False\nfor c in cs:\n  c.x = g(c)\n"
    assert state("self.x = f()", "self.x = False", source, inside="C.a") == "conflict"


def test_an_anchor_in_another_function_is_no_fix_unless_it_assigns_a_local(state):
    source = "def f(c):\n  n = 4096\n  tune(c, 8)\ndef g(c):\n  n = 512\n  tune(c, 4)\n"
    assert state("tune(c, 4)", "tune(c, 8)", source, inside="f") == "conflict"
    assert state("n = 512", "n = 4096", source, inside="f") == "fixed"


def test_a_count_does_not_turn_look_alikes_into_proof(state):
    source = "def f():\n  if a:\n    return False\n  if b:\n    return False\n  return c\n"
    assert state("return g()", "return False", source, count=2) == "conflict"


def test_the_workaround_whose_line_upstream_rewrote(catalog, vllm_024):
    """As FlashAttentionBackend.supports_kv_cache_dtype, whose other `return False` stays."""
    path = "vllm/v1/attention/backends/flash_attn.py"
    inside = "FlashAttentionBackend.supports_kv_cache_dtype"
    catalog.patch("p", replace("return $A and $B", "return False", file=path, inside=inside))
    source = f"class {inside.split('.')[0]}:\n  def supports_kv_cache_dtype(cls, dtype):\n"
    source += "    if dtype not in KNOWN:\n      return False\n    return supports(dtype)\n"
    vllm_024.rebuild("0.30.0", "ced6857af", "x86_64", {path: source})
    result = on("apply", vllm_024, catalog, "p").exits(1)
    result.says("does not prove", "fixed_when", f"{path}:4")
    assert "can go" not in patchkit("verify", vllm_024, "--catalog", catalog).text


def test_a_typo_in_a_later_edit_is_not_skipped(site, catalog):
    site.install({A: "def f(a):\n  x = 1\n  if a:\n    return None\n  return g(a)\n"})
    catalog.patch("p", replace("x = 1", "x = 2"), replace("return gg(a)", "return None"))
    before = site.fingerprint()
    [patch] = on("apply", site, catalog, "p").exits(1).json["patches"]
    assert [edit["state"] for edit in patch["edits"]] == ["applies", "conflict"]
    assert site.fingerprint() == before


def test_an_earlier_patch_that_takes_the_anchor_does_not_make_the_result(site, catalog):
    site.install({A: "def f(a):\n  if a:\n    return None\n  return g(a)\n"})
    catalog.patch("first", replace("return g(a)", "return h(a)"))
    catalog.patch("p", replace("return g(a)", "return None"))
    assert on("status", site, catalog, "first", "p").states["p"] == "conflict"


def test_what_this_plan_made_needs_no_proof(site, catalog):
    site.install({A: "def f(a):\n  return a\n"})
    for name in ("p", "twin"):
        catalog.patch(name, replace("return a", "return False"))
    assert set(on("apply", site, catalog, "p", "twin").exits(0).states.values()) == {"applied"}
    site.forget_state()
    assert on("status", site, catalog, "p").states == {"p": "applied"}


@pytest.mark.parametrize("kind", ["rewrite", "diff"])
def test_a_checkout_without_record_needs_proof_too(site, catalog, kind):
    site.install({A: "def f(a):\n  if a:\n\n    return False\n\n  return h(a)\n"})
    (site.root / "vllm-9.0.0.dist-info/RECORD").unlink()
    if kind == "rewrite":
        catalog.patch("p", replace("return g(a)", "return False"))
    else:
        hunk = "@@ -3,3 +3,3 @@\n \n-    return g(a)\n+    return False\n \n"
        catalog.write("patches/p/p.diff", f"--- a/{A}\n+++ b/{A}\n{hunk}")
        catalog.patch("p", {"diff": "p.diff"})
    assert on("apply", site, catalog, "p").exits(1).states == {"p": "conflict"}


def test_fixed_when_retires_a_patch_that_cannot_prove_itself(site, catalog):
    site.install({A: "def f(a):\n  return False\n"})
    probe = {"file": A, "find": "def f(a):\n  return False"}
    catalog.patch("p", replace("return a", "return False"), fixed_when=[probe])
    assert on("status", site, catalog, "p").states == {"p": "fixed"}


@pytest.mark.parametrize(
    ("edit", "source"),
    [
        (
            replace("GRID = 512", "GRID = 4096"),
            "if a:\n  GRID = 4096\nelse:\n  from b import GRID\n",
        ),
        (replace("GRID = 512", "GRID = 4096"), "if a:\n  GRID = 4096\nelse:\n  def GRID(): ...\n"),
        (
            replace("Linear($$$, bias=a)", "Linear($$$, bias=b)"),
            "x = Linear(n, bias=b)\ny = RowLinear(m, bias=a)\n",
        ),
        (
            {"find": "Linear($$$)", "add_argument": "quant=cfg.q"},
            "x = Linear(n, quant=cfg.q)\ny = RowLinear(m)\n",
        ),
        (
            {"find": "Linear($$$)", "add_argument": "quant=cfg.q"},
            "x = Linear(n, m, quant=cfg.q)\ny = dense(n, m)\n",
        ),
        ({"find": "['a', $$$]", "add_item": "'z'"}, "x = ['a', 'b', 'z']\ny = ['b', 'a']\n"),
        ({"find": "launch($$$)", "insert_after": "sync()"}, "launch(a)\nsync()\nlaunch_v2(b)\n"),
        (replace("GRID = 512", "GRID = 4096"), "if a:\n  GRID = 4096\nelse:\n  from b import *\n"),
        (
            {"find": "$Y = run($X)", "insert_after": "sync()", "repeats": True},
            "x = run(a)\nsync()\nuse(run(b))\n",
        ),
        ({"find": "f($$$)", "add_argument": "k=1", "repeats": True}, "f(a, k=1)\ng(b)\n"),
    ],
)
def test_a_result_that_may_be_the_anchors_sibling_is_a_conflict(site, catalog, edit, source):
    site.install({A: source})
    catalog.patch("p", {"file": A, **edit})
    on("apply", site, catalog, "p").exits(1).says("does not prove", "fixed_when")


def test_a_look_alike_is_no_sibling_if_find_names_its_target(site, catalog):
    site.install({A: "x = Linear(n, quant=q)\ny = RowLinear(n)\n"})
    catalog.patch("p", {"file": A, "find": "x = Linear($$$)", "add_argument": "quant=q"})
    assert on("status", site, catalog, "p").states == {"p": "fixed"}


SHIPPED = (
    "import os\n\n\ndef f(a):\n    if a:\n\n        return False\n\n    return g(a)\n\n\nn = 1\n"
)


def short_patch(catalog, kind):
    """A patch whose result cannot prove itself."""
    if kind == "rewrite":
        catalog.patch("p", replace("return g(a)", "return False", repeats=True))
    else:
        hunk = "@@ -8,3 +8,3 @@\n \n-    return g(a)\n+    return False\n \n"
        catalog.write("patches/p/p.diff", f"--- a/{A}\n+++ b/{A}\n{hunk}")
        catalog.patch("p", {"diff": "p.diff"})


@pytest.mark.parametrize("kind", ["rewrite", "diff"])
def test_an_unrelated_edit_of_the_file_is_no_proof(site, catalog, kind):
    source = "def f(a):\n  if a:\n\n    return False\n\n  return g(a, 1)\n"
    site.install({A: source})
    short_patch(catalog, kind)
    (site.root / A).write_text(source + "# sed was here\n")
    assert on("apply", site, catalog, "p").exits(1).states == {"p": "conflict"}


@pytest.mark.parametrize("kind", ["rewrite", "diff"])
@pytest.mark.parametrize(("also", "state"), [("", "applied"), ("# sed\n", "conflict")])
def test_an_edit_by_hand_is_proved_by_undoing_it(site, catalog, kind, also, state):
    site.install({A: SHIPPED})
    short_patch(catalog, kind)
    (site.root / A).write_text(SHIPPED.replace("g(a)", "False") + also)
    assert on("status", site, catalog, "p").states == {"p": state}


@pytest.mark.parametrize("new", ["return False  # patched", "# patched\n    return False"])
def test_a_scripts_marker_is_undone_with_its_edit(site, catalog, new):
    site.install({A: SHIPPED})
    short_patch(catalog, "rewrite")
    (site.root / A).write_text(SHIPPED.replace("return g(a)", new))
    assert on("status", site, catalog, "p").states == {"p": "applied"}


def test_the_other_edits_of_an_old_script_are_undone_too(site, catalog):
    shipped = "import os\n\n\ndef f(a):\n    x = h(a,\n          b)\n    y = [1]\n    return g(a)\n"
    site.install({A: shipped})
    catalog.patch(
        "others",
        {"file": A, "add_import": "import re"},
        {"file": A, "inside": "f", "add_parameter": "k: int = 0"},
        {"file": A, "find": "h($$$)", "add_argument": "k=k"},
        {"file": A, "find": "y = [$$$]", "add_item": "2"},
        {"file": A, "find": "y = $Y", "insert_after": "log(y)"},
        {"file": A, "append": "def new(): ..."},
    )
    catalog.patch("p", replace("return g(a)", "return False"))
    (site.root / A).write_text(
        "import re\nimport os\n\n\ndef f(a, k: int = 0):\n    x = h(a,\n          b, k=k)\n"
        "    y = [1, 2]\n    # why\n    log(y)\n    return False\n\n\ndef new(): ...\n"
    )
    assert set(on("status", site, catalog, "others", "p").states.values()) == {"applied"}
    assert on("status", site, catalog, "p").states == {"p": "conflict"}

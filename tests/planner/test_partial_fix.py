"""A `fixed_when` that names one edit says nothing of the others."""

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.sites import Site

A = "vllm/a.py"
MIDDLE = "".join(f"def step_{n}():\n    return {n}\n" for n in range(6))
REWRITES = [replace("GRID = 512", "GRID = 4096"), replace("WARPS = 4", "WARPS = 8")]
DIFF = f"""--- a/{A}
+++ b/{A}
@@ -1,3 +1,3 @@
-GRID = 512
+GRID = 4096
 def step_0():
     return 0
@@ -12,3 +12,3 @@
 def step_5():
     return 5
-WARPS = 4
+WARPS = 8
"""
FIRST = {"file": A, "find": "GRID = 4096"}


def source(grid, last):
    return f"GRID = {grid}\n{MIDDLE}{last}\n"


@pytest.fixture
def verify(site, catalog, tmp_path):
    """Verifies a release that needs the patch, and a later one with this content."""

    def run(content, *words):
        old = Site(tmp_path / "old").install({A: source(512, "WARPS = 4")}, "8.0")
        site.install({A: content})
        return patchkit("verify", old, site, "--no-builtin-catalog", "--catalog", catalog, *words)

    return run


@pytest.mark.parametrize(
    ("edits", "last", "lacking"),
    [
        (REWRITES, "WARPS = 4", "[[edit]] 2 (replace in vllm/a.py)"),
        (REWRITES, "WARPS = 2 * 2", "[[edit]] 2 (replace in vllm/a.py)"),
        ([replace("GRID = $N", "GRID = 4096"), REWRITES[1]], "WARPS = 4", "[[edit]] 2"),
        ([{"diff": "p.diff"}], "WARPS = 4", "[[edit]] 1 (diff in vllm/a.py)"),
    ],
)
def test_the_edit_that_upstream_lacks_is_named(verify, site, catalog, edits, last, lacking):
    catalog.write("patches/p/p.diff", DIFF)
    catalog.patch("p", *edits, fixed_when=[FIRST])
    for words in ([], ["--markdown"]):
        assert "can go" not in verify(source(4096, last), *words).exits(0).says("lacks").text
    assert on("apply", site, catalog, "p").exits(0).says(lacking).states == {"p": "fixed"}
    patchkit("report", site, "--catalog", catalog, "--patch", "p").says("lacks")
    verify(source(4096, "WARPS = 8")).says("can go from 9")


def test_an_entry_that_names_upstreams_own_way_lets_it_go(verify, catalog):
    catalog.patch("p", *REWRITES, fixed_when=[FIRST, {"file": A, "text": "autotune"}])
    assert "lacks" not in verify(source(4096, "WARPS = 4\nautotune = 1")).says("can go").text


def test_a_part_that_a_script_has_made_is_completed(site, catalog):
    catalog.patch("p", *REWRITES, fixed_when=[FIRST])
    site.install({A: source(512, "WARPS = 4")}).write(A, source(4096, "WARPS = 4"))
    on("apply", site, catalog, "p").exits(0)
    assert site.read(A) == source(4096, "WARPS = 8")

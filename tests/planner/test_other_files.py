"""Removals, other packages, files that are not Python, and the link check's place in a plan."""

import shutil

import pytest

from tests.support.catalogs import replace, replacing
from tests.support.cli import on, patchkit
from tests.support.releases import release

SOURCE = "flashinfer/data/csrc/norm.cu"
KERNELS = ["flashinfer_jit_cache/jit/norm/norm.so", "flashinfer_jit_cache/jit/norm/deep/x.so"]
OTHER = "flashinfer_jit_cache/jit/rope/rope.so"


@pytest.fixture
def site(site, catalog):
    catalog.write("patches/jit/p.diff", f"--- a/{SOURCE}\n+++ b/{SOURCE}\n@@ -1 +1 @@\n-a;\n+b;\n")
    catalog.patch("jit", {"diff": "p.diff"}, {"remove": ["flashinfer_jit_cache/**/norm"]})
    site.install({SOURCE: "a;\n"}, "0.6", project="flashinfer_python")
    return site.install(dict.fromkeys([*KERNELS, OTHER], b"\0"), project="flashinfer_jit_cache")


def test_a_jit_source_is_patched_and_its_prebuilt_kernel_goes_until_revert(site, catalog):
    before = site.snapshot()
    assert on("apply", site, catalog, "jit").json["changed"] == sorted([SOURCE, *KERNELS])
    assert site.read(SOURCE) == "b;\n"
    assert [path.name for path in (site.root / "flashinfer_jit_cache/jit").iterdir()] == ["rope"]
    assert on("apply", site, catalog, "jit").json["changed"] == []
    on("revert", site, catalog).exits(0)
    assert site.snapshot() == before


def test_a_kernel_that_appears_later_goes_too(site, catalog):
    on("apply", site, catalog, "jit").exits(0)
    site.write("flashinfer_jit_cache/norm/new.so", "")
    assert on("apply", site, catalog, "jit").json["changed"] == ["flashinfer_jit_cache/norm/new.so"]


def test_no_match_is_a_conflict_unless_record_shows_that_the_files_were_there(site, catalog):
    catalog.patch("gone", {"remove": "flashinfer_jit_cache/jit/norm/*.so"})
    shutil.rmtree(site.root / "flashinfer_jit_cache/jit/norm")
    assert on("apply", site, catalog, "gone").exits(0).states == {"gone": "applied"}
    site.install({OTHER: ""}, "10", project="flashinfer_jit_cache")
    on("apply", site, catalog, "gone").exits(1).says("matches no file")


def test_a_removal_may_not_discard_another_patch(site, catalog):
    catalog.patch("gone", {"remove": ["flashinfer/data/**"]})
    on("apply", site, catalog, "jit", "gone").exits(1).says("gone:", "would undo what jit")


def test_a_diff_may_bring_a_removed_file_back_only_with_requires(site, catalog):
    catalog.patch("gone", {"remove": [SOURCE]})
    catalog.write("patches/back/p.diff", f"--- /dev/null\n+++ b/{SOURCE}\n@@ -0,0 +1 @@\n+a;\n")
    catalog.patch("back", {"diff": "p.diff"})
    on("apply", site, catalog, "gone", "back").exits(1).says("back:", "would undo what gone")
    catalog.patch("back", {"diff": "p.diff"}, requires="gone")
    on("apply", site, catalog, "back").exits(0)


def test_a_file_that_one_patch_removes_and_makes_anew_may_be_edited(site, catalog):
    catalog.write("patches/anew/payload", "a;\nc;\n")
    catalog.patch(
        "anew", {"remove": [SOURCE]}, {"file": SOURCE, "overlay": "./payload", **replacing("a;\n")}
    )
    on("apply", site, catalog, "anew", "jit").exits(0)
    assert site.read(SOURCE) == "b;\nc;\n"


@pytest.mark.parametrize("pattern", ["**", "*/x.so", "../x", "/lib/x.so", "vllm", []])
def test_a_removal_stays_within_a_package(site, catalog, pattern):
    catalog.patch("gone", {"remove": pattern})
    on("apply", site, catalog, "gone").exits(2).says("remove")


def test_the_link_check_is_on_by_default(site, catalog):
    site.install({"vllm/a.py": "x = 1\n"})
    catalog.patch("p", replace("x = 1", "x = absent"))
    assert on("apply", site, catalog, "p").exits(1).says("absent").states == {"p": "conflict"}
    on("apply", site, catalog, "p", extra=["--no-link-check"]).exits(0)
    on("status", site, catalog, "p", extra=["--check"]).exits(1)


def test_an_overlay_that_imports_a_moved_module_is_a_conflict(site, catalog):
    site.install({"vllm/a.py": "", "vllm/new_home.py": "f = 1\n"})
    catalog.overlay("p", "vllm/a.py", "from vllm.old_home import f\n", over="")
    on("apply", site, catalog, "p").exits(1).says("vllm/a.py:1", "vllm.old_home")


def test_a_later_releases_file_that_would_crash_is_refused(vllm_024, catalog):
    path = "vllm/model_executor/layers/quantization/modelopt.py"
    catalog.overlay("later", path, (release("0.25.0") / path).read_bytes(), vllm_024.read(path))
    before = vllm_024.fingerprint()
    result = patchkit("apply", "--target", vllm_024, "--catalog", catalog, "--with", "later")
    result.exits(1).says("make_nvfp4_moe_kernel", "backend", "layer")
    assert vllm_024.fingerprint() == before

"""A prebuilt kernel that may hide a patched source is a conflict."""

import re
import tomllib

import pytest

from tests.support.catalogs import replacing
from tests.support.cli import on, patchkit, run
from tests.support.sites import Site

NORM = "flashinfer/data/csrc/norm.cu"
OLD_PLACE = "flashinfer_jit_cache/jit_cache/{0}/{0}.so"
NEW_PLACE = "flashinfer_jit_cache/providers/sm100/jit_cache/{0}/{0}.so"
AOT = "flashinfer/data/aot/{0}/{0}.so"


def install(site, source, *builds):
    site.install({}).install({source: "old = 1\n", **dict.fromkeys(builds, "")}, project="kernels")


def write_patch(catalog, source, *edits, **keys):
    catalog.write("patches/k/payload", "new = 1\n")
    overlay = {"file": source, "overlay": "./payload", **replacing("old = 1\n")}
    catalog.patch("k", overlay, *edits, **keys)


@pytest.mark.parametrize(
    ("source", "place"),
    [
        (NORM, OLD_PLACE),
        (NORM, NEW_PLACE),
        ("flashinfer/data/include/math.cuh", AOT),
        ("flashinfer/jit/norm.py", OLD_PLACE),
        ("aiter_meta/csrc/kernels/rmsnorm.cu", "aiter/jit/{0}.so"),
    ],
)
def test_it_is_a_conflict_whose_remedies_work(site, catalog, source, place):
    norm, rope = place.format("norm"), place.format("rope")
    install(site, source, norm, rope)
    write_patch(catalog, source)
    before = site.fingerprint()
    refusal = on("apply", site, catalog, "k").exits(1).says(norm, "allow_prebuilt = true")
    assert site.fingerprint() == before
    [result] = patchkit("verify", site, "--catalog", catalog, "--json").json["results"]
    assert {patch["id"]: patch["state"] for patch in result["patches"]}["k"] == "conflict"

    write_patch(catalog, source, allow_prebuilt=True)
    assert on("apply", site, catalog, "k").exits(0).json["changed"] == [source]
    line = re.search(r"remove = \[.*?\]", refusal.err)[0]
    write_patch(catalog, source, tomllib.loads(line.replace("NAME", "norm")))
    assert on("apply", site, catalog, "k").exits(0).json["changed"] == [norm]


@pytest.mark.parametrize(
    ("removed", "left"),
    [(NEW_PLACE.format("moe"), AOT.format("moe")), (AOT.format("moe"), AOT.format("norm"))],
    ids=["another copy", "named after the source"],
)
def test_removing_some_does_not_excuse_the_kernel_that_still_hides_it(site, catalog, removed, left):
    install(site, NORM, removed, left)
    write_patch(catalog, NORM, {"remove": [removed]})
    on("apply", site, catalog, "k").exits(1).says(f"source: {left}")


def test_a_required_patch_may_do_the_removing(site, catalog):
    install(site, NORM, AOT.format("norm"), AOT.format("rope"))
    catalog.patch("gone", {"remove": [AOT.format("norm")]})
    write_patch(catalog, NORM, requires="gone")
    on("apply", site, catalog, "k").exits(0)


@pytest.mark.parametrize("source", ["flashinfer/norm.py", "flashinfer/jit/env.py", "aiter/ops.py"])
def test_code_that_is_not_compiled_is_not_hidden(site, catalog, source):
    install(site, source, OLD_PLACE.format("norm"), "aiter/jit/norm.so")
    write_patch(catalog, source)
    on("apply", site, catalog, "k").exits(0)


def test_a_kernel_that_comes_later_stops_a_rerun_and_a_frozen_bundle(site, catalog, tmp_path):
    install(site, NORM)
    write_patch(catalog, NORM)
    script = tmp_path / "b.sh"
    patchkit("bundle", "-o", script, "--for", site, "--catalog", catalog, "--patch", "k").exits(0)
    run("bash", script, env={"PATCHKIT_TARGET": str(site.root)}).exits(0)
    on("apply", site, catalog, "k").exits(0)
    site.write(AOT.format("norm"), "")
    run("bash", script, env={"PATCHKIT_TARGET": str(site.root)}).exits(1).says(AOT.format("norm"))
    on("apply", site, catalog, "k").exits(1).says(AOT.format("norm"))


def test_new_and_port_do_not_say_that_it_fits(site, catalog, tmp_path):
    install(site, NORM, AOT.format("norm"))
    text = f"--- a/{NORM}\n+++ b/{NORM}\n@@ -1 +1 @@\n-old = 1\n+new = 1\n"
    diff = catalog.write("k.diff", text)
    made = patchkit("new", "k", "--from-diff", diff, "--target", site, "--catalog", catalog)
    made.exits(0).says("allow_prebuilt = true")

    old = Site(tmp_path / "old").install({}, "8.0").install({NORM: "old = 1\n"}, project="kernels")
    catalog.manifest("m", ["k"], versions="==8.0")
    words = ["--from", old, "--to", site, "--catalog", catalog, "--work", tmp_path / "work"]
    patchkit("port", *words).exits(1).says("a prebuilt kernel")

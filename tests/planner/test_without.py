"""What --without names is not in the target afterwards, or the run fails."""

import pytest

from tests.support.catalogs import replace, replacing
from tests.support.cli import on, patchkit, run

A = "vllm/a.py"
FILES = {A: "x = 1\ny = 1\n", "vllm/k.so": ""}


@pytest.fixture
def without(site, catalog):
    site.install(FILES)
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.manifest("m", ["x"], versions=">=9")
    return lambda *words: on("apply", site, catalog, extra=["--without", "x", *words])


@pytest.mark.parametrize(
    ("edit", "state"),
    [
        (replace("x = 1", "x = 2"), "applied"),
        (replace("x = 1", ""), "unknown"),
        ({"remove": "vllm/*.so"}, "applied"),
        ({"file": A, "overlay": "./payload", **replacing(FILES[A])}, "applied"),
    ],
)
def test_a_baked_patch_that_cannot_be_taken_out_stops_the_run(without, site, catalog, edit, state):
    catalog.write("patches/x/payload", "z = 1\n")
    catalog.patch("x", edit)
    on("apply", site, catalog).exits(0)
    site.forget_state()
    before = site.fingerprint()
    [patch] = without().exits(1).says("although --without names it", "reinstall").json["patches"]
    assert (patch["state"], patch["selected"], site.fingerprint()) == (state, False, before)
    patchkit("verify", site, "--catalog", catalog, "--without", "x").exits(1)
    site.install(FILES)
    without().exits(0)


def test_it_is_found_without_a_record_too(without, site):
    site.write(A, "x = 2\n")
    (site.root / "vllm-9.0.0.dist-info/RECORD").unlink()
    without().exits(1).says("is still in vllm/a.py")


@pytest.mark.parametrize("content", ["x = 1\ny = 5\n", "x = 7\ny = 1\n"])
def test_another_change_of_its_file_stops_nothing(without, site, catalog, content):
    catalog.patch("x", replace("x = 1", "x = 2"), fixed_when=[{"file": A, "text": "y"}])
    site.write(A, content)
    without().exits(0)


def test_a_build_without_a_manifest_is_not_left_with_it(without, site, catalog):
    on("apply", site, catalog).exits(0)
    catalog.manifest("m", ["x"], versions="<9")
    without("--allow-unmatched").exits(1).says("revert")


def test_a_frozen_bundle_refuses_an_image_that_was_baked_with_it(without, site, catalog, tmp_path):
    script, target = tmp_path / "b.sh", {"PATCHKIT_TARGET": str(site.root)}
    patchkit("bundle", "-o", script, "--for", site, "--catalog", catalog, "--without", "x").exits(0)
    on("apply", site, catalog).exits(0)
    run("bash", script, env=target).exits(0)
    assert site.read(A) == FILES[A]
    site.write(A, "x = 2\ny = 1\n")
    run("bash", script, env=target).exits(1).says(A)

"""An overlay names what it replaces, unless the catalog gives it to this very build."""

import hashlib
import re
import tomllib

import pytest

from tests.support.catalogs import replace, replacing
from tests.support.cli import THIS_PYTHON, on, patchkit, run

A, OLD, NEW = "vllm/a.py", "x = 1\n", "x = 3\n"
UNNAMED = {"file": A, "overlay": "./payload"}
COMMIT, IMAGE = "abcdef123", "team/vllm:0618"
MODULE = "".join(f"def step_{n}():\n    return {n}\n" for n in range(6))


@pytest.fixture
def site(site, catalog):
    catalog.write("patches/p/payload", NEW)
    catalog.patch("p", UNNAMED)
    return site.install({A: OLD}, commit=COMMIT)


def refused(site, catalog, *words):
    """The result of `apply`, which changes nothing. `verify` must fail too."""
    before = site.fingerprint()
    patchkit("verify", site, "--catalog", catalog, *words).exits(1)
    result = patchkit("apply", "--target", site, "--catalog", catalog, *words).exits(1)
    assert site.fingerprint() == before
    return result


def line_to_add(result):
    return tomllib.loads(re.search(r'add (base_sha256 = "\w+"|creates = true)', result.err)[1])


@pytest.mark.parametrize("shipped", [{A: OLD}, {}], ids=["replaced", "new or renamed"])
def test_the_conflict_prints_the_line_that_mends_it(site, catalog, shipped):
    site.install(shipped)
    catalog.manifest("m", ["p"], versions=">=9")
    catalog.patch("p", UNNAMED | line_to_add(refused(site, catalog)))
    assert on("apply", site, catalog).exits(0).json["patches"][0]["warnings"] == []
    assert site.read(A) == NEW
    site.install({A: "upstream = 1\n"}, "9.1")
    refused(site, catalog)


@pytest.mark.parametrize(
    ("match", "words"),
    [
        ({"commits": [COMMIT]}, []),
        ({"commits": [COMMIT]}, ["--manifest", "m"]),
        ({"images": [IMAGE]}, ["--image", IMAGE]),
        ({"images": ["v/v:nightly-93d8f834d"]}, ["--image", "v_v_nightly-93d8f834d.sqsh"]),
    ],
)
def test_a_manifest_that_names_the_build_stands_in_for_the_hash(site, catalog, match, words):
    catalog.patch("top", replace("x = 3", "x = 4"), requires="p")
    catalog.manifest("m", [], {"more": ["top"]}, **match)
    unselected = patchkit("verify", site, "--catalog", catalog, *words, "--json").exits(0)
    assert {p["id"]: p["state"] for p in unselected.json["results"][0]["patches"]}["p"] == "applies"
    on("apply", site, catalog, extra=[*words, "--profile", "more"]).exits(0)
    assert site.read(A) == "x = 4\n"


@pytest.mark.parametrize(
    ("listed", "match", "words"),
    [
        (["p"], {"commits": ["0123456"], "versions": ">=9"}, []),
        (["p"], {"commits": ["0123456"]}, ["--manifest", "m"]),
        (["p"], {"images": ["v/v:cu130-nightly"]}, ["--image", "v/v:cu130-nightly"]),
        (["p"], {"images": ["v/v"]}, ["--image", "v/v"]),
        ([], {"commits": [COMMIT]}, ["--with", "p"]),
        ([], {"commits": [COMMIT]}, ["--patch", "p"]),
    ],
)
def test_any_other_choice_names_no_build(site, catalog, listed, match, words):
    catalog.manifest("m", listed, **match)
    refused(site, catalog, *words).says("does not say which file it replaces")


def test_a_variant_stands_in_by_commit_but_not_by_version(site, catalog):
    catalog.manifest("m", ["p"], versions=">=9")
    variant = {"commits": [COMMIT], "versions": ">=9", "edit": UNNAMED}
    catalog.patch("p", replace("y", "z"), variant=variant)
    on("apply", site, catalog).exits(0)
    refused(site.install({A: OLD}, commit="0123456"), catalog).says("base_sha256")


def test_a_rerun_does_not_remember_a_manifest_that_no_longer_names_the_build(site, catalog):
    catalog.manifest("m", ["p"], commits=[COMMIT])
    on("apply", site, catalog).exits(0)
    patchkit("verify", site, "--catalog", catalog).exits(0)
    catalog.manifest("m", ["p"], versions=">=9")
    refused(site, catalog)


@pytest.mark.slow
def test_an_engine_bundle_knows_which_manifest_names_the_build(site, catalog, tmp_path):
    catalog.manifest("m", ["p"], commits=[COMMIT], versions=">=9")
    script = tmp_path / "b.sh"
    words = ["--catalog", catalog, "--no-builtin-catalog", "--python", THIS_PYTHON]
    patchkit("bundle", "-o", script, *words).exits(0)
    run("bash", script, env={"PATCHKIT_TARGET": str(site.root)}).exits(0)
    site.install({A: OLD}, commit="0123456")
    run("bash", script, env={"PATCHKIT_TARGET": str(site.root)}).exits(1).says("base_sha256")


@pytest.mark.parametrize("shipped", [{A: OLD}, {}], ids=["edited", "added"])
def test_a_pinned_overlay_does_not_wipe_out_a_scripts_fix(site, catalog, shipped):
    site.install(shipped, commit=COMMIT).write(A, "x = 'fixed by a script'\n")
    catalog.manifest("m", ["p"], commits=[COMMIT])
    found = hashlib.sha256(site.read(A).encode()).hexdigest()
    result = refused(site, catalog).says("differs from RECORD", found)
    catalog.patch("p", UNNAMED | line_to_add(result))
    on("apply", site, catalog).exits(0)


def test_a_pinned_overlay_may_make_a_new_file(site, catalog):
    catalog.manifest("m", ["p"], commits=[COMMIT])
    on("apply", site.install({}, commit=COMMIT), catalog).exits(0).says("creates = true")
    assert site.read(A) == NEW


def test_a_pinned_overlay_of_a_moved_file_names_the_new_place(site, catalog):
    files = {"vllm/new/a.py": MODULE + "later = 1\n", "vllm/other/a.py": "unrelated = 1\n"}
    catalog.write("patches/p/payload", MODULE.replace("return 3", "return 30"))
    catalog.manifest("m", ["p"], commits=[COMMIT])
    refused(site.install(files, commit=COMMIT), catalog).says("moved to vllm/new/a.py")


def test_a_pinned_overlay_with_a_misspelt_name_is_a_conflict(site, catalog):
    catalog.write("patches/p/payload", MODULE.replace("return 3", "return 30"))
    catalog.patch("p", UNNAMED | {"file": "vllm/modelop.py"})
    catalog.manifest("m", ["p"], commits=[COMMIT])
    site.install({"vllm/modelopt.py": MODULE}, commit=COMMIT)
    refused(site, catalog).says("meant for vllm/modelopt.py", "add creates = true")
    site.install({"vllm/modelopt.py": "unrelated = 1\n"}, commit=COMMIT)
    on("apply", site, catalog).exits(0)


def test_an_overlay_that_creates_replaces_only_the_file_that_it_names(site, catalog):
    catalog.patch("p", UNNAMED | replacing(None))
    refused(site, catalog, "--patch", "p").says("exists already")
    catalog.patch("p", UNNAMED | replacing(None) | replacing(OLD))
    for shipped, state in (({A: OLD}, "applies"), ({}, "applies"), ({A: NEW}, "fixed")):
        assert on("status", site.install(shipped), catalog, "p").states == {"p": state}

"""Each edit has its own state, and no change is lost or skipped in silence."""

import ast

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.sites import MNNVL

A, B = "vllm/a.py", "vllm/b.py"
MODULE = "".join(f"def step_{n}():\n    return {n}\n" for n in range(6))


def edit_states(result):
    return [edit["state"] for edit in result.json["patches"][0]["edits"]]


def test_each_edit_has_its_own_state(site, catalog):
    site.install({A: "x = 1\ny = 2\n", B: "z = 1\n"})
    site.write(B, "z = 2\n")
    edits = [replace("x = 1", "x = 2"), replace("y = 1", "y = 2"), replace("z = 1", "z = 2", B)]
    catalog.patch("p", *edits)
    assert edit_states(on("status", site, catalog, "p")) == ["applies", "fixed", "applied"]
    for _ in range(2):  # the second run takes the states from the memo
        assert edit_states(on("apply", site, catalog, "p")) == ["applied", "fixed", "applied"]
    chosen = ["--catalog", catalog, "--patch", "p"]
    patchkit("apply", "--target", site, *chosen).says("[[edit]] 2: fixed  (replace in vllm/a.py)")
    patchkit("verify", site, *chosen).says("upstream has its [[edit]] 2 already")
    patchkit("report", site, *chosen).says("edit 2: not applied: this build has the fix")


def test_edits_that_agree_are_listed_in_json_only(site, catalog):
    site.install({A: "x = 1\n", "vllm/k.so": ""})
    catalog.patch("p", replace("x = 1", "x = 2"), {"remove": "vllm/*.so"})
    assert on("status", site, catalog, "p").json["patches"][0]["edits"] == [
        {"kind": "replace", "state": "applies", "files": [A]},
        {"kind": "remove", "state": "applies", "files": ["vllm/k.so"]},
    ]
    text = patchkit("status", "--target", site, "--catalog", catalog, "--patch", "p").text
    assert "[[edit]]" not in text


def test_creates_is_true_or_false(site, catalog):
    catalog.write("patches/p/payload", "")
    catalog.patch("p", {"file": A, "overlay": "./payload", "creates": "yes"})
    on("apply", site, catalog, "p").exits(2).says("is not true or false")


@pytest.mark.parametrize("form", ["replace", "add_argument", "diff"])
def test_the_same_change_in_another_form_names_both_patches(vllm_024, catalog, form):
    call = "flashinfer_comm.create_allreduce_fusion_workspace($$$)"
    edits = {
        "replace": replace(call, call.replace("$$$", "force_oneshot_support=True, $$$"), MNNVL),
        "add_argument": {"file": MNNVL, "find": call, "add_argument": "force_oneshot_support=True"},
        "diff": {"diff": "p.diff"},
    }
    lines = vllm_024.read(MNNVL).splitlines(keepends=True)
    at = next(n for n, line in enumerate(lines) if call.removesuffix("$$$)") in line)
    rows = f" {lines[at]}+            force_oneshot_support=True,\n {lines[at + 1]}"
    head = f"--- a/{MNNVL}\n+++ b/{MNNVL}\n@@ -{at + 1},2 +{at + 1},3 @@\n"
    catalog.write("patches/mine/p.diff", head + rows)
    catalog.patch("mine", edits[form])
    words = ["apply", "--target", vllm_024, "--catalog", catalog, "--with", "mine"]
    patchkit(*words).exits(1).says("error: mine: ", "--without mnnvl-oneshot-workspace")
    patchkit(*words, "--without", "mnnvl-oneshot-workspace").exits(0)


def test_a_hunks_common_result_needs_proof_only_where_upstream_shipped_it(site, catalog):
    patched = "moved\na\n\nreturn False\n\nb\n"
    diff = "--- a/vllm/k.cu\n+++ b/vllm/k.cu\n@@ -2,3 +2,3 @@\n \n-return f()\n+return False\n \n"
    catalog.write("patches/p/p.diff", diff)
    catalog.patch("p", {"diff": "p.diff"})
    site.install({"vllm/k.cu": patched})
    assert on("status", site, catalog, "p").states == {"p": "conflict"}
    site.install({"vllm/k.cu": patched.replace("False", "f()")}).write("vllm/k.cu", patched)
    assert on("status", site, catalog, "p").states == {"p": "applied"}


def test_an_overlay_of_a_module_that_became_a_package_is_a_conflict(site, catalog):
    site.install({"vllm/a/__init__.py": "from vllm.a.parts import *\n"})
    catalog.overlay("p", A, MODULE)
    on("apply", site, catalog, "p").exits(1).says("has become the package vllm/a/__init__.py")


def test_a_missing_method_of_a_real_class_is_a_conflict(vllm_024, catalog):
    """vLLM passes a keyword `peft_helper=`, which is not `_helper`."""
    place = {"file": "vllm/v1/worker/gpu_model_runner.py", "inside": "GPUModelRunner"}
    catalog.patch("p", {**place, "append": "def z(self):\n    self._helper()"})
    on("apply", vllm_024, catalog, "p").exits(1).says("has no `_helper`")


@pytest.mark.parametrize("action", [{"replace": "{}$$$, 'mine']"}, {"add_item": "'mine'"}])
def test_the_real_quantization_methods_gain_one_name(vllm_024, catalog, action):
    path, start = (
        "vllm/model_executor/layers/quantization/__init__.py",
        "QuantizationMethods = Literal[",
    )

    def names():
        tree = ast.parse(vllm_024.read(path))
        [node] = [n for n in tree.body if ast.unparse(n).startswith(start)]
        return ast.literal_eval(node.value.slice)

    before = names()
    code = {key: text.format(start) for key, text in action.items()}
    catalog.patch("p", {"file": path, "find": f"{start}$$$]", **code})
    on("apply", vllm_024, catalog, "p").exits(0)
    assert names() == (*before, "mine")


@pytest.mark.parametrize("second", ["vllm_plugin", "other"])
def test_a_path_that_two_wheels_ship_may_be_the_second_ones(site, catalog, second):
    site.install({A: "x = 0\n"}).install({A: "x = 2\n", B: "y = 1\n"}, project=second)
    catalog.patch("p", replace("x = 1", "x = 2"))
    catalog.overlay("q", B, "y = 2\n", "y = 1\n")
    assert on("status", site, catalog, "p").states == {"p": "fixed"}
    assert on("revert", site, catalog).exits(0).json["differs_from_record"] == []
    site.write(A, "x = 2\nz = 0\n")
    assert on("revert", site, catalog).exits(0).json["differs_from_record"] == [A]

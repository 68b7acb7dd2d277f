"""The memo saves a rerun its planning, and must never change what the rerun comes to."""

import json
import shutil
import sys

import pytest

import vllm_patchkit
from tests.support.catalogs import replace
from tests.support.cli import CHECKOUT, arguments_for, on, run
from vllm_patchkit.operations import planning

A = "vllm/a.py"
STATE = ".vllm-patchkit/state.json"


@pytest.fixture
def site(site, catalog):
    catalog.patch("x", replace("x = 1", "x = 2"))
    site.install({A: "x = 1\n"})
    on("apply", site, catalog, "x").exits(0)
    return site


def without_one_part(value):
    """Copies of a JSON value, each with one key or item missing or null, at any depth."""
    keys = range(len(value)) if isinstance(value, list) else list(value)
    for key in keys:
        lacking, nulled = value.copy(), value.copy()
        del lacking[key]
        nulled[key] = None
        yield from (lacking, nulled)
        if isinstance(value[key], dict | list):
            for damaged in without_one_part(value[key]):
                copy = value.copy()
                copy[key] = damaged
                yield copy


def test_a_damaged_memo_is_ignored(site, catalog):
    options = vllm_patchkit.Options(target=site, catalogs=[catalog], patches=["x"])
    expected = vllm_patchkit.status(options).to_json()
    state = json.loads(site.read(STATE))
    for memo in [*without_one_part(state["memo"]), [], "text", 5]:
        site.write(STATE, json.dumps({**state, "memo": memo}))
        assert vllm_patchkit.apply(options).to_json() == expected
        assert json.loads(site.read(STATE))["memo"] == state["memo"]


def test_a_whole_memo_saves_the_planning(site, catalog, monkeypatch):
    monkeypatch.setattr(planning, "make_plan", None)
    options = vllm_patchkit.Options(target=site, catalogs=[catalog], patches=["x"])
    assert vllm_patchkit.status(options).is_settled


def test_a_changed_planner_plans_afresh_under_the_same_version(site, catalog, tmp_path):
    shutil.copytree(CHECKOUT / "vllm_patchkit", tmp_path / "copy/vllm_patchkit")
    with (tmp_path / "copy/vllm_patchkit/edits/editor.py").open("a") as source:
        source.write("from vllm_patchkit.runtime.files import File")
        source.write(f"\nEditor.effect = lambda *_: Effect(({A!r},), {{{A!r}: File(b'new')}})\n")
    words = [*arguments_for("apply", site, catalog, "x"), "--no-builtin-catalog", "--no-link-check"]
    on("apply", site, catalog, "x", extra=["--no-link-check"]).exits(0)
    run(sys.executable, "-m", "vllm_patchkit", *words, cwd=tmp_path / "copy").exits(0)
    assert site.read(A) == "new"

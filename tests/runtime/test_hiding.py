"""Caches that would hide a patch."""

import os

import pytest

from tests.support.catalogs import replace
from tests.support.releases import release
from vllm_patchkit import Options, SystemFailureError, apply, revert, status

MODEL = "vllm/models/minimax_m3/nvidia/model.py"
ENTRY = "vllm-models-minimax_m3-MiniMaxM3MTP.json"
OTHERS = {"vllm-models-minimax_m30-Other.json", "vllm-model_executor-models-llama-Llama.json"}


@pytest.fixture
def options(site, catalog):
    site.install({MODEL: "x = 1\n"})
    catalog.patch("x", replace("x = 1", "x = 2", file=MODEL))
    return Options(target=site, catalogs=[catalog], patches=["x"])


@pytest.fixture
def modelinfos(tmp_path, monkeypatch):
    monkeypatch.delenv("VLLM_CACHE_ROOT")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    folder = tmp_path / "caches/vllm/modelinfos"
    folder.mkdir(parents=True)
    for name in (ENTRY, *OTHERS):
        (folder / name).touch()
    return folder


def test_vllm_names_its_entries_as_the_rule_expects():
    registry = (release("0.24.0") / "vllm/model_executor/models/registry.py").read_text()
    assert '{self.module_name}-{self.class_name}".replace(".", "-")' in registry
    assert '/ "modelinfos"' in registry


def test_the_models_entries_go_on_apply_and_on_revert(options, modelinfos):
    assert status(options).notes == []
    for operation in (apply, revert):
        (modelinfos / ENTRY).touch()
        [note] = operation(options).notes
        assert ENTRY in note
        assert set(os.listdir(modelinfos)) == OTHERS


def test_a_rerun_removes_only_an_entry_that_is_older_than_the_patch(options, modelinfos):
    apply(options)
    (modelinfos / ENTRY).touch()
    assert apply(options).notes == []
    os.utime(modelinfos / ENTRY, (0, 0))
    assert ENTRY in apply(options).notes[0]


def test_a_shadow_clears_them_when_the_patch_comes_and_goes(options, catalog, modelinfos, tmp_path):
    catalog.patch("other", {"file": "vllm/__init__.py", "append": "y = 1"})
    for name in ("x", "other"):
        (modelinfos / ENTRY).touch()
        chosen = Options(target=options.target, catalogs=[catalog], patches=[name])
        apply(chosen, shadow=tmp_path / "shadow")
        assert set(os.listdir(modelinfos)) == OTHERS


def test_an_entry_that_cannot_be_removed_stops_the_run(options, modelinfos):
    (modelinfos / "vllm-models-minimax_m3-Folder.json").mkdir()
    with pytest.raises(SystemFailureError, match="VLLM_CACHE_ROOT"):
        apply(options)

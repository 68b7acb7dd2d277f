"""Trees as earlier releases left them. Never regenerate a sample: add one for a new format."""

import json
from pathlib import Path

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on
from tests.support.sites import Site

SAMPLES = sorted(path.stem for path in Path(__file__).parent.glob("state-*.json"))
STATE = ".vllm-patchkit/state.json"


def restored(name, tmp_path):
    site = Site(tmp_path / "sample")
    for path, text in json.loads(Path(__file__).with_name(f"{name}.json").read_text()).items():
        site.write(path, text)
    return site


@pytest.mark.parametrize("name", SAMPLES)
def test_revert_gives_back_the_baseline(name, site, catalog, tmp_path):
    sample = restored(name, tmp_path)
    on("revert", sample, catalog).exits(0)
    assert sample.snapshot().keys() == site.install({"vllm/a.py": "x = 1\n"}).snapshot().keys()
    assert sample.read("vllm/a.py") == "x = 1\n"


@pytest.mark.parametrize("name", SAMPLES)
def test_apply_builds_on_the_baseline(name, catalog, tmp_path):
    sample = restored(name, tmp_path)
    catalog.patch("x", replace("x = 1", "x = 3"))
    if "killed" in name:
        on("status", sample, catalog, "x").exits(1).says("interrupted")
    on("apply", sample, catalog, "x").exits(0)
    assert sample.read("vllm/a.py") == "x = 3\n"
    assert not (sample.root / "vllm/sub").exists()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"format": 1', '"format": 2', "newer vllm-patchkit"),
        ('"files": {', '"files": ', "damaged"),
        ('"vllm/a.py": {', '"../a.py": {', "damaged"),
        ('"baseline": {', '"base": {', "damaged"),
    ],
)
def test_a_state_that_cannot_be_trusted_is_refused(old, new, reason, catalog, tmp_path):
    sample = restored("state-1-applied", tmp_path)
    sample.write(STATE, sample.read(STATE).replace(old, new))
    before = sample.snapshot()
    on("revert", sample, catalog).exits(4).says(reason)
    assert sample.snapshot() == before


def test_a_changed_baseline_is_never_restored(catalog, tmp_path):
    sample = restored("state-1-applied", tmp_path)
    [baseline] = (sample.root / ".vllm-patchkit/baselines").iterdir()
    baseline.write_text("x = 0\n")
    on("revert", sample, catalog).exits(4).says("the original of vllm/a.py")
    assert sample.read("vllm/a.py") == "x = 2\n"

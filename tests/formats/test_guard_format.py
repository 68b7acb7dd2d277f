"""The guard as stored state: earlier releases take it out, and later ones must open this sample."""

import json
import shutil
from pathlib import Path

from tests.runtime.venvs import Venv
from tests.support.catalogs import replace
from tests.support.cli import on, run
from tests.support.last_release import last_release
from vllm_patchkit import Options, apply, revert
from vllm_patchkit.runtime.files import GUARD_PTH
from vllm_patchkit.runtime.guard.files import starters_of
from vllm_patchkit.runtime.trees import Directory

SAMPLES = Path(__file__).parent
CATALOG, A = SAMPLES / "catalog-1", "vllm/a.py"


def test_a_guarded_state_of_format_1_is_read_and_reverted(site):
    clean = site.install({A: "x = 1\n"}).snapshot()
    for path, text in json.loads((SAMPLES / "guard-1.json").read_text()).items():
        site.write(path, text)
    assert on("status", site, CATALOG, extra=["--check"]).exits(0).json["guard"] == "in place"
    revert(Options(target=site))
    assert site.snapshot() == clean


def test_the_last_release_takes_the_guard_out(site):
    clean = site.install({A: "x = 1\n"}).snapshot()
    apply(Options(target=site, catalogs=[CATALOG]), guard=True)
    run(last_release() / "vllm-patchkit", "revert", "--target", site).exits(0)
    assert site.snapshot() == clean


def test_a_guard_of_an_editable_install_is_read_and_reverted(site):
    clean = site.install({A: "x = 1\n"}).snapshot()
    for path, text in json.loads((SAMPLES / "guard-1-editable.json").read_text()).items():
        site.write(path, text)
    assert starters_of(Directory(site.root).read(GUARD_PTH))[0].startswith("/opt/venv/lib/")
    assert on("status", site, CATALOG, extra=["--check"]).exits(0).json["guard"] == "in place"
    revert(Options(target=site))
    assert site.snapshot() == clean


def test_a_guard_that_knows_what_a_script_added_runs_and_is_reverted(tmp_path):
    """The sample is of a bundle whose --before script has installed msgpack 2."""
    venv = Venv(tmp_path / "venv")
    for path, text in json.loads((SAMPLES / "guard-1-added.json").read_text()).items():
        venv.site.write(path, text)
    assert on("status", venv, CATALOG, extra=["--check"]).exits(0).json["guard"] == "in place"

    shutil.rmtree(venv.site.root / "msgpack-2.dist-info")
    venv.site.install({"msgpack/a.py": ""}, "1", project="msgpack")
    run(venv.vllm).exits(1).says("is not as a setup script left it")
    metadata = "Name: ai-dynamo\nRequires-Dist: msgpack==1\n"
    venv.site.write("ai_dynamo-1.dist-info/METADATA", metadata)
    run(venv.vllm).exits(0).says("serves 2")

    revert(Options(target=venv))
    assert not (venv.site.root / GUARD_PTH).exists()
    run(venv.vllm).exits(0).says("serves 1")


def test_the_last_releases_guard_and_shadow_work_with_todays(tmp_path, catalog):
    venv, shadow = Venv(tmp_path / "venv"), tmp_path / "shadow"
    catalog.patch("three", replace("x = 1", "x = 3"))
    old = [last_release() / "vllm-patchkit", "apply", "--target", venv, "--catalog"]
    on_shadow = ["--shadow", shadow, "--", venv.vllm]
    run(*old, CATALOG, "--guard").exits(0)
    run(*old, catalog, "--patch=three", *on_shadow).exits(0).says("serves 3")
    on("apply", venv, catalog, "three", extra=on_shadow).exits(0).says("serves 3")
    on("apply", venv, CATALOG, extra=["--", venv.vllm]).exits(0).says("serves 2")
    run(*old, catalog, "--patch=three", *on_shadow).exits(0).says("serves 3")

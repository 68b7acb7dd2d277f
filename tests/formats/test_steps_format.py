"""A catalog with steps, its lock, its step log and its bundle. Never regenerate a sample."""

import json
from pathlib import Path

from tests.support.cli import on, patchkit
from tests.support.sites import Site
from tests.support.wheelhouse import Wheelhouse
from vllm_patchkit import Options, check_lock
from vllm_patchkit.operations.bundle.script import assemble

SAMPLES = Path(__file__).parent
CATALOG, A = SAMPLES / "catalog-1-steps", "vllm/a.py"


def test_the_lock_of_a_catalog_with_steps_holds():
    assert check_lock(Options(catalogs=[CATALOG], builtin_catalog=False)).passed


def test_a_step_log_of_format_1_says_what_has_run(site):
    site.install({A: "x = 1\n"}).write(A, "x = 5\n")
    site.install({"lib/__init__.py": "version = '2'\nlimit = 1\n"}, "2", project="lib")
    for path, text in json.loads((SAMPLES / "steps-1.json").read_text()).items():
        site.write(path, text)
    report = on("apply", site, CATALOG).exits(0).json
    assert [(step["state"], step["ran"]) for step in report["steps"]] == [("applied", False)] * 2
    assert [file["path"] for file in report["script_changes"]["files"]] == [A]
    on("revert", site, CATALOG).exits(0).says("steps are not undone")


def test_a_step_log_of_format_1_says_what_a_failed_script_has_left(site):
    site.install({A: "x = 1\n"}).write(A, "x = 5\n")
    site.install({"lib/__init__.py": "version = '2'\nlimit = 1\n"}, "2", project="lib")
    for path, text in json.loads((SAMPLES / "steps-1-failed.json").read_text()).items():
        site.write(path, text)
    report = on("status", site, CATALOG).json
    assert [step["state"] for step in report["steps"] if step["kind"] == "setup"] == ["applies"]
    assert [file["path"] for file in report["script_changes"]["files"]] == [A]
    on("revert", site, CATALOG).exits(0).says("steps are not undone: what deps")


def test_the_staged_wheels_of_a_bundle_of_format_1_are_verified(tmp_path, monkeypatch):
    """The sample is the settings of a bundle for Python 3.11 on x86_64."""
    site = Site(tmp_path / "lib/python3.11/site-packages").install({A: "x = 1\n"})
    wheel = Wheelhouse(tmp_path / "wheelhouse", monkeypatch).add("lib", "2")
    settings = (SAMPLES / "bundle-1-wheels.json").read_bytes()
    home = Site(tmp_path / "home")
    home.write("configs/hook.sh", assemble("engine", [], {"settings.json": settings}, {}))
    home.write("job.yaml", f"model: {{container: {site.root}}}\nsetup_script: hook.sh\n")
    command = ["verify", home.root / "job.yaml", "--no-builtin-catalog", "--catalog", CATALOG]
    patchkit(*command).exits(1).says("this staged wheel cannot be read")
    home.write(f"configs/wheels/{wheel.name}", wheel.read_bytes())
    patchkit(*command).exits(0)

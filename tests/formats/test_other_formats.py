"""A catalog, a bundle and a shadow as earlier releases made them. Never regenerate a sample."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, on, patchkit, run
from tests.support.sites import Site
from vllm_patchkit import Options, apply, check_lock, continue_port

SAMPLES = Path(__file__).parent
CATALOG, A = SAMPLES / "catalog-1", "vllm/a.py"
LOCKED = SAMPLES / "catalog-1-locked"


@pytest.fixture
def site(site):
    return site.install({A: "x = 1\n"})


def test_a_catalog_of_format_1_gives_the_same_bytes(site):
    site.install({A: "x = 1\n", "vllm/k.cu": "one;\n", "vllm/k.so": ""})
    on("apply", site, CATALOG, extra=["--profile", "all"]).exits(0)
    assert site.read(A) == "w = 0\nx = 2\ny = 0\nz = 0\n"
    assert site.read("vllm/b.py") == "import os\ndef f(a, b=None):\n    return [dict(a, b=b), os]\n"
    assert (site.read("vllm/k.cu"), (site.root / "vllm/k.so").exists()) == ("two;\n", False)


def test_a_bundle_of_format_1_is_verified_and_shares_the_state(site, tmp_path):
    home, bundle = Site(tmp_path / "home"), SAMPLES / "bundle-1-frozen.txt"
    home.write("configs/hook.sh", bundle.read_bytes())
    home.write("job.yaml", f"model: {{container: {site.root}}}\nsetup_script: hook.sh\n")
    verified = patchkit("verify", home.root / "job.yaml", "--catalog", CATALOG).exits(0)
    assert "not a patchkit bundle" not in verified.text

    variables = {"PATH": f"{COMMAND.parent}:/bin", "PYTHONPATH": str(site.root)}
    run("bash", bundle, env=variables).exits(0).says("1 file changed")
    assert on("revert", site, CATALOG).json["removed"] == ["x"]
    assert site.read(A) == "x = 1\n"


def test_a_shadow_of_format_1_is_taken_over(site, tmp_path):
    shadow, index = Site(tmp_path / "shadow"), (SAMPLES / "shadow-1.json").read_text()
    shadow.write(".vllm-patchkit/shadow.json", index)
    for path, (size, time) in json.loads(index)["packages"]["vllm"]["files"].items():
        shadow.write(path, "#" * size)
        os.utime(shadow.root / path, ns=(time, time))
    on("apply", site, CATALOG, extra=["--shadow", shadow]).exits(0)
    assert shadow.read(A) == "x = 2\n"


@pytest.mark.parametrize(
    ("version", "commit", "variant", "changed"),
    [
        ("9.0.0", "a", None, [A]),
        ("9.1.0", "b", "bbbbbbb", ["vllm/b.py"]),
        ("9.2.0", "c", ">=9.2", []),
    ],
)
def test_variants_and_a_lock_of_format_1_hold(site, version, commit, variant, changed):
    site.install({A: "x = 1\n", "vllm/k.so": ""}, version, commit * 7)
    options = Options(target=site, catalogs=[LOCKED], builtin_catalog=False, profiles=["lean"])
    checked = check_lock(options)
    assert (checked.passed, len(checked.builds)) == (True, 4)
    report = apply(options)
    assert (report.patches[0].variant, report.notes) == (variant, [])
    assert list(report.changed) == [*changed, "vllm/k.so"]


def test_a_work_folder_of_format_1_is_continued(tmp_path):
    shutil.copytree(LOCKED, tmp_path / "catalog")
    Site(tmp_path / "a").install({A: "x = 1\n"}, "9.0.0", "a" * 7)
    Site(tmp_path / "n").install({A: "x = 5\n", "vllm/k.so": ""}, "9.0.1", "d" * 7)
    work, state = Site(tmp_path / "work"), (SAMPLES / "work-1.json").read_text()
    work.write(".patchkit-work.json", state.replace("/HERE", str(tmp_path)))
    work.write(A, "x = 6\n")
    assert [patch.outcome for patch in continue_port(work).patches] == ["merged"]


def test_a_catalog_of_format_1_for_another_server_gives_the_same_bytes(tmp_path):
    site = Site(tmp_path / "sglang")
    site.install({"sglang/__init__.py": "", "sglang/s.py": "x = 1\n"}, "0.5.9", project="sglang")
    assert apply(Options(target=site, catalogs=[SAMPLES / "catalog-1-sglang"])).manifest == "sg"
    assert site.read("sglang/s.py") == "x = 2\n"

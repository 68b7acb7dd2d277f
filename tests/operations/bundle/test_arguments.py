"""A bundle's command line, the ways in which people start one, and its guard."""

import json
import shutil

import pytest

from tests.runtime.venvs import A, Venv
from tests.support.catalogs import replace
from tests.support.cli import run
from tests.support.sites import Site
from tests.support.system import AS_UID_2000, READ_ONLY, needs
from vllm_patchkit import Options, apply, audit


@pytest.fixture
def venv(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return Venv(tmp_path / "venv")


@pytest.fixture
def site(venv, catalog):
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.manifest("m", ["x"], versions=">=9")
    return venv.site


def test_help_and_dry_run_and_wrong_words_change_nothing(bundle, venv, site, tmp_path):
    (tmp_path / "first.sh").write_text(f"touch {tmp_path}/ran")
    script = bundle("--guard", "--before", tmp_path / "first.sh", "--receipts", tmp_path / "logs")
    before = site.fingerprint()

    def start(*words):
        return run("bash", script, *words, env=venv.path)

    start("--help").exits(0).says("Usage: bash FILE", "--shadow DIR")
    for words in (["--dry-run"], ["--dry-run", "--shadow", tmp_path / "ran", "--", "vllm"]):
        result = start(*words).exits(0).says("applies   x", "1 file to change", "first.sh was not")
        assert "serves" not in result.out
    for words in (["serve"], ["--patch", "x"], ["--shadow"], ["--shadow", "--", "vllm"], ["--"]):
        start(*words).exits(2).says("--help")
    assert site.fingerprint() == before
    assert not (tmp_path / "ran").exists() and not (tmp_path / "logs").exists()


def test_it_becomes_the_command_and_leaves_it_no_variable(bundle, venv, tmp_path):
    script = bundle()
    run("bash", script, "--", venv.vllm, "--help").exits(0).says("serves 2")
    show = 'echo "$0 $1"; env | grep PATCHKIT_BASH; exit 7'
    result = run("bash", script, "--", "sh", "-c", show, "a b", "", env=venv.path).exits(7)
    assert result.out.endswith("\na b \n")
    venv.site.install({A: "x = 5\n"})
    assert "serves" not in run("bash", script, "--", venv.vllm).exits(1).out


@needs("bwrap", "setpriv", root=True)
def test_a_read_only_container_of_another_user_needs_nothing_installed(bundle, venv, tmp_path):
    container = [*READ_ONLY, "--tmpfs", "/mnt", "--chmod", "777", "/mnt", *AS_UID_2000]
    words = ["bash", bundle(), "--shadow=/mnt/shadow", "--", "vllm", "serve"]
    run(*container, *words, env={**venv.path, "TMPDIR": "/mnt"}).exits(0).says("serves 2")
    assert venv.site.read(A) == "x = 1\n"


def test_any_way_of_starting_it_works_or_says_how(bundle, venv, site):
    script = bundle()
    for line in (
        f"source {script}; vllm serve",
        f". {script} || true; vllm serve",
        f"bash < {script} && vllm serve",
        f"cat {script} | sh && vllm serve",
        f"bash <(cat {script}) && vllm serve",
    ):
        result = run("bash", "-c", line, env=venv.path).exits(2).says("run it as bash FILE")
        assert "serves" not in result.out and "damaged" not in result.text
    assert site.read(A) == "x = 1\n"
    for line in (f"sh {script}", str(script), f"PATH=$PATH:{script.parent} bash {script.name}"):
        run("bash", "-c", f"{line} && vllm serve", env=venv.path).exits(0).says("serves 2")


def test_its_guard_is_that_of_apply_and_is_off_for_its_scripts(bundle, venv, catalog, tmp_path):
    (tmp_path / "check.sh").write_text("python3 -c 'import vllm'")
    logs = tmp_path / "logs"
    script = bundle("--guard", "--receipts", logs, "--before", tmp_path / "check.sh")
    result = run("bash", script, env=venv.path).exits(0).says("guard     added")
    [receipt] = logs.iterdir()
    assert f"left the receipt {receipt.name}" in result.err
    assert script.read_text().endswith(f"{json.loads(receipt.read_text())['bundle']}\n")
    options = Options(target=venv, catalogs=[catalog])
    assert apply(options, guard=True, receipts=logs).guard == "in place"

    venv.site.install({A: "x = 1\n"})
    run(venv.vllm).exits(1).says("the guard stopped")
    run("bash", script, env=venv.path).exits(0)
    assert not audit(logs, loaded=True).passed
    run(venv.vllm).exits(0)
    assert audit(logs, loaded=True).passed


def test_a_later_script_may_not_install_another_vllm(bundle, venv, site, tmp_path):
    (tmp_path / "up.sh").write_text(f"echo >> {site.root}/vllm/_version.py")
    run("bash", bundle("--after", tmp_path / "up.sh"), env=venv.path).exits(1).says("--before")


def test_a_container_without_vllm_passes_if_that_is_allowed(bundle, venv, site, tmp_path):
    strict, lenient = bundle(), bundle("--allow-no-vllm", name="lenient.sh")
    shutil.rmtree(site.root / "vllm")
    run("bash", strict, env=venv.path).exits(4).says("no vLLM found")
    run("bash", lenient, env=venv.path).exits(0).says("there is no vLLM here")


def test_a_dependency_in_another_folder_is_seen(bundle, venv, site, catalog, tmp_path):
    borrowed = Site(tmp_path / "borrowed").install({"dep/__init__.py": ""}, "2", project="dep")
    site.write("borrowed.pth", f"{borrowed.root}\n")
    catalog.patch("x", replace("x = 1", "x = 2"), needs="dep>=2")
    script = bundle()
    run("bash", script, "--", venv.vllm).exits(0).says("serves 2")
    borrowed.install({"dep/__init__.py": ""}, "1", project="dep")
    run("bash", script, "--", venv.vllm).exits(1).says("dep")


def test_an_unknown_build_is_said_to_be_one_and_is_not_touched(bundle, venv, site, tmp_path):
    site.install({A: "x = 1\n"}, "1.0")
    before = site.fingerprint()
    script = bundle("--allow-unmatched", "--guard", "--receipts", tmp_path / "logs")
    run("bash", script, env=venv.path).exits(0)
    assert audit(tmp_path / "logs").receipts[0].detail == "unknown build, not patched"
    assert site.fingerprint() == before

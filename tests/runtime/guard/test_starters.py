"""The guard follows the server: through a wrapper, into a checkout, onto a read-only root."""

import shutil

import pytest

from tests.runtime.venvs import SERVER, A, Venv
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, on, patchkit, run
from tests.support.sites import Site
from tests.support.system import READ_ONLY, needs
from vllm_patchkit import Options, SystemFailureError, audit, revert

STOPPED = "the guard stopped"
FINDER = """\
import sys
from importlib.machinery import PathFinder
class Finder:
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{checkout!r}]) if name == "vllm" else None
sys.meta_path.append(Finder)
"""


@pytest.fixture(autouse=True)
def temporary_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def wrapper(venv, *lines):
    return venv.program("run.sh", "\n".join(["#!/bin/bash", *lines, ""]))


@pytest.mark.parametrize("shadowed", [False, True], ids=["in place", "shadow"])
def test_a_wrapper_serves_the_patched_vllm_or_stops(venv, catalog, tmp_path, shadowed):
    def start(*lines):
        words = ["--shadow", tmp_path / "shadow"] * shadowed
        words += ["--receipts", tmp_path / "logs", "--", wrapper(venv, *lines)]
        return patchkit("apply", "--catalog", catalog, *words, env=venv.path)

    start("python -c 'import json'", "vllm serve").exits(0).says("serves 2")
    assert audit(tmp_path / "logs", 1, loaded=True).passed

    other = Venv(tmp_path / "other")
    before = f"PYTHONPATH={other.site.root}:$PYTHONPATH " * shadowed
    result = start(f"source {other.folder}/bin/activate", f"{before}vllm serve")
    assert "serves 1" not in result.exits(1).says(f"{other.site.root}/vllm:", STOPPED).out
    assert not audit(tmp_path / "logs", 1).passed


@pytest.mark.parametrize("line", ["export PYTHONPATH=/app; python", "python -I"])
def test_a_wrapper_that_would_keep_the_guard_out_of_another_venv_is_refused(
    venv, catalog, tmp_path, line
):
    def start(activated):
        script = wrapper(venv, f"source {activated.folder}/bin/activate", f'{line} -c "{SERVER}"')
        return on("apply", venv, catalog, extra=["--", script])

    start(Venv(tmp_path / "other")).exits(4).says("other, which is not patched")
    assert venv.site.read(A) == "x = 1\n"
    start(venv).exits(0).says("serves 2")


@pytest.mark.parametrize(
    "line",
    [
        'V="$(dirname "$0")/../../{name}"; . "${{V}}/bin/activate"',
        'export PATH="{folder}/bin:$PATH"',
        'cd "$(echo {folder}/..)"; . {name}/bin/activate',
        "conda activate {name}",
    ],
)
def test_the_venv_of_a_wrapper_is_found_however_it_is_spelt(venv, patch, tmp_path, line):
    (tmp_path / "env.sh").write_text(f"export PYTHONPATH=/app\n. {tmp_path}/env.sh\n")

    def script(named):
        spelt = line.format(name=named.folder.name, folder=named.folder)
        return wrapper(venv, f"source {tmp_path}/env.sh", spelt, "vllm serve")

    with pytest.raises(SystemFailureError, match=r"other, which .* keeps the guard"):
        patch(command=[script(Venv(tmp_path / "other"))])
    assert patch(command=[script(venv)]).changed == (A,)


def test_another_venvs_own_guard_does_not_let_it_pass(venv, patch, catalog, tmp_path):
    other = Venv(tmp_path / "other")
    catalog.patch("three", replace("x = 1", "x = 3"))
    script = wrapper(venv, f"{COMMAND} apply --target {other.folder} --catalog {catalog.root} "
                     "--patch three", f"{other.vllm}")  # fmt: skip
    on("apply", venv, catalog, extra=["--", script]).exits(1).says(STOPPED)


def test_a_wrapper_may_patch_again_for_a_command_of_its_own(venv, catalog):
    catalog.patch("three", replace("x = 1", "x = 3"))
    script = wrapper(venv, f"{COMMAND} apply --catalog {catalog.root} --patch three -- {venv.vllm}")
    on("apply", venv, catalog, extra=["--", script]).exits(0).says("serves 3")


def test_a_container_without_vllm_stops_one_that_a_wrapper_finds(venv, catalog):
    words = ["apply", "--catalog", catalog, "--allow-no-vllm", "--", "nice", venv.vllm]
    patchkit(*words, env={"PATH": "/usr/bin:/bin"}).exits(1).says("patching found none", STOPPED)


def test_the_installs_own_sitecustomize_still_runs(venv, catalog, tmp_path):
    venv.site.write("sitecustomize.py", "import sys; sys.path.insert(0, '/mine'); mine = 1\n")
    show = "import sitecustomize, sys; print('has', sitecustomize.mine, sys.path[1], sys.path[3])"
    extra = ["--shadow", tmp_path / "shadow", "--", venv.python, "-c", show]
    on("apply", venv, catalog, extra=extra).exits(0).says(f"has 1 /mine {tmp_path}/shadow\n")


def test_a_python_that_would_not_run_it_is_refused(venv, catalog):
    before = venv.site.fingerprint()
    on("apply", venv, catalog, extra=["--", venv.python, "-S", "-m", "vllm"]).exits(4).says("-S")
    assert venv.site.fingerprint() == before


@pytest.fixture
def checkout(venv, tmp_path):
    checkout = Site(tmp_path / "checkout")
    shutil.move(venv.site.root / "vllm", checkout.root)
    return checkout


@pytest.mark.parametrize("style", ["path", "finder"])
def test_an_editable_install_is_guarded(venv, checkout, patch, catalog, monkeypatch, style):
    venv.site.write("finder.py", FINDER.format(checkout=str(checkout.root)))
    venv.site.write(
        "__editable__.pth", f"{checkout.root}\n" if style == "path" else "import finder"
    )
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    clean = venv.site.snapshot(), checkout.snapshot()
    assert patch().notes == []
    assert patch().guard == "in place"
    venv.runs().exits(0).says("serves 2")

    checkout.write(A, "x = 1\n")  # as git checkout would
    venv.runs().exits(1).says(A, STOPPED)
    revert(Options(target=venv))
    assert (venv.site.snapshot(), checkout.snapshot()) == clean


def test_a_wheel_that_replaces_an_editable_install_is_stopped_until_it_is_patched(
    venv, checkout, patch
):
    venv.site.write("__editable__.pth", f"{checkout.root}\n")
    patch()
    (venv.site.root / "__editable__.pth").unlink()
    venv.site.install({A: "x = 1\n"})
    venv.runs().exits(1).says(STOPPED)
    patch()
    venv.runs().exits(0).says("serves 2")


def test_a_checkout_that_is_only_on_pythonpath_is_guarded(venv, checkout, catalog):
    variables = {**venv.path, "PYTHONPATH": str(checkout.root)}
    clean = checkout.snapshot()
    assert patchkit("apply", "--catalog", catalog, "--json", env=variables).json["notes"] == []
    venv.runs(env=variables).exits(0).says("serves 2")
    checkout.write(A, "x = 1\n")
    venv.runs(env=variables).exits(1).says(STOPPED)
    patchkit("revert", env=variables).exits(0)
    assert checkout.snapshot() == clean


@needs("bwrap", root=True)
@pytest.mark.parametrize("baked", [True, False], ids=["with the guard", "without"])
def test_a_baked_image_serves_read_only_and_reports_to_this_job(
    venv, patch, catalog, tmp_path, baked
):
    patch(guard=baked, receipts=tmp_path / "old")
    logs = tmp_path / "logs"
    logs.mkdir()
    apply = [*READ_ONLY, "--bind", logs, logs, COMMAND, "apply", "--catalog", catalog]
    run(*apply, "--receipts", logs, "--", venv.vllm).exits(0).says("serves 2")
    assert audit(logs, 1, loaded=True).passed
    run(*apply, "--target", venv).exits(0).says("is read-only")
    run(*apply, "--target", venv, "--guard").exits(4).says("cannot write")


def test_spawned_workers_of_a_command_are_not_stopped(venv, catalog, tmp_path):
    server = venv.program(
        "spawner",
        f"#!{venv.python}\nimport multiprocessing\nif __name__ == '__main__':\n"
        f"    multiprocessing.get_context('spawn').Process(target=exec, args=[{SERVER!r}]).start()",
    )
    extra = ["--shadow", tmp_path / "shadow", "--receipts", tmp_path / "logs", "--", server]
    on("apply", venv, catalog, extra=extra).exits(0).says("serves 2")
    assert audit(tmp_path / "logs", 1, loaded=True).passed

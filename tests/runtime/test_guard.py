"""--guard: a process loads the patched code, or it stops."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.runtime.venvs import SERVER, A, Venv
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, on, patchkit, run
from tests.support.sites import Site
from tests.support.system import AS_UID_2000, READ_ONLY, needs
from vllm_patchkit import Options, audit, diff, revert, status, verify

GUARD = {"_vllm_patchkit_guard.py", "vllm_patchkit_guard.pth"}
STOPPED = "the guard stopped"


def load_receipts(folder):
    receipts = [json.loads(path.read_text()) for path in folder.glob("*.json")]
    return sorted((r for r in receipts if r["stage"] == "load"), key=lambda r: r["time_ns"])


def guard_files(venv):
    return GUARD & {path.name for path in venv.site.root.iterdir()}


def as_wheel(folder, version, source):
    """A wheel of a small vLLM that pip and uv install."""
    site = Site(folder / "unpacked").install({A: source}, version)
    info = f"vllm-{version}.dist-info"
    site.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
    site.write(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    site.write(f"{info}/RECORD", site.read(f"{info}/RECORD") + f"{info}/RECORD,,\n")
    return site.as_wheel(folder / f"vllm-{version}-py3-none-any.whl")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_real_reinstall_stops_the_server_and_not_the_installer(venv, patch, tmp_path, installer):
    shutil.rmtree(venv.site.root / "vllm-9.0.0.dist-info")
    wheel = as_wheel(tmp_path, "9.0.0", "x = 1\n")
    install = {
        "pip": ["pip", "--python", venv.python, "install", "--force-reinstall"],
        "uv": ["uv", "pip", "install", "--python", venv.python, "--reinstall", "--no-cache"],
    }[installer]
    install = [sys.executable, "-m", *install, "--no-index", wheel]
    run(*install).exits(0)
    patch(guard=True, receipts=tmp_path / "logs")
    run(venv.vllm).exits(0).says("serves 2")
    assert audit(tmp_path / "logs", loaded=True).passed

    run(*install).exits(0)
    result = run(venv.vllm).exits(1).says("x: ", A, "pip or uv has replaced", f"{STOPPED} vllm,")
    assert "serves" not in result.out
    assert not audit(tmp_path / "logs").passed

    run(*install).exits(0)  # on a broken install too
    patchkit("apply", "--patch", "x", "--catalog", tmp_path / "catalog", env=venv.path).exits(0)
    run(venv.vllm).exits(0).says("serves 2")


@pytest.mark.parametrize(
    "code",
    [
        "try:\n import vllm\nexcept BaseException:\n pass\nprint('went on')",
        "import threading; threading.Thread(target=__import__, args=['vllm']).start()",
        "import importlib.util as u; s = u.find_spec('vllm'); u.module_from_spec(s)",
        "import runpy; runpy.run_module('vllm.a')",
        "import importlib.resources as r; r.files('vllm')",
    ],
)
def test_no_way_of_loading_gets_past_it(venv, patch, code):
    patch(guard=True)
    venv.runs(code).exits(0)
    venv.site.write(A, "x = 1\n")
    assert "went on" not in venv.runs(code).exits(1).says(STOPPED).out


def test_it_does_nothing_until_a_package_is_loaded(venv, patch, tmp_path):
    patch(guard=True, receipts=tmp_path / "logs")
    venv.site.write(A, "x = 1\n")
    before = venv.site.fingerprint()
    look = "import importlib.util as u, json; print(u.find_spec('vllm').loader.get_filename())"
    assert run(venv.python, "-c", look).exits(0).out == f"{venv.site.root}/vllm/__init__.py\n"
    assert (venv.site.fingerprint(), load_receipts(tmp_path / "logs")) == (before, [])


def test_a_loaded_package_has_its_usual_loader(venv, patch):
    patch(guard=True)
    show = "import vllm; print(type(vllm.__loader__).__name__, type(vllm.__spec__.loader).__name__)"
    assert venv.runs(show).exits(0).out == "SourceFileLoader SourceFileLoader\n"


def test_another_copy_is_stopped(venv, patch, site):
    patch(guard=True)
    site.install({A: "x = 1\n"})
    for options in ({"env": {"PYTHONPATH": str(site.root)}}, {"cwd": site.root}):
        venv.runs(**options).exits(1).says(f"x: {site.root}/vllm:", str(venv.site.root), STOPPED)


def test_another_guarded_copy_is_stopped_too(venv, patch, site):
    patch(guard=True)
    site.install({A: "x = 1\n", "dep/__init__.py": "y = 1\n"})
    patch("y", target=site, guard=True)
    venv.runs(env={"PYTHONPATH": str(site.root)}).exits(1).says(STOPPED)


def test_other_patched_packages_are_watched(venv, patch, catalog, site):
    files = {"space/inner/__init__.py": "z = 1\n", "space/kernel.so": "", "space/other.py": ""}
    venv.site.install(files, project="space")
    catalog.patch("z", replace("z = 1", "z = 2", file="space/inner/__init__.py"))
    catalog.patch("gone", {"remove": "space/*.so"})
    patch("z", "gone", guard=True)
    venv.runs("import space.inner").exits(0)

    site.install(files, project="space")
    editable = {"PYTHONPATH": str(site.root)}
    venv.runs("import space.other", env=editable).exits(0)
    venv.runs("import space.inner", env=editable).exits(1).says("would load space.inner")
    venv.site.write("space/kernel.so", "")
    venv.runs().exits(1).says("gone: ", "space/kernel.so")


def test_it_is_added_where_no_patch_is_needed_and_stops_another_build(venv, patch, catalog):
    catalog.manifest("m", [], versions=">=9")
    assert (patch(guard=True).guard, guard_files(venv)) == ("added", GUARD)
    venv.runs().exits(0)
    venv.site.install({A: "x = 1\n"}, "9.1.0")
    venv.runs().exits(1).says("_version.py", STOPPED)


def test_a_patch_that_a_script_put_in_is_watched(venv, patch):
    venv.site.write(A, "x = 2\n")
    assert patch(guard=True).changed == ()
    venv.site.install({A: "x = 1\n"})
    venv.runs().exits(1).says(A, STOPPED)


def test_it_is_never_work_to_do_and_counts_in_no_digest(venv, patch, catalog, tmp_path):
    options = Options(target=venv, catalogs=[catalog])
    clean = venv.site.snapshot()
    patch(receipts=tmp_path / "logs")
    assert patch(guard=True, receipts=tmp_path / "logs").changed == ()
    digests = {json.loads(path.read_text())["digest"] for path in tmp_path.glob("logs/*.json")}
    assert len(digests) == 1

    before = venv.site.fingerprint()
    assert patch(guard=True, receipts=tmp_path / "logs").guard == "in place"
    assert (status(options).is_settled, diff(options).diff) == (True, b"")
    assert list(verify([venv], options).results[0].planned) == [A]
    patchkit("status", "--check", "--target", venv, "--catalog", catalog).exits(0).says(
        "guard     in place", "nothing to do"
    )
    assert venv.site.fingerprint() == before

    assert (patch().guard, guard_files(venv)) == ("removed", set())
    patch(guard=True)
    run(venv.python, "-c", "import importlib.util as u; u.find_spec('vllm')").exits(0)
    assert (revert(options).guard, venv.site.snapshot()) == ("removed", clean)


def test_a_guard_whose_state_was_deleted_can_still_be_taken_out(venv, patch):
    patch(guard=True)
    venv.site.forget_state()
    patch(guard=True)
    revert(Options(target=venv))
    assert guard_files(venv) == set()


def test_one_receipt_for_each_task_and_patching_and_one_for_each_failure(venv, patch, tmp_path):
    logs = tmp_path / "logs"
    patch(guard=True, receipts=logs)
    run(venv.vllm, "--api-key", "secret").exits(0)
    venv.runs().exits(0)
    run(venv.python, "-m", "vllm.a", env={"SLURM_JOB_ID": "7", "SLURM_PROCID": "1"}).exits(0)
    patch(guard=True, receipts=logs)
    venv.runs().exits(0)
    venv.site.write(A, "")
    venv.runs().exits(1)
    venv.runs().exits(1)
    found = [(receipt["program"], receipt["exit_code"]) for receipt in load_receipts(logs)]
    assert found == [("vllm", 0), ("vllm.a", 0), ("python", 0), ("python", 1), ("python", 1)]
    assert "secret" not in json.dumps(load_receipts(logs))


def test_a_receipt_that_cannot_be_written_changes_no_verdict(venv, patch, tmp_path):
    (tmp_path / "logs").touch()
    patch(guard=True, receipts=tmp_path / "logs")
    venv.runs().exits(0).says("warning: no receipt", "serves 2")
    venv.site.write(A, "")
    venv.runs().exits(1).says(STOPPED)


def test_spawned_workers_are_guarded(venv, patch):
    patch(guard=True)
    parent = f"""
import multiprocessing, pathlib, sys, vllm
pathlib.Path(vllm.__file__).with_name("a.py").write_text("x = 1")
worker = multiprocessing.get_context("spawn").Process(target=exec, args=[{SERVER!r}])
worker.start(), worker.join(), print("worker", worker.exitcode)
"""
    assert venv.runs(parent).says(STOPPED).out == "worker 1\n"


def test_sixteen_tasks_patch_and_load_at_once(venv, catalog, tmp_path):
    words = ["--guard", "--catalog", catalog, "--receipts", tmp_path / "logs", "--", venv.vllm]
    tasks = []
    for number in range(16):
        slurm = ["SLURM_JOB_ID=7", "SLURM_STEP_ID=0", f"SLURM_PROCID={number}"]
        command = ["env", *slurm, COMMAND, "apply", *words]
        tasks.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    assert all(task.communicate()[0].endswith("serves 2\n") for task in tasks)
    assert audit(tmp_path / "logs", 16, loaded=True).passed


@needs("bwrap", "setpriv", root=True)
def test_it_holds_on_a_read_only_root_and_for_another_user(venv, patch, catalog):
    patch(guard=True)
    again = [COMMAND, "apply", "--guard", "--catalog", catalog, "--", venv.vllm]
    run(*READ_ONLY, *again).exits(0).says("nothing to do", "serves 2")
    venv.site.write(A, "x = 1\n")
    for confined in (READ_ONLY, AS_UID_2000):
        run(*confined, venv.vllm).exits(1).says(STOPPED)


def test_a_shadow_of_the_root_is_checked_by_its_own_state(venv, patch, catalog, tmp_path):
    patch(guard=True)
    catalog.patch("three", replace("x = 1", "x = 3"))
    shadow = tmp_path / "shadow"
    extra = ["--guard", "--shadow", shadow, "--", venv.vllm]
    on("apply", venv, catalog, "three", extra=extra).exits(0).says("serves 3", "guard is left out")
    assert not GUARD & {path.name for path in shadow.iterdir()}

    (shadow / A).write_text("x = 1\n")
    venv.runs(env={"PYTHONPATH": str(shadow)}).exits(1).says("after the shadow was made")
    other = Venv(tmp_path / "other")
    patch(target=other, shadow=tmp_path / "foreign")
    venv.runs(env={"PYTHONPATH": str(tmp_path / "foreign")}).exits(1).says("would load vllm")


def test_pip_and_patchkit_may_import_a_broken_package(venv, patch):
    patch(guard=True)
    venv.site.write(A, "x = 1\n")
    for name in ("pip", "vllm_patchkit"):
        venv.site.write(f"{name}/__main__.py", f"import {name}.inner")
        venv.site.write(f"{name}/inner.py", SERVER)
        run(venv.python, "-Pm", name).exits(0).says("serves 1")


def test_a_target_whose_pth_files_may_not_be_read_says_so(site, patch):
    site.install({A: "x = 1\n"})
    assert "only for a Python that reads the .pth" in patch(target=site, guard=True).notes[0]


def test_an_unknown_build_is_not_touched(venv, catalog):
    venv.site.install({}, "1.0")
    before = venv.site.fingerprint()
    result = on("apply", venv, catalog, extra=["--guard", "--allow-unmatched"])
    result.exits(0).says("the guard is left out")
    assert venv.site.fingerprint() == before


@pytest.mark.parametrize("premise", ["fixed_when", "needs", "no prebuilt kernel"])
def test_what_a_patchs_state_rests_on_in_another_package_is_watched(venv, patch, catalog, premise):
    kernel = "flashinfer/data/k.cu"
    files = {"flashinfer/__init__.py": "fix = 1\n", kernel: "old\n"}
    venv.site.install(files, "2.0", project="flashinfer")
    if premise == "no prebuilt kernel":
        catalog.overlay("x", kernel, "new\n", over="old\n")
    else:
        value = {
            "needs": "flashinfer>=2",
            "fixed_when": [{"file": next(iter(files)), "find": "fix"}],
        }
        catalog.patch("x", replace("x = 1", "x = 2"), **{premise: value[premise]})
    patch(guard=True)
    venv.runs().exits(0)
    if premise == "no prebuilt kernel":
        venv.site.install({"flashinfer_jit_cache/__init__.py": ""}, project="flashinfer_jit_cache")
    else:
        venv.site.install({"flashinfer/__init__.py": ""}, "1.0", project="flashinfer")
    venv.runs().exits(1).says("x: ", "flashinfer", STOPPED)


def test_an_earlier_builds_guard_does_not_stop_an_unknown_build_that_is_allowed(
    venv, patch, catalog
):
    venv.site.install({"dep/__init__.py": "y = 1\n"}, project="dep")
    patch("x", "y", guard=True)
    venv.site.install({A: "x = 1\n"}, "1.0")
    on("apply", venv, catalog, extra=["--allow-unmatched", "--", venv.vllm]).exits(0).says(
        "serves 1"
    )
    assert revert(Options(target=venv)).changed == ("dep/__init__.py",)


def test_the_guard_reads_no_record_of_another_package(venv, patch):
    """An image has hundreds, and reading them all would slow every job's start."""
    (venv.site.root / "torch-2.0.dist-info/RECORD").mkdir(parents=True)  # reading this one fails
    patch(guard=True)
    patch(guard=True)
    assert guard_files(venv) == GUARD

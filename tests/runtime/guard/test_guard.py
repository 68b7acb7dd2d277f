"""The guard: a process loads the patched code, or it stops."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.venvs import SERVER, A, Venv
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, on, patchkit, run
from tests.support.sites import Site
from tests.support.system import AS_UID_2000, READ_ONLY, needs
from vllm_patchkit import Options, audit, diff, revert, status, verify
from vllm_patchkit.runtime.guard import in_server as guard

GUARD = {"_vllm_patchkit_guard.py", "vllm_patchkit_guard.pth"}
STOPPED = "the guard stopped"
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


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
    patch(receipts=tmp_path / "logs")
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
    patch()
    venv.runs(code).exits(0)
    venv.site.write(A, "x = 1\n")
    assert "went on" not in venv.runs(code).exits(1).says(STOPPED).out


def test_it_does_nothing_until_a_package_is_loaded(venv, patch, tmp_path):
    patch(receipts=tmp_path / "logs")
    venv.site.write(A, "x = 1\n")
    before = venv.site.fingerprint()
    look = "import importlib.util as u, json; print(u.find_spec('vllm').loader.get_filename())"
    assert run(venv.python, "-c", look).exits(0).out == f"{venv.site.root}/vllm/__init__.py\n"
    assert (venv.site.fingerprint(), load_receipts(tmp_path / "logs")) == (before, [])


def test_a_loaded_package_has_its_usual_loader(venv, patch):
    patch()
    show = "import vllm; print(type(vllm.__loader__).__name__, type(vllm.__spec__.loader).__name__)"
    assert venv.runs(show).exits(0).out == "SourceFileLoader SourceFileLoader\n"


def test_another_copy_is_stopped(venv, patch, site):
    patch()
    site.install({A: "x = 1\n"})
    for options in ({"env": {"PYTHONPATH": str(site.root)}}, {"cwd": site.root}):
        venv.runs(**options).exits(1).says(f"x: {site.root}/vllm:", str(venv.site.root), STOPPED)


def test_another_guarded_copy_is_stopped_too(venv, patch, site):
    patch()
    site.install({A: "x = 1\n", "dep/__init__.py": "y = 1\n"})
    patch("y", target=site)
    venv.runs(env={"PYTHONPATH": str(site.root)}).exits(1).says(STOPPED)


def test_other_patched_packages_are_watched(venv, patch, catalog, site):
    files = {"space/inner/__init__.py": "z = 1\n", "space/kernel.so": "", "space/other.py": ""}
    venv.site.install(files, project="space")
    catalog.patch("z", replace("z = 1", "z = 2", file="space/inner/__init__.py"))
    catalog.patch("gone", {"remove": "space/*.so"})
    patch("z", "gone")
    venv.runs("import space.inner").exits(0)

    site.install(files, project="space")
    editable = {"PYTHONPATH": str(site.root)}
    venv.runs("import space.other", env=editable).exits(0)
    venv.runs("import space.inner", env=editable).exits(1).says("would load space.inner")
    venv.site.write("space/kernel.so", "")
    venv.runs().exits(1).says("gone: ", "space/kernel.so")


def test_it_is_added_where_no_patch_is_needed_and_stops_another_build(venv, patch, catalog):
    catalog.manifest("m", [], versions=">=9")
    assert (patch().guard, guard_files(venv)) == ("added", GUARD)
    venv.runs().exits(0)
    venv.site.install({A: "x = 1\n"}, "9.1.0")
    venv.runs().exits(1).says("_version.py", STOPPED)


def test_a_patch_that_a_script_put_in_is_watched(venv, patch):
    venv.site.write(A, "x = 2\n")
    assert patch().changed == ()
    venv.site.install({A: "x = 1\n"})
    venv.runs().exits(1).says(A, STOPPED)


def test_it_is_never_work_to_do_and_counts_in_no_digest(venv, patch, catalog, tmp_path):
    options = Options(target=venv, catalogs=[catalog])
    clean = venv.site.snapshot()
    patch(guard=False, receipts=tmp_path / "logs")
    assert patch(receipts=tmp_path / "logs").changed == ()
    digests = {json.loads(path.read_text())["digest"] for path in tmp_path.glob("logs/*.json")}
    assert len(digests) == 1

    before = venv.site.fingerprint()
    assert patch(receipts=tmp_path / "logs").guard == "in place"
    assert (status(options).is_settled, diff(options).diff) == (True, b"")
    assert list(verify([venv], options).results[0].planned) == [A]
    patchkit("status", "--check", "--target", venv, "--catalog", catalog).exits(0).says(
        "guard     in place", "nothing to do"
    )
    assert venv.site.fingerprint() == before

    assert (patch(guard=False).guard, guard_files(venv)) == ("removed", set())
    patch()
    run(venv.python, "-c", "import importlib.util as u; u.find_spec('vllm')").exits(0)
    assert (revert(options).guard, venv.site.snapshot()) == ("removed", clean)


def test_a_guard_whose_state_was_deleted_can_still_be_taken_out(venv, patch):
    patch()
    venv.site.forget_state()
    patch()
    revert(Options(target=venv))
    assert guard_files(venv) == set()


def test_one_receipt_for_each_task_and_patching_and_one_for_each_failure(venv, patch, tmp_path):
    logs = tmp_path / "logs"
    patch(receipts=logs)
    for _ in range(2):
        run(venv.vllm, "--api-key", "secret").exits(0)
    venv.runs().exits(0)
    run(venv.python, "-m", "vllm.a", env={"SLURM_JOB_ID": "7", "SLURM_PROCID": "1"}).exits(0)
    patch(receipts=logs)
    venv.runs().exits(0)
    venv.site.write(A, "")
    venv.runs().exits(1)
    venv.runs().exits(1)
    found = [(receipt["program"], receipt["exit_code"]) for receipt in load_receipts(logs)]
    good = [("vllm", 0), ("python", 0), ("vllm.a", 0), ("python", 0)]
    assert found == [*good, ("python", 1), ("python", 1)]
    assert "secret" not in json.dumps(load_receipts(logs))


def test_a_receipt_that_cannot_be_written_changes_no_verdict(venv, patch, tmp_path):
    patch(receipts=tmp_path / "logs")
    (tmp_path / "logs").rename(tmp_path / "moved")
    (tmp_path / "logs").touch()
    venv.runs().exits(0).says("warning: no receipt", "serves 2")
    venv.site.write(A, "")
    venv.runs().exits(1).says(STOPPED)


def test_spawned_workers_are_guarded(venv, patch):
    patch()
    parent = f"""
import multiprocessing, pathlib, sys, vllm
pathlib.Path(vllm.__file__).with_name("a.py").write_text("x = 1")
worker = multiprocessing.get_context("spawn").Process(target=exec, args=[{SERVER!r}])
worker.start(), worker.join(), print("worker", worker.exitcode)
"""
    assert venv.runs(parent).says(STOPPED).out == "worker 1\n"


def test_sixteen_tasks_patch_and_load_at_once(venv, catalog, tmp_path):
    words = ["--catalog", catalog, "--receipts", tmp_path / "logs", "--", venv.vllm]
    tasks = []
    for number in range(16):
        slurm = ["SLURM_JOB_ID=7", "SLURM_STEP_ID=0", f"SLURM_PROCID={number}"]
        command = ["env", *slurm, COMMAND, "apply", *words]
        tasks.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    assert all(task.communicate()[0].endswith("serves 2\n") for task in tasks)
    assert audit(tmp_path / "logs", 16, loaded=True).passed


@needs("bwrap", "setpriv", root=True)
def test_it_holds_on_a_read_only_root_and_for_another_user(venv, patch, catalog):
    patch()
    again = [COMMAND, "apply", "--catalog", catalog, "--", venv.vllm]
    run(*READ_ONLY, *again).exits(0).says("nothing to do", "serves 2")
    venv.site.write(A, "x = 1\n")
    for confined in (READ_ONLY, AS_UID_2000):
        run(*confined, venv.vllm).exits(1).says(STOPPED)


def test_a_shadow_of_the_root_is_checked_by_its_own_state(venv, patch, catalog, tmp_path):
    patch()
    catalog.patch("three", replace("x = 1", "x = 3"))
    shadow = tmp_path / "shadow"
    extra = ["--no-guard", "--shadow", shadow, "--", venv.vllm]
    on("apply", venv, catalog, "three", extra=extra).exits(0).says("serves 3")

    (shadow / A).write_text("x = 1\n")
    venv.runs(env={"PYTHONPATH": str(shadow)}).exits(1).says("after the shadow was made")
    other = Venv(tmp_path / "other")
    patch(target=other, shadow=tmp_path / "foreign", guard=False)
    venv.runs(env={"PYTHONPATH": str(tmp_path / "foreign")}).exits(1).says("would load vllm")


def test_pip_and_patchkit_may_import_a_broken_package(venv, patch):
    patch()
    venv.site.write(A, "x = 1\n")
    for name in ("pip", "vllm_patchkit"):
        venv.site.write(f"{name}/__main__.py", f"import {name}.inner")
        venv.site.write(f"{name}/inner.py", SERVER)
        run(venv.python, "-Pm", name).exits(0).says("serves 1")


def test_a_target_whose_pth_files_may_not_be_read_says_so(site, patch, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site.root))
    site.install({A: "x = 1\n"})
    assert "no Python is known to start the guard" in patch(target=site).notes[0]


def test_an_unknown_build_is_not_touched(venv, catalog):
    venv.site.install({}, "1.0")
    before = venv.site.fingerprint()
    result = on("apply", venv, catalog, extra=["--allow-unmatched"])
    result.exits(0)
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
    patch()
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
    patch("x", "y")
    venv.site.install({A: "x = 1\n"}, "1.0")
    on("apply", venv, catalog, extra=["--allow-unmatched", "--", venv.vllm]).exits(0).says(
        "serves 1"
    )
    assert revert(Options(target=venv)).changed == ("dep/__init__.py",)


def test_the_guard_reads_no_record_of_another_package(venv, patch):
    """An image has hundreds, and reading them all would slow every job's start."""
    (venv.site.root / "torch-2.0.dist-info/RECORD").mkdir(parents=True)  # reading this one fails
    patch()
    patch()
    assert guard_files(venv) == GUARD


def test_it_is_given_up_only_when_that_is_asked_for(venv, catalog):
    def state(*words, **variables):
        return on("apply", venv, catalog, extra=words, env=variables).exits(0).json.get("guard")

    assert [state("--guard"), state(), state("--no-guard")] == ["added", "in place", "removed"]
    assert [state(PATCHKIT_NO_GUARD="1"), state(PATCHKIT_GUARD="0")] == [None, None]
    assert state("--guard", PATCHKIT_NO_GUARD="1") == "added"
    on("apply", venv, catalog, extra=["--guard", "--no-guard"]).exits(2)


def test_its_module_is_one_real_file_and_its_settings(venv, patch):
    patch()
    source, _, settings = venv.site.read("_vllm_patchkit_guard.py").rpartition("\n\nSETTINGS.")
    assert source == Path(guard.__file__).read_text()
    assert settings.count("\n") == 1


def test_a_load_names_its_task_and_root_as_the_patching_does(venv, catalog, tmp_path):
    names = ("JOB_ID", "STEP_ID", "NODEID", "PROCID", "STEP_NUM_TASKS", "JOB_NUM_NODES")
    slurm = {f"SLURM_{name}": str(number) for number, name in enumerate(names, start=1)}
    for words in ([], ["--shadow", tmp_path / "shadow"]):
        logs = tmp_path / f"logs{len(words)}"
        extra = ["--receipts", logs, *words, "--", venv.vllm]
        on("apply", venv, catalog, "three" if words else "x", extra=extra, env=slurm).exits(0)
        catalog.patch("three", replace("x = 1", "x = 3"))
        load, patching = sorted(logs.iterdir())
        assert load.name.split("-load-")[0] == patching.name.split("-patch-")[0]
        load, patching = json.loads(load.read_text()), json.loads(patching.read_text())
        same = patching.keys() - {"stage", "time", "time_ns", "report", "bundle", "build"}
        assert {key: load[key] for key in same} == {key: patching[key] for key in same}
        assert load["report"].get("shadow") == patching["report"].get("shadow")


def test_a_probe_is_told_from_the_server_and_does_not_take_its_place(venv, patch, tmp_path):
    patch(receipts=tmp_path / "logs")
    venv.runs().exits(0)
    for words in ("--version", "-v", "serve --help=all", "bench serve", "chat", "serve chat"):
        run(venv.vllm, *words.split()).exits(0)
    assert [load["probe"] for load in load_receipts(tmp_path / "logs")] == [True, True, False]


def test_a_server_that_skips_the_guard_and_lacks_its_patch_fails_the_audit(venv, patch, tmp_path):
    patch(receipts=tmp_path / "logs")
    run(venv.vllm).exits(0)
    # Of another size, or Python would take the patched file's bytecode of the same second.
    venv.site.install({A: "x = 1  # as shipped\n"})
    venv.runs(env={"PATCHKIT_SKIP_GUARD": "1"}).exits(0)
    assert audit(tmp_path / "logs").passed
    run(venv.vllm, env={"PATCHKIT_SKIP_GUARD": "1"}).exits(0).says("serves 1")
    assert [task.verdict for task in audit(tmp_path / "logs").receipts] == ["differs"]


def test_its_lines_cannot_steer_a_terminal(venv, patch, tmp_path):
    name, spelt = "é\x1b[2J\u202e\nnext", r"é\x1b[2J\u202e\nnext"
    patch(receipts=tmp_path / name / "logs")
    shutil.rmtree(tmp_path / name)
    Site(tmp_path / name).write("logs", "")
    venv.runs().exits(0).says(f"no receipt was written to {tmp_path}/{spelt}/logs")
    Site(tmp_path / name).write("vllm/__init__.py", "")
    for locale in ({}, ASCII_LOCALE):
        result = venv.runs(env={"PYTHONPATH": str(tmp_path / name), **locale})
        assert not {"\x1b", "\u202e"} & set(result.exits(1).says(f"{spelt}/vllm:").text)


def test_a_file_that_is_replaced_under_a_running_server_is_not_loaded(venv, patch):
    patch()
    undo = f"open({str(venv.site.root / A)!r}, 'w').write('x = 1')"
    assert venv.runs(f"import vllm; {undo}; {SERVER}").exits(1).says(A, STOPPED).out == ""


def test_a_package_that_came_before_the_guard_is_checked_at_its_next_module(venv, patch):
    venv.site.write("a_first.pth", "import vllm\n")
    patch()
    venv.runs().exits(0)
    venv.site.install({A: "x = 1\n"})
    venv.runs().exits(1).says(STOPPED)


def test_a_sitecustomize_that_imports_a_replaced_package_stops_only_the_server(venv, catalog):
    venv.site.install({"dep/__init__.py": "y = 1\n"}, project="dep")
    venv.site.write("sitecustomize.py", "import dep\n")
    both = ["--catalog", catalog, "--patch=x", "--patch=y"]
    bundle = venv.folder / "hook.sh"
    patchkit("bundle", "-o", bundle, "--for", venv, *both).exits(0)
    for mend in ([COMMAND, "apply", *both], ["bash", bundle], [COMMAND, "revert"]):
        patchkit("apply", *both, env=venv.path).exits(0)
        venv.site.install({"dep/__init__.py": "y = 1\n"}, project="dep")
        assert "serves" not in run(venv.vllm).exits(1).says(STOPPED).out
        run(*mend, env=venv.path).exits(0)
        run(venv.vllm).exits(0)


@pytest.mark.parametrize("patched_in", [{}, ASCII_LOCALE], ids=["UTF-8", "ASCII"])
def test_no_locale_keeps_it_from_a_folder(venv, catalog, tmp_path, patched_in):
    logs = tmp_path / "jos\N{LATIN SMALL LETTER E WITH ACUTE}"
    on("apply", venv, catalog, extra=["--receipts", logs], env=patched_in).exits(0)
    for locale in (ASCII_LOCALE, {}):
        run(venv.vllm, env=locale).exits(0).says("serves 2")
    assert len(load_receipts(logs)) == 1

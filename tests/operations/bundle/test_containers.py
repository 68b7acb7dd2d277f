"""Bundles on real vLLM, in what a compute node offers: a bare Python, no home and no network."""

import platform
import shutil

import pytest

from tests.support.catalogs import replace
from tests.support.cli import patchkit, run
from tests.support.releases import CACHE, release
from tests.support.sites import MNNVL, MSA, Site
from tests.support.system import ARM64_ROOT, bare_python, needs
from vllm_patchkit import Options, audit, make_bundle


def in_a_container(script, site, path):
    """Only site-packages and a private /tmp can be written."""
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/tmp"]
    mounts += ["--bind", site, site, "--ro-bind", script, script, "--ro-bind", path, path]
    mounts += ["--ro-bind", CACHE, CACHE]  # the Pythons, should the cache lie in /tmp
    variables = [f"PATH={path}", f"PYTHONPATH={site.root}"]
    return run("bwrap", "--unshare-net", *mounts, "env", "-i", *variables, "/bin/bash", script)


def assert_patches_and_reverts(script, site, path):
    in_a_container(script, site, path).exits(0).says("2 files changed")
    assert 'force_oneshot_support=backend == "mnnvl",\n' in site.read(MNNVL)
    assert "prefill_topk = topk[:, nd:num_tokens, :].contiguous()\n" in site.read(MSA)

    before = site.fingerprint()
    in_a_container(script, site, path).exits(0).says("nothing to do")
    patchkit("apply", "--target", site, "--ignore-fixed").exits(0).says("nothing to do")
    assert site.fingerprint() == before

    patchkit("revert", "--target", site).exits(0)
    assert site.snapshot() == Site(release("0.24.0")).snapshot()


@needs("bwrap", "micromamba", root=True)
@pytest.mark.parametrize("python", ["3.12", "3.14"])
def test_both_forms_patch_a_real_release(headline_bundles, form, python, vllm_024):
    assert_patches_and_reverts(headline_bundles[form], vllm_024, bare_python(python))


@needs("bwrap", "micromamba", "qemu-aarch64-static", root=True)
def test_the_same_engine_bundle_runs_on_aarch64(headline_bundles, vllm_024, tmp_path):
    real = bare_python("3.12", "linux-aarch64") / "python3.12"
    python = tmp_path / "bin/python3"
    python.parent.mkdir()
    emulator = f"{shutil.which('qemu-aarch64-static')} -L {ARM64_ROOT}"
    python.write_text(f'#!/bin/sh\nexec {emulator} {real} "$@"\n')
    python.chmod(0o755)
    assert run(python, "-c", "import os; print(os.uname().machine)").out == "aarch64\n"
    assert_patches_and_reverts(headline_bundles["engine"], vllm_024, python.parent)


@needs("micromamba", "qemu-aarch64-static")
@pytest.mark.slow  # it brings its own Pythons, so one run is enough
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14", "3.12 on aarch64"])
def test_the_guard_holds_on_each_python(version, catalog, tmp_path):
    if version.endswith("aarch64"):
        real = bare_python("3.12", "linux-aarch64") / "python3.12"
        emulator = ["qemu-aarch64-static", "-L", ARM64_ROOT]
    else:
        real, emulator = (bare_python(version) / "python3"), []
    # A venv by hand, since the venv module would start its Python without the emulator.
    venv = Site(tmp_path / "venv")
    venv.write("pyvenv.cfg", f"home = {real.parent}\ninclude-system-site-packages = false\n")
    venv.write("bin/python3", f'#!/bin/sh\nexec {" ".join(emulator)} {venv.root}/bin/real "$@"\n')
    (venv.root / "bin/python3").chmod(0o755)
    (venv.root / "bin/real").symlink_to(real)
    site = Site(venv.root / f"lib/python{version[:4]}/site-packages")
    site.install({"vllm/a.py": "x = 1\n"})
    catalog.patch("x", replace("x = 1", "x = 2"))
    options = Options(catalogs=[catalog], patches=["x"])
    logs, script = tmp_path / "logs", tmp_path / "hook.sh"
    make_bundle(script, options, targets=[site], guard=True, receipts=logs)

    path = {"PATH": f"{venv.root}/bin:/usr/bin:/bin", "TMPDIR": str(tmp_path)}
    (tmp_path / "serve.py").write_text("import os, vllm.a; print(vllm.a.x, os.uname().machine)")
    server = ["python3", tmp_path / "serve.py"]
    result = run("bash", script, "--", *server, env=path).exits(0)
    assert result.out.endswith(f"2 {'aarch64' if emulator else platform.machine()}\n")
    assert audit(logs, loaded=True).passed
    site.install({"vllm/a.py": "x = 1\n"})
    run(*server, env=path).exits(1).says("the guard stopped")
    assert not audit(logs).passed


def test_a_frozen_bundle_stops_on_another_build(headline_bundles, launch, tmp_path):
    later = Site(tmp_path / "later").install_release("0.25.0")
    arm = Site(tmp_path / "arm").install_release("0.24.0").rebuild("0.24.0", "abcdef123", "aarch64")
    for site in (later, arm):
        before = site.fingerprint()
        launch(headline_bundles["frozen"], on=site).exits(1).says("not a build", "_version.py")
        assert site.fingerprint() == before


def test_the_head_of_a_frozen_bundle_shows_what_it_does(headline_bundles):
    head = headline_bundles["frozen"].read_text().partition("\n{ #\n")[0]
    assert "# == vLLM 0.24.0, commit ee0da84ab, x86_64\n" in head
    assert "# applies   mnnvl-oneshot-workspace: Size the MNNVL" in head
    assert "# +            prefill_topk = topk[:, nd:num_tokens, :].contiguous()\n" in head


def test_bundles_are_small(headline_bundles, tmp_path):
    cache = {"PATCHKIT_CACHE": str(CACHE / "libcst")}
    patchkit("bundle", "-o", tmp_path / "one", "--python", "3.12", env=cache).exits(0)
    assert (tmp_path / "one").stat().st_size < 12_000_000
    assert headline_bundles["frozen"].stat().st_size < 250_000


@needs("micromamba")
def test_a_python_that_is_not_carried_names_the_flag(launch, vllm_024, tmp_path):
    cache = {"PATCHKIT_CACHE": str(CACHE / "libcst")}
    patchkit("bundle", "-o", tmp_path / "one", "--python", "3.12", env=cache).exits(0)
    path = f"{bare_python('3.14')}:/bin"
    launch(tmp_path / "one", on=vllm_024, PATH=path).exits(4).says("--python 3.14")

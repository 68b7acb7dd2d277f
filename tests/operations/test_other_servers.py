"""Targets without vLLM: a manifest with `package`, and --patch."""

import shutil

import pytest

from tests.runtime.venvs import Venv
from tests.support.catalogs import replace
from tests.support.cli import THIS_PYTHON, patchkit, run
from tests.support.network import needs_network, pip
from tests.support.releases import CACHE, one_worker_at_a_time
from tests.support.sites import Site
from tests.support.system import needs
from tests.targets.image.registries import SITE
from vllm_patchkit import (
    NoManifestError,
    Options,
    SystemFailureError,
    UsageError,
    apply,
    audit,
    check_lock,
    lock,
    make_bundle,
    new_patch,
    pin,
    port,
    revert,
    verify,
)

S = "sglang/s.py"
SERVER = "import sglang.s; print('serves', sglang.s.x)"


def with_sglang(site, version="0.5.9", source="x = 1\n"):
    return site.install({"sglang/__init__.py": "", S: source}, version, project="sglang")


@pytest.fixture
def options(catalog):
    catalog.patch("s", replace("x = 1", "x = 2", file=S))
    catalog.manifest("sg", ["s"], package="sglang", versions=">=0.5,<0.6")
    return lambda **keys: Options(catalogs=[catalog], **keys)


@pytest.fixture
def venv(tmp_path):
    venv = Venv(tmp_path / "venv")
    for name in ("vllm", "vllm-9.0.0.dist-info"):
        shutil.rmtree(venv.site.root / name)
    venv.vllm.unlink()
    with_sglang(venv.site)
    return venv


def test_a_manifests_versions_speak_of_its_package(options, tmp_path):
    site = with_sglang(Site(tmp_path / "sg"))
    report = apply(options(target=site))
    assert (report.manifest, report.target.label) == ("sg", "sglang 0.5.9, commit unknown, x86_64")
    assert revert(options(target=site)).changed == (S,)
    with pytest.raises(NoManifestError, match=r"sglang 0\.24\.0"):  # a version that vLLM's match
        apply(options(target=with_sglang(site, "0.24.0")))
    with pytest.raises(SystemFailureError, match="holds no vLLM"):
        apply(Options(target=site))


def test_under_patch_it_needs_vllm_only_if_a_patch_names_it(options, catalog, tmp_path):
    (catalog.root / "manifests/sg.toml").unlink()
    site = with_sglang(Site(tmp_path / "sg"))
    with pytest.raises(SystemFailureError, match="holds no vLLM"):
        apply(options(target=site, patches=["s", "mnnvl-oneshot-workspace"]))
    assert apply(options(target=site, patches=["s"])).changed == (S,)
    assert revert(options(target=site)).changed == (S,)


def test_a_target_with_both_gets_the_one_manifest_that_matches(options, catalog, site):
    assert apply(options(target=with_sglang(site))).manifest == "sg"
    catalog.manifest("v", [], versions=">=9")
    with pytest.raises(UsageError, match="each by another package"):
        apply(options(target=site))


@pytest.mark.parametrize("form", ["engine", "frozen"])
def test_a_bundle_patches_it_and_the_guard_watches_it(options, venv, form, tmp_path, monkeypatch):
    if form == "engine":
        needs_network()
        monkeypatch.setenv("PATCHKIT_CACHE", str(CACHE / "libcst"))
    kind = {"targets": [venv]} if form == "frozen" else {"pythons": [THIS_PYTHON]}
    logs, script = tmp_path / "logs", tmp_path / "hook.sh"
    make_bundle(script, options(), guard=True, receipts=logs, **kind)
    run("bash", script, env={**venv.path, "TMPDIR": str(tmp_path)}).exits(0).says(
        "package   sglang"
    )
    run(venv.program("serve", f"#!{venv.python} -B\n{SERVER}\n")).exits(0).says("serves 2")
    assert audit(logs, loaded=True, require=["s"]).passed
    with_sglang(venv.site, "0.5.10", "x = 2\n")
    venv.runs(SERVER).exits(1).says("the guard stopped")


@needs("mksquashfs", "unsquashfs", "git")
def test_its_images_are_verified_locked_ported_and_pinned(options, catalog, tmp_path):
    old = with_sglang(Site(tmp_path / "root" / SITE), source="x = 1\ny = 1\nz = 1\n")
    run("mksquashfs", tmp_path / "root", tmp_path / "old.sqsh", "-quiet").exits(0)
    catalog.write(
        "patches/s/s.diff",
        f"--- a/{S}\n+++ b/{S}\n@@ -1,3 +1,3 @@\n-x = 1\n+x = 2\n y = 1\n z = 1\n",
    )
    catalog.patch("s", {"diff": "s.diff"})
    lock([tmp_path / "old.sqsh"], options())
    new = with_sglang(Site(tmp_path / "new"), "0.6.0", "x = 1\ny = 1\nz = 2\n")
    assert port([], options(), source=old, target=new).patches[0].outcome == "merged"
    pin(new, options(), like="sg", name="next")
    assert verify([old, new], options()).exit_code == 0
    assert (check_lock(options()).passed, len(check_lock(options()).builds)) == (True, 2)


def test_a_real_sglang_wheel_is_patched_from_a_diff_of_its_repository(catalog, tmp_path):
    needs_network()
    with one_worker_at_a_time("sglang"):
        if not any(CACHE.glob("wheels/sglang-0.5.9-*.whl")):
            pip(
                "download",
                "--no-deps",
                "--only-binary=:all:",
                "--dest",
                CACHE / "wheels",
                "sglang==0.5.9",
            )
    [wheel] = CACHE.glob("wheels/sglang-0.5.9-*.whl")
    site = Site(tmp_path / "real")
    shutil.unpack_archive(wheel, site.root, "zip")
    path = "sglang/srt/server_args.py"
    line = next(each for each in site.read(path).splitlines() if each.startswith("logger = "))
    hunk = f"@@ -1 +1,2 @@\n-{line}\n+{line}\n+logger.setLevel(logging.DEBUG)\n"
    (tmp_path / "fix.diff").write_text(f"--- a/python/{path}\n+++ b/python/{path}\n{hunk}")

    mine = {"catalogs": [catalog], "target": wheel}
    new_patch("loud", Options(**mine), from_diff=tmp_path / "fix.diff", packages=["sglang"])
    pin(wheel, Options(catalogs=[catalog], with_patches=["loud"]), name="sg")
    [planned] = verify([wheel], Options(catalogs=[catalog])).results
    patchkit("apply", "--target", site, "--catalog", catalog).exits(0).says("manifest  sg")
    assert list(planned.planned) == [path] and "logger.setLevel(logging.DEBUG)" in site.read(path)

"""`-- CMD` patches the vLLM that CMD loads, or refuses. So for the packages beside vLLM."""

import shutil

import pytest

from tests.runtime.venvs import SERVER, A, Venv
from tests.support.catalogs import replace
from tests.support.cli import on, patchkit, run
from tests.support.sites import Site
from vllm_patchkit import ConflictError, Options, SystemFailureError, diff, status, verify

DEP = "dep/__init__.py"


def test_the_commands_own_venv_is_patched(venv, catalog, tmp_path):
    on_path = Venv(tmp_path / "on-path")
    words = ["apply", "--catalog", catalog, "--", venv.vllm, "serve"]
    patchkit(*words, env=on_path.path).exits(0).says("serves 2")
    assert on_path.site.read(A) == "x = 1\n"


@pytest.mark.parametrize(
    "start",
    [
        "#!/usr/bin/env python3\n",
        "#!/usr/bin/env -S python3 -u\n",
        "#!{python} -s\n",
        "#!/bin/sh\n'''exec' \"{python}\" \"$0\" \"$@\"\n' '''\n",
    ],
)
def test_each_kind_of_launcher_is_followed(venv, patch, start):
    launcher = venv.program("serve", start.format(python=venv.python) + SERVER)
    command = ["env", "-u", "X", f"PATH={venv.path['PATH']}", launcher.name]
    assert patch(target=None, command=command).notes == []
    run(*command).exits(0).says("serves 2")


def test_a_command_that_would_load_another_copy_is_refused(venv, catalog, site, monkeypatch):
    site.install({A: "x = 1\n"})
    site.write("serve.py", SERVER)
    before = venv.site.fingerprint(), site.fingerprint()
    for command, options in (
        ([venv.vllm], {"env": {"PYTHONPATH": str(site.root)}}),
        (["env", f"PYTHONPATH={site.root}", venv.vllm], {}),
        ([venv.python, "-X", "dev", "-um", "vllm.a"], {"cwd": site.root}),
        ([venv.python, "-Wignore", site.root / "serve.py", "-I"], {}),
    ):
        result = on("apply", venv, catalog, extra=["--", *command], **options)
        result.exits(4).says(f"from {site.root}, not from {venv.site.root}")
    assert (venv.site.fingerprint(), site.fingerprint()) == before


@pytest.mark.parametrize("flag", ["-I", "-P"])
def test_a_copy_that_the_command_does_not_see_is_no_obstacle(venv, patch, site, monkeypatch, flag):
    monkeypatch.chdir(site.root)
    assert patch(command=[venv.python, flag, "-m", "vllm.a"]).changed == (A,)
    patch(command=[venv.vllm])


def test_a_shadow_without_a_command_says_that_nothing_uses_it(patch, tmp_path):
    [note] = patch(shadow=tmp_path / "shadow").notes
    assert "nothing uses the copy yet" in note


def test_a_command_that_would_pass_the_shadow_by_is_refused(venv, patch, tmp_path, monkeypatch):
    isolated = venv.program("isolated", f"#!{venv.python} -E\n{SERVER}")
    for command in (
        [isolated],
        [venv.python, "-uI", "-m", "vllm.a"],
        ["env", "PYTHONPATH=/mine", venv.vllm],
        ["env", "-i", venv.vllm],
    ):
        with pytest.raises(SystemFailureError, match="would not use the shadow"):
            patch(shadow=tmp_path / "shadow", command=command)
    monkeypatch.chdir(venv.site.root)
    with pytest.raises(SystemFailureError, match="would load vllm from"):
        patch(shadow=tmp_path / "shadow", command=[venv.python, "-m", "vllm.a"])
    assert not (tmp_path / "shadow").exists()


def test_a_pth_file_that_gets_ahead_of_the_shadow_is_refused(venv, patch, tmp_path):
    venv.site.write("first.pth", f"import sys; sys.path.insert(0, {str(venv.site.root)!r})\n")
    with pytest.raises(SystemFailureError, match="would load vllm from"):
        patch(shadow=tmp_path / "shadow", command=[venv.vllm])


@pytest.fixture
def checkout(venv, tmp_path):
    """vLLM as an editable install, with `dep` 2.0 in the venv's site-packages."""
    checkout = Site(tmp_path / "checkout")
    shutil.move(venv.site.root / "vllm", checkout.root)
    venv.site.write("__editable__.vllm.pth", f"{checkout.root}\n")
    venv.site.install({DEP: "y = 1\n"}, "2.0", project="dep")
    return checkout


def test_needs_and_fixed_when_see_a_package_in_another_folder(venv, checkout, catalog, patch):
    catalog.patch("new", replace("x = 1", "x = 2"), needs="dep>=2")
    catalog.patch("old", replace("x = 1", "x = 2"), needs="dep<2")
    catalog.patch("done", replace("x = 1", "x = 2"), fixed_when=[{"file": DEP, "find": "y = 1"}])
    checkout.install({}, "1.0", project="dep")  # a leftover, later on the path
    with pytest.raises(ConflictError, match=r"the target has 2\.0"):
        patch("old")
    assert patch("done").patches[0].state == "fixed"
    assert patch("new").changed == (A,)
    assert verify([venv], Options(catalogs=[catalog], patches=["new"])).exit_code == 0


def test_a_package_in_another_folder_is_named_and_a_shadow_patches_it(
    venv, checkout, catalog, patch, tmp_path
):
    checkout.write(DEP, "y = 1\n")  # a copy that Python does not use
    before = checkout.fingerprint(), venv.site.fingerprint()
    with pytest.raises(SystemFailureError, match=f"is loaded from {venv.site.root}"):
        patch("x", "y")
    options = Options(target=venv, catalogs=[catalog], patches=["y"])
    assert status(options).patches[0].state == "applies"
    assert b"+y = 2" in diff(options).diff

    server = [venv.python, "-Bc", f"{SERVER}; import dep; print('and', dep.y)"]
    extra = ["--shadow", tmp_path / "shadow", "--", *server]
    on("apply", venv, catalog, "x", "y", extra=extra).exits(0).says("serves 2\nand 2")
    assert (checkout.fingerprint(), venv.site.fingerprint()) == before


def test_a_namespace_package_is_followed_to_the_part_that_is_patched(
    venv, catalog, patch, site, monkeypatch
):
    path = "space/inner/__init__.py"
    venv.site.install({path: "z = 1\n"}, project="space")
    catalog.patch("z", replace("z = 1", "z = 2", file=path))
    monkeypatch.setenv("PYTHONPATH", str(tmp := Site(site.root / "editable").root))
    Site(tmp).write("space/other/__init__.py", "")
    assert patch("z").changed == (path,)
    Site(tmp).write(path, "z = 1\n")
    with pytest.raises(SystemFailureError, match=f"is loaded from {tmp}"):
        patch("z")


def test_a_container_without_vllm_passes_only_if_that_is_allowed(venv, catalog, tmp_path):
    words = ["apply", "--catalog", catalog, "--receipts", tmp_path / "logs"]
    typo = [*words, "--allow-no-vllm", "--target", tmp_path / "typo"]
    patchkit(*typo, env=venv.path).exits(4)  # there is a vLLM, and it is not patched
    shutil.rmtree(tmp_path / "logs")
    shutil.rmtree(venv.site.root / "vllm")
    patchkit(*words[:3], env=venv.path).exits(4).says("no vLLM found")
    result = patchkit(*words, "--allow-no-vllm", "--", "echo", "routes", env=venv.path)
    result.exits(0).says("there is no vLLM here", "routes")
    assert '"no_vllm": true' in next(tmp_path.glob("logs/*.json")).read_text()


def test_a_command_with_a_vllm_is_no_container_without_one(venv, patch, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    with pytest.raises(SystemFailureError):
        patch(target=tmp_path / "empty", command=[venv.vllm], allow_no_vllm=True)


def test_a_wrapper_whose_python_cannot_be_asked_still_runs(venv, patch):
    old = venv.program("python2", "#!/bin/sh\nexit 1\n")
    assert patch(command=[venv.program("wrap", f"#!{old}\n")]).changed == (A,)

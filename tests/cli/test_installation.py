"""The built package, installed away from the checkout, on the oldest and the newest Python."""

import functools
import os
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.cli import CHECKOUT, run
from tests.support.network import pip
from tests.support.releases import wheel
from tests.support.sites import MNNVL, Site
from tests.support.system import bare_python, needs


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """What pip is given: a wheel, an sdist and a git URL, all of the working tree as it is."""
    folder = tmp_path_factory.mktemp("sources")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-d", folder], cwd=CHECKOUT, check=True
    )
    [sdist] = folder.glob("*.tar.gz")
    shutil.unpack_archive(sdist, folder / "git", filter="data")
    [clone] = (folder / "git").iterdir()
    commit = ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "All"]
    for words in (["init", "-q"], ["add", "."], commit):
        subprocess.run(["git", *words], cwd=clone, check=True)
    return [next(folder.glob("*.whl")), sdist, f"git+{clone.as_uri()}"]


def new_venv(python, venv):
    """Makes an empty venv. Returns a function that has that Python's own pip work on it."""
    base = bare_python(python) / "python3"
    run(base, "-m", "venv", "--without-pip", venv).exits(0)
    return functools.partial(pip, "--python", venv / "bin/python", python=base)


@needs("micromamba", "git")
@pytest.mark.parametrize("python", ["3.11", "3.14"])
def test_each_form_installs_and_runs_the_main_job(python, sources, vllm_024, tmp_path):
    its_pip = new_venv(python, tmp_path / "venv")
    command = tmp_path / "venv/bin/vllm-patchkit"
    original = vllm_024.read(MNNVL)
    for source in sources:
        its_pip("install", "--no-compile", source)
        listed = run(command, "list", "--json", cwd=tmp_path).json
        assert len(listed["manifests"]) == len(os.listdir(CHECKOUT / "manifests"))
        assert all(patch["origin"].startswith(str(tmp_path)) for patch in listed["patches"])

        run(command, "apply", "--target", vllm_024, cwd=tmp_path).exits(0).says("1 file changed")
        assert "force_oneshot_support" in vllm_024.read(MNNVL)
        run(command, "revert", "--target", vllm_024, cwd=tmp_path).exits(0)
        assert vllm_024.read(MNNVL) == original
        its_pip("uninstall", "-y", "vllm-patchkit")


def minimums():
    """The oldest version that pyproject.toml allows of each dependency, by name."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    found = {}
    for requirement in map(Requirement, project["dependencies"]):
        bounds = [each.version for each in requirement.specifier if each.operator == ">="]
        assert len(bounds) == 1, f"{requirement} must state one minimum"
        found[requirement.name] = bounds[0]
    return found


def install_with(versions, package, python, venv):
    """Installs `package` into a new venv, with exactly these versions. Returns the command."""
    its_pip = new_venv(python, venv)
    pins = [f"{name}=={version}" for name, version in versions.items()]
    its_pip("install", "--no-compile", package, *pins)
    script = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
    installed = run(venv / "bin/python", "-c", script, *versions).exits(0).out.split()
    assert list(map(Version, installed)) == list(map(Version, versions.values()))
    return venv / "bin/vllm-patchkit"


def assert_patches(bundle, python, folder):
    """Runs a bundle on a fresh vLLM 0.24.0, with a Python that has none of our libraries."""
    site = Site(folder).install_release("0.24.0")
    variables = {"PATH": f"{bare_python(python)}:/usr/bin:/bin", "PYTHONPATH": str(folder)}
    run("bash", bundle, env=variables, cwd=folder.parent).exits(0).says("1 file changed")
    assert "force_oneshot_support" in site.read(MNNVL)


@needs("micromamba", "git")
def test_the_minimum_of_every_dependency_works(sources, vllm_024, tmp_path):
    command = install_with(minimums(), sources[0], "3.11", tmp_path / "venv")
    run(command, "verify", wheel("0.24.0")).exits(0).says("applies")
    run(command, "bundle", "-o", tmp_path / "frozen", "--for", vllm_024).exits(0)
    run(command, "bundle", "-o", tmp_path / "engine").exits(0)
    run(command, "apply", "--target", vllm_024).exits(0).says("1 file changed")

    assert_patches(tmp_path / "frozen", "3.12", tmp_path / "for-frozen")
    for python in ("3.12", "3.14"):
        assert_patches(tmp_path / "engine", python, tmp_path / f"for-{python}")

    # The oldest libcst has no wheel for 3.14. Its stand-in is a fixed one, and not the newest.
    empty_cache = {"PATCHKIT_CACHE": str(tmp_path / "empty")}
    run(command, "bundle", "-o", tmp_path / "again", env=empty_cache).exits(0)
    assert (tmp_path / "again").read_bytes() == (tmp_path / "engine").read_bytes()
    offline = {"PIP_NO_INDEX": "1", "PATCHKIT_CACHE": str(tmp_path / "offline")}
    run(command, "bundle", "-o", tmp_path / "no", env=offline).exits(4).says("libcst==1.8.4")


@needs("micromamba", "git")
def test_the_minimum_pip_will_do_on_python_3_12(sources, tmp_path):
    command = install_with({"pip": minimums()["pip"]}, sources[0], "3.12", tmp_path / "venv")
    run(command, "bundle", "-o", tmp_path / "engine", "--python", "3.12").exits(0)
    assert_patches(tmp_path / "engine", "3.12", tmp_path / "site")

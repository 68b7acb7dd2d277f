"""The built package, installed away from the checkout, on the oldest and the newest Python."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.cli import CHECKOUT, run
from tests.support.sites import MNNVL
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


@needs("micromamba", "git")
@pytest.mark.parametrize("python", ["3.11", "3.14"])
def test_each_form_installs_and_runs_the_main_job(python, sources, vllm_024, tmp_path):
    run(bare_python(python) / "python3", "-m", "venv", tmp_path / "venv").exits(0)
    pip, command = tmp_path / "venv/bin/pip", tmp_path / "venv/bin/vllm-patchkit"
    original = vllm_024.read(MNNVL)
    for source in sources:
        run(pip, "install", source, cwd=tmp_path).exits(0)
        listed = run(command, "list", "--json", cwd=tmp_path).json
        assert len(listed["manifests"]) == len(os.listdir(CHECKOUT / "manifests"))
        assert all(patch["origin"].startswith(str(tmp_path)) for patch in listed["patches"])

        run(command, "apply", "--target", vllm_024, cwd=tmp_path).exits(0).says("1 file changed")
        assert "force_oneshot_support" in vllm_024.read(MNNVL)
        run(command, "revert", "--target", vllm_024, cwd=tmp_path).exits(0)
        assert vllm_024.read(MNNVL) == original
        run(pip, "uninstall", "-y", "vllm-patchkit").exits(0)

"""The last release, installed from this repository's history, to compare the code at hand with."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import CHECKOUT, THIS_PYTHON
from tests.support.network import needs_network, pip
from tests.support.releases import CACHE, one_worker_at_a_time

COMMIT = "7fae280ed6d36fe213b379b9bfdedea5078e82db"


def last_release():
    """The bin folder of a venv that has the last release."""
    needs_network()
    if not _is_in_history():
        pytest.skip(f"needs git, and a clone whose history has the commit {COMMIT[:7]}")
    venv = CACHE / "patchkit" / f"{COMMIT[:7]}-{THIS_PYTHON}"
    with one_worker_at_a_time(venv.name):
        # A venv's Python is a link, which breaks when the Python that made it is removed.
        if not (venv / "ready").exists() or not (venv / "bin/python").exists():
            _install(venv)
            (venv / "ready").touch()
    return venv / "bin"


def _is_in_history():
    if not shutil.which("git"):
        return False
    command = ["git", "cat-file", "-e", f"{COMMIT}^{{commit}}"]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True).returncode == 0


def _install(venv):
    subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", venv], check=True)
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "release.tar.gz")
        command = ["git", "archive", "--prefix=release/", "--output", archive, COMMIT]
        subprocess.run(command, cwd=CHECKOUT, check=True)
        pip("--python", venv / "bin/python", "install", "--no-compile", archive)

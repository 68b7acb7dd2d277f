"""The fixtures that every test can use. The options are in the two plugins."""

import os
import socket

import pytest

from tests.support.catalogs import CatalogFolder
from tests.support.clones import Repository
from tests.support.servers import StandIn
from tests.support.sites import Site

pytest_plugins = ["tests.support.quick", "tests.support.skips"]

# A port that this process holds and never listens on, so that each connection to it is refused.
_closed_port = socket.socket()
_closed_port.bind(("127.0.0.1", 0))
NOBODY_LISTENS = f"http://127.0.0.1:{_closed_port.getsockname()[1]}"


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the user's settings or cache, or can reach GitHub by its default address."""
    for name in list(os.environ):
        if name.startswith(("VLLM_", "PATCHKIT_", "SLURM_", "GITHUB_TOKEN", "GH_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("SLURM_CONF", os.devnull)  # so that Slurm's commands find no cluster
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "vllm-cache"))
    monkeypatch.setenv("FLASHINFER_WORKSPACE_BASE", str(tmp_path / "flashinfer-cache"))
    monkeypatch.setenv("PATCHKIT_GITHUB_RAW", NOBODY_LISTENS)
    monkeypatch.setenv("PATCHKIT_GITHUB_API", NOBODY_LISTENS)
    monkeypatch.setenv("PATCHKIT_WHEELS_URL", NOBODY_LISTENS)


@pytest.fixture(autouse=True)
def no_coverage_in_confined_processes(request, monkeypatch):
    """Coverage writes a file as a process ends. strace would count that, and a sandbox refuse."""
    for mark in request.node.iter_markers("needs"):
        if {"strace", "bwrap", "setpriv"}.intersection(mark.args):
            monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)


@pytest.fixture
def site(tmp_path):
    """A small site-packages that says it is vLLM 9.0.0."""
    return Site(tmp_path / "site").install({})


@pytest.fixture
def vllm_024(tmp_path):
    return Site(tmp_path / "release").install_release("0.24.0")


@pytest.fixture
def catalog(tmp_path):
    return CatalogFolder(tmp_path / "catalog")


@pytest.fixture
def repository(tmp_path):
    """An empty git repository, on the branch main."""
    return Repository.create(tmp_path / "clone")


@pytest.fixture
def server():
    with StandIn() as running:
        yield running

import os

import pytest

from tests.support.catalogs import CatalogFolder
from tests.support.servers import StandIn
from tests.support.sites import Site

NOBODY_LISTENS = "http://127.0.0.1:9"


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--fail-on-skip"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the user's settings or cache, or can reach GitHub by its default address."""
    for name in [
        name for name in os.environ if name.startswith(("VLLM_", "GITHUB_TOKEN", "GH_TOKEN"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("VLLM_PATCHKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("VLLM_PATCHKIT_GITHUB_RAW", NOBODY_LISTENS)
    monkeypatch.setenv("VLLM_PATCHKIT_GITHUB_API", NOBODY_LISTENS)
    monkeypatch.setenv("VLLM_PATCHKIT_WHEELS_URL", NOBODY_LISTENS)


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
def server():
    with StandIn() as running:
        yield running

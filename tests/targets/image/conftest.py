import pytest

from tests.targets.image.registries import Proxy, running_registry


@pytest.fixture(autouse=True)
def docker_config(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return tmp_path / "config.json"


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def proxy(registry):
    with Proxy(registry) as running:
        yield running

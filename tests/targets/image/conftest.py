import pytest

from tests.targets.image.registries import LAYER, Proxy, running_registry
from vllm_patchkit.download import client


@pytest.fixture(autouse=True)
def docker_config(monkeypatch, tmp_path):
    """No test sees the user's logins."""
    for name in ("DOCKER_AUTH_CONFIG", "ENROOT_CONFIG_PATH", "REGISTRY_AUTH_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    return tmp_path / "config.json"


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="session")
def private(tmp_path_factory):
    """A registry that wants the login me:s3cret, with LAYER as the image `one`."""
    with running_registry(tmp_path_factory.mktemp("private"), ("me", "s3cret")) as running:
        running.push("one", LAYER)
        yield running


@pytest.fixture
def no_waits(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 0)


@pytest.fixture
def proxy(registry):
    with Proxy(registry) as running:
        yield running

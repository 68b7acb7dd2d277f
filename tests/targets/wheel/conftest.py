import os

import pytest

from tests.conftest import NOBODY_LISTENS
from tests.targets.wheel.hosting import Index
from vllm_patchkit.targets.wheel import settings


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    """The user's settings are out of sight, and the default addresses lead nowhere."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.delenv("NETRC", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("PATCHKIT_WHEELS_URL", NOBODY_LISTENS)
    monkeypatch.setattr(settings, "default_index", lambda: NOBODY_LISTENS)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def index(server, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
    return Index(server)

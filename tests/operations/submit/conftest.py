import pytest

from tests.operations.submit.clusters import Cluster
from tests.support.releases import CACHE


@pytest.fixture
def cluster(tmp_path, catalog, monkeypatch):
    monkeypatch.delenv("SRTSLURM_CONFIG", raising=False)
    monkeypatch.setenv("PATCHKIT_CACHE", str(CACHE / "libcst"))
    made = Cluster(tmp_path, catalog)
    monkeypatch.chdir(made.home)
    return made

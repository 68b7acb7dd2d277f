import pytest

from tests.runtime.venvs import Venv
from tests.support.catalogs import replace
from vllm_patchkit import Options, apply


@pytest.fixture
def venv(tmp_path, catalog):
    """A venv whose vLLM gets the patch x from a manifest. The patch y is for the package `dep`."""
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.patch("y", replace("y = 1", "y = 2", file="dep/__init__.py"))
    catalog.manifest("m", ["x"], versions=">=9")
    return Venv(tmp_path / "venv")


@pytest.fixture
def patch(venv, catalog):
    """Patches the venv in this process."""

    def call(*patches, target=venv, **keywords):
        return apply(Options(target=target, catalogs=[catalog], patches=patches), **keywords)

    return call

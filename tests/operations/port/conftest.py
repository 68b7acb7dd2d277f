import pytest

from tests.operations.port.builds import Maintainer


@pytest.fixture
def us(tmp_path, catalog):
    return Maintainer(tmp_path, catalog)

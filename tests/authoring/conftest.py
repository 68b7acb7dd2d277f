import tomllib

import pytest

from tests.support.cli import on, patchkit
from tests.support.sites import Site

FILES = {
    "vllm/__init__.py": "import torch_is_not_here\n",
    "vllm/a.py": "def f():\n    return 1\n",
    "vllm/sub/__init__.py": "import torch_is_not_here\n",
    "vllm/sub/k.cu": "one;\n",
    "vllm/old.py": "old = 1\n",
    "vllm/kernel.so": b"\0old",
}


@pytest.fixture
def site(site):
    return site.install(FILES)


@pytest.fixture
def new(site, catalog):
    """Runs `new p`, and checks that it leaves the target alone and saves nothing on failure."""

    def start(*words, code=0, **options):
        before = site.fingerprint(), Site(catalog.root).snapshot()
        result = patchkit("new", "p", "--target", site, "--catalog", catalog, *words, **options)
        assert site.fingerprint() == before[0]
        assert (Site(catalog.root).snapshot() == before[1]) == bool(result.exits(code).code)
        return result

    return start


@pytest.fixture
def saved(catalog):
    return lambda: tomllib.loads((catalog.root / "patches/p/patch.toml").read_text())


@pytest.fixture
def replayed(catalog, tmp_path):
    """A fresh install with the new patch applied."""

    def replay():
        fresh = Site(tmp_path / "fresh").install(FILES)
        on("apply", fresh, catalog, "p").exits(0)
        return fresh

    return replay

"""Wheels laid over an image, whose other packages lie in layers below vLLM's."""

from tests.support.catalogs import replace
from tests.support.system import needs
from tests.support.wheelhouse import Wheelhouse
from tests.targets.image.registries import LAYER, installed, layer
from vllm_patchkit import Options, verify

pytestmark = needs("docker-registry")


def test_the_old_version_and_the_requirements_are_found_in_lower_layers(
    registry, catalog, tmp_path, monkeypatch
):
    base = layer(installed({"base/__init__.py": ""}, "base", "3"))
    old = layer(installed({"lib/__init__.py": "", "lib/gone.py": "a = 1\n"}, "lib", "1"))
    registry.push("steps", base, old, LAYER, arch="arm64")
    wheels = Wheelhouse(tmp_path / "wheelhouse", monkeypatch)
    wheels.add("lib", "2", requires=["base>=3"], tag="cp312-cp312-manylinux_2_28_aarch64")
    catalog.steps("deps", "lib==2")
    catalog.patch("new", replace("limit = 1", "limit = 2", "lib/__init__.py"), requires=["deps"])
    catalog.patch("old", replace("a = 1", "a = 2", "lib/gone.py"), requires=["deps"])

    options = Options(catalogs=[catalog], builtin_catalog=False, patches=["new"], arch="aarch64")
    [report] = verify([registry.name("steps")], options).results
    states = {patch.id: patch.state for patch in report.patches}
    assert states == {"deps": "applies", "new": "applies", "old": "conflict"}
    assert not report.error

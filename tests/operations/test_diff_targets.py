"""`diff` takes every kind of target."""

from tests.support.catalogs import replace
from tests.support.cli import on


def test_a_wheel_gives_the_diff_of_its_folder(site, catalog, tmp_path):
    site.install({"vllm/a.py": "def f():\n    return 1\n"})
    wheel = site.as_wheel(tmp_path / "vllm-9.0.0-py3-none-any.whl")
    catalog.patch("p", replace("return 1", "return 2"))
    expected = on("diff", site, catalog, "p").exits(0).says("+    return 2").json["diff"]
    assert on("diff", wheel, catalog, "p").exits(0).json["diff"] == expected

    catalog.patch("other", replace("return 1", "return 2", file="flashinfer/a.py"))
    on("diff", wheel, catalog, "p", "other").exits(1).says("name the image")


def test_a_recipes_variables_select_the_patches(site, catalog, tmp_path):
    site.install({"vllm/a.py": "def f():\n    return 1\n"})
    catalog.patch("p", replace("return 1", "return 2"))
    recipe = tmp_path / "recipe.yaml"
    container = f"model: {{container: {site.root}}}\n"
    recipe.write_text(container + "environment: {PATCHKIT_PATCH: p}")
    on("diff", recipe, catalog).exits(0).says("+    return 2")
    recipe.write_text(container + "roles: {a: {env: {PATCHKIT_PATCH: p}}, b: {}}")
    on("diff", recipe, catalog).exits(2).says("select different patches")

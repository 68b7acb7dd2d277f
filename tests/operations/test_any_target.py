"""Each command that only reads a target takes every kind of target."""

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.sites import Site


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


@pytest.fixture(params=["wheel", "recipe"])
def target(request, site, catalog, tmp_path):
    site.install({"vllm/a.py": "def f():\n    return 1\n"}, commit="abc1234")
    catalog.patch("p", replace("return 1", "return 2"), symptoms=["it broke"])
    catalog.manifest("m", ["p"], versions="==9.0.0")
    wheel = site.as_wheel(tmp_path / "vllm-9.0.0-py3-none-any.whl")
    if request.param == "wheel":
        return wheel
    (tmp_path / "recipe.yaml").write_text(f"model: {{container: {site.root}}}\n")
    return tmp_path / "recipe.yaml"


def test_each_command_reads_it(target, catalog, tmp_path):
    assert on("status", target, catalog).exits(0).states == {"p": "applies"}
    on("status", target, catalog, extra=["--check"]).exits(1)
    for words in (["verify"], ["report"], ["pin", "--name", "next"], ["lock"]):
        patchkit(*words, target, "--catalog", catalog).exits(0)

    edited = Site(tmp_path / "edited").install({"vllm/a.py": "def f():\n    return 1\n"})
    edited.write("vllm/a.py", "def f():\n    return 3\n")
    on("new", edited, catalog, extra=["q", "--from-edits", "--base", target]).exits(0)


def test_explain_suggests_no_apply_on_it(target, catalog, tmp_path):
    (tmp_path / "job.log").write_text("it broke\n")
    [cause] = on("explain", target, catalog, extra=[tmp_path / "job.log"]).json["patches"]
    assert str(target) in cause["commands"]["status"]
    assert "--target" not in cause["commands"]["apply"]


def test_a_check_does_not_pass_where_a_wheel_cannot_tell(site, catalog, tmp_path):
    wheel = site.install({}).as_wheel(tmp_path / "vllm-9.0.0-py3-none-any.whl")
    catalog.patch("other", replace("return 1", "return 2", file="flashinfer/a.py"))
    catalog.manifest("m", ["other"], versions="==9.0.0")
    result = patchkit("status", "--target", wheel, "--catalog", catalog).exits(0).says("unknown")
    assert "nothing to do" not in result.text
    on("status", wheel, catalog, extra=["--check"]).exits(1).says("name the image")

"""`link_check_allows`, through the command line."""

from tests.support.catalogs import replace
from tests.support.cli import on

FILES = {"vllm/a.py": "def f(): ...\nx = 1\ny = 2\n", "vllm/b.py": "z = 3\n"}
WARNING = "waived by link_check_allows: vllm/a.py:2: `absent` is not defined"


def warnings_of(result):
    return {patch["id"]: patch["warnings"] for patch in result.json["patches"]}


def test_a_waived_finding_is_a_warning_in_every_report(site, catalog):
    site.install(FILES)
    catalog.patch("p", replace("x = 1", "x = absent"))
    on("apply", site, catalog, "p").exits(1).says("link_check_allows")
    catalog.patch("p", replace("x = 1", "x = absent"), link_check_allows=["absent"])
    for command in ("apply", "apply", "status"):
        assert warnings_of(on(command, site, catalog, "p").exits(0)) == {"p": [WARNING]}
    assert "x = absent" in site.read("vllm/a.py")


def test_a_finding_about_two_names_needs_both(site, catalog):
    site.install(FILES)
    catalog.patch("p", replace("x = 1", "x = f(a=1, b=2)"), link_check_allows=["a"])
    on("apply", site, catalog, "p").exits(1).says("takes no keyword")
    catalog.patch("p", replace("x = 1", "x = f(a=1, b=2)"), link_check_allows=["b", "a"])
    on("apply", site, catalog, "p").exits(0)


def test_only_a_patch_of_the_causing_file_can_waive(site, catalog):
    site.install(FILES)
    catalog.patch("p", replace("x = 1", "x = absent"))
    catalog.patch("far", replace("z = 3", "z = 4", "vllm/b.py"), link_check_allows=["absent"])
    catalog.patch("near", replace("y = 2", "y = 5"), link_check_allows=["absent"])
    assert on("apply", site, catalog, "p", "far").exits(1).states["p"] == "conflict"
    result = on("apply", site, catalog, "near", "p").exits(0)
    assert warnings_of(result) == {"near": [WARNING], "p": []}


def test_a_syntax_error_stays_a_conflict(site, catalog):
    site.install(FILES)
    allows = ["f", "vllm.a", "vllm/a.py"]
    catalog.overlay("p", "vllm/a.py", "def f(:\n", FILES["vllm/a.py"], link_check_allows=allows)
    on("apply", site, catalog, "p").exits(1).says("does not compile")

"""new --from-diff with a folder of diffs"""

import tomllib

import pytest

from tests.authoring.test_diff_paths import CORE, change, creation
from tests.support.cli import patchkit
from tests.support.sites import Site
from vllm_patchkit import Options, apply, new_patch


@pytest.fixture
def site(site):
    return site.install(dict.fromkeys([CORE, "vllm/a/u.py", "vllm/b/u.py"], "x = 1\n"))


def test_a_folder_gives_a_patch_for_each_diff_chained_where_needed(site, catalog, tmp_path):
    folder = Site(tmp_path / "diffs")
    folder.write("01 first.patch", change(CORE))
    folder.write("02-apart.diff", change("a/u.py", new="name = 1"))
    folder.write("03-on-first.patch", change(CORE, "x = 2", "x = 3"))
    folder.write("04-uses.patch", change("vllm/b/u.py", new="from vllm.a.u import name"))
    folder.write("05-wrong.patch", change(CORE, "x = 7", "x = 8"))
    folder.write("README.md", "")
    catalog.manifest("m", [], versions=">=9")
    words = ["--from-diff", folder, "--catalog", catalog, "--target", site, "--add-to", "m"]
    patchkit("new", "team", *words).exits(1).says("team-05-wrong")
    assert list((catalog.root / "patches").iterdir()) == []

    (folder.root / "05-wrong.patch").unlink()
    patchkit("new", "team", *words).exits(0).says("left out: README.md")
    files = sorted(catalog.root.glob("patches/*/patch.toml"))
    requires = [tomllib.loads(file.read_text()).get("requires") for file in files]
    assert requires == [None, None, ["team-01-first"], ["team-02-apart"]]
    apply(Options(target=site, catalogs=[catalog]))
    assert site.read(CORE) == "x = 3\n"


def test_a_series_file_gives_the_order_and_what_upstream_has_is_skipped(site, catalog, tmp_path):
    folder = Site(tmp_path / "diffs")
    folder.write("a.patch", change(CORE, "x = 2", "x = 3"))
    folder.write("more/z", change(CORE))
    folder.write("off.patch", change("vllm/a/u.py"))
    folder.write("upstream.patch", change("vllm/b/u.py", "x = 0", "x = 1"))
    words = ["new", "team", "--from-diff", folder, "--catalog", catalog, "--target", site]
    for series, code, reason in [
        ("a.patch -R", 2, "series:1"),
        ("absent.patch", 2, "does not exist"),
        ("upstream.patch", 1, "already in the target"),
    ]:
        folder.write("series", series)
        patchkit(*words).exits(code).says(reason)

    folder.write("series", "upstream.patch\nmore/z -p1 # first\n\n#off.patch\na.patch\n")
    result = patchkit(*words, "--json").exits(0)
    result.says("not in series, so left out: off.patch", "has upstream.patch already")
    assert list(result.states) == ["team-z", "team-a"]
    apply(Options(target=site, catalogs=[catalog], patches=["team-a"]))
    assert site.read(CORE) == "x = 3\n"


@pytest.fixture
def requires(site, catalog, tmp_path):
    """Converts these diffs, applies all of their patches, and gives what each one requires."""

    def convert(*diffs):
        folder = Site(tmp_path / "diffs")
        for number, text in enumerate(diffs):
            folder.write(f"{number}.diff", text)
        new_patch("p", Options(target=site, catalogs=[catalog]), from_diff=folder.root)
        files = sorted(catalog.root.glob("patches/*/patch.toml"))
        apply(Options(target=site, catalogs=[catalog], patches=[f.parent.name for f in files]))
        return [tomllib.loads(file.read_text()).get("requires") for file in files]

    return convert


def test_diffs_of_other_lines_of_one_file_are_independent(requires, site):
    site.install({CORE: "x = 1\ny = 1\n"})
    second = change(CORE, "y = 1", "y = 2").replace("-1 +1", "-2 +2")
    assert requires(change(CORE), second) == [None, None]
    assert site.read(CORE) == "x = 2\ny = 2\n"


def test_a_chain_names_each_link_once_and_keeps_a_diff_that_undoes_another(requires, site):
    diffs = [change(CORE), change(CORE, "x = 2", "x = 3"), change(CORE, "x = 3", "x = 1")]
    assert requires(*diffs) == [None, ["p-0"], ["p-1"]]
    assert site.read(CORE) == "x = 1\n"


def test_a_patch_requires_each_new_module_that_it_imports_and_no_other(requires):
    modules = [creation(f"vllm/{name}.py") for name in ("one", "two", "three")]
    user = change(CORE, new="from vllm import one, three")
    assert requires(*modules, user) == [None, None, None, ["p-0", "p-2"]]

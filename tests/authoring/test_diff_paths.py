"""Diffs whose paths do not start at site-packages, and `new`'s other words."""

import pytest
from markdown_it import MarkdownIt

from tests.support.catalogs import replace
from tests.support.cli import patchkit
from vllm_patchkit import ConflictError, Options, UsageError, apply, disclose, new_patch

CORE, KERNEL = "vllm/v1/engine/core.py", "flashinfer/data/csrc/norm.cu"


def change(path, old="x = 1", new="x = 2", git=True):
    header = f"diff --git a/{path} b/{path}\n" if git else ""
    return f"{header}--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n"


def creation(path, text="y = 1"):
    return f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{text}\n"


@pytest.fixture
def site(site):
    kernels = [KERNEL, "flashinfer/data/include/flashinfer/norm.cuh", "flashinfer/norm.py"]
    site.install(dict.fromkeys(kernels, "x = 1\n"), project="flashinfer_python")
    site.install({"ray/__init__.py": ""}, project="ray")
    own = [CORE, "vllm/benchmarks/serve.py", "vllm/ray/__init__.py", "vllm/a/u.py", "vllm/b/u.py"]
    return site.install(dict.fromkeys(own, "x = 1\n"))


@pytest.fixture
def by_hand(site, catalog):
    """Applies a diff with these keys, and gives the report."""

    def run(text, **keys):
        catalog.write("patches/p/p.diff", text)
        catalog.patch("p", {"diff": "p.diff", **keys})
        return apply(Options(target=site, catalogs=[catalog], patches=["p"]))

    return run


@pytest.fixture
def converted(site, catalog, tmp_path):
    """Makes a patch of a diff, and gives the files that it then changes."""

    def run(text, **keywords):
        (tmp_path / "p.diff").write_text(text)
        new_patch(
            "p", Options(target=site, catalogs=[catalog]), from_diff=tmp_path / "p.diff", **keywords
        )
        return list(apply(Options(target=site, catalogs=[catalog], patches=["p"])).changed)

    return run


@pytest.mark.parametrize("git", [True, False])
@pytest.mark.parametrize(
    ("path", "keys"),
    [
        ("v1/engine/core.py", {"root": "vllm"}),
        ("v1/engine/core.py", {"root": "vllm/", "strip": 1}),
        ("work/tree/core.py", {"root": "vllm/v1/engine", "strip": 3}),
        (f"opt/{CORE}", {"strip": 2}),
    ],
)
def test_root_and_strip_count_as_for_patch(by_hand, path, keys, git):
    assert by_hand(change(path, git=git), **keys).changed == (CORE,)


def test_within_a_package_no_folder_is_taken_for_the_repositorys(by_hand):
    text = change("benchmarks/serve.py") + creation("setup.py") + creation("tests/t.py")
    report = by_hand(text, root="vllm", exclude=["tests/**"])
    assert report.changed == ("vllm/benchmarks/serve.py", "vllm/setup.py")


@pytest.mark.parametrize(
    ("text", "root"),
    [
        (change("v1/engine/core.py") + creation("helper.py"), "vllm"),
        (change("benchmarks/serve.py"), "vllm"),
        (creation("ray/helper.py"), "vllm"),
        (change("csrc/norm.cu"), "flashinfer/data"),
    ],
)
def test_a_conflict_gives_the_root_to_add(by_hand, site, text, root):
    before = site.fingerprint()
    with pytest.raises(ConflictError, match=f'add root = "{root}"'):
        by_hand(text)
    assert site.fingerprint() == before
    assert all(path.startswith(root) for path in by_hand(text, root=root).changed)


def test_a_new_module_beside_the_packages_is_a_conflict_unless_the_root_says_so(by_hand):
    with pytest.raises(ConflictError, match='root = "vllm"'):
        by_hand(creation("helper.py"))
    assert by_hand(creation("helper.py"), root=".").patches[0].warnings == ()


@pytest.mark.parametrize("keys", [{"root": "../x"}, {"root": "/"}, {"strip": -1}, {"strip": 9}])
def test_a_wrong_root_or_strip_is_refused(by_hand, keys):
    with pytest.raises(UsageError, match=next(iter(keys))):
        by_hand(change(CORE), **keys)


def test_a_diff_from_flashinfers_repository_applies_where_it_is_installed(by_hand):
    paths = ["csrc/norm.cu", "include/flashinfer/norm.cuh", "flashinfer/norm.py", "tests/t.py"]
    report = by_hand("".join(map(change, paths)))
    assert report.changed == (KERNEL, f"flashinfer/data/{paths[1]}", paths[2])
    assert by_hand("".join(map(change, paths)), exclude=["csrc/**"]).changed == (KERNEL,)
    with pytest.raises(ConflictError, match="needs a rebuild"):
        by_hand(change("csrc/norm.cu") + change(CORE))


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        (change("v1/engine/core.py") + creation("helper.py"), ["vllm/helper.py", CORE]),
        (change("engine/core.py"), [CORE]),
        (
            change("v1/engine/core.py") + creation("v1/n.py").replace("/dev/null", "a/v1/n.py"),
            [CORE, "vllm/v1/n.py"],
        ),
        (change(f"opt/build/{CORE}"), [CORE]),
        (change(f"/opt/vllm/{CORE}", git=False).replace("a//", "/").replace("b//", "/"), [CORE]),
        (change("csrc/norm.cu"), [KERNEL]),
        (creation("v1/engine/helper.py"), ["vllm/v1/engine/helper.py"]),
    ],
)
def test_new_works_them_out_where_one_reading_fits(converted, text, changed):
    assert converted(text) == changed


@pytest.mark.parametrize(
    ("text", "root", "path"),
    [(change("u.py"), "vllm/b", "vllm/b/u.py"), (creation("helper.py"), ".", "helper.py")],
)
def test_new_asks_where_several_fit(converted, text, root, path):
    with pytest.raises(ConflictError, match=f"`--root {root}`"):
        converted(text)
    assert converted(text, root=root) == [path]


def test_new_does_not_take_another_file_for_one_that_is_missing(converted):
    with pytest.raises(ConflictError, match=r"vllm/gone/a/u\.py"):
        converted(change("vllm/gone/a/u.py"))


def test_the_words_reach_a_report_that_shows_each_diff(converted, site, catalog):
    catalog.write(
        "manifests/m.toml", '# Ours\nformat = 1\npatches = []\n[match]\nversions = ">=9"\n'
    )
    words = {"why": "It fails.", "removal": "At 10.", "upstream": ["https://example.org/1"]}
    converted(change(CORE, new="x = '```</details>'"), add_to="m", **words)
    assert (catalog.root / "manifests/m.toml").read_text().startswith("# Ours\n")
    options = Options(catalogs=[catalog])
    assert "not stated" not in disclose(site, options, strict=True).markdown

    catalog.patch("more", {"file": CORE, "append": "more = 1"})
    patchkit("report", site, "--catalog", catalog, "--with", "more", "--strict").exits(1).says(
        "more: ", "does not state why, upstream, removal"
    )
    text = patchkit("report", site, "--catalog", catalog, "--with", "more").exits(0).out
    first, second = (token.content for token in MarkdownIt().parse(text) if token.type == "fence")
    assert "+x = '```</details>'" in first and "more" not in first
    assert "+more = 1" in second and "+x" not in second and text.count("<details>") == 2


def test_an_unknown_manifest_is_refused_before_anything_is_written(converted, catalog):
    with pytest.raises(UsageError, match="unknown manifest"):
        converted(change(CORE), add_to="nope")
    assert list((catalog.root / "patches").iterdir()) == []


def test_new_says_when_the_catalog_has_the_same_change(site, catalog, tmp_path):
    site.install({CORE: "x = f(a=1)\n"})
    catalog.patch("twin", {"file": CORE, "find": "f($$$)", "add_argument": "b=2"})
    catalog.patch("other", replace("1", "5", file=CORE))
    (tmp_path / "p.diff").write_text(change(CORE, "x = f(a=1)", "x = f(b=2, a=1)"))
    report = new_patch("p", Options(target=site, catalogs=[catalog]), from_diff=tmp_path / "p.diff")
    assert report.patches[0].warnings == ("the catalog's twin makes the same change",)

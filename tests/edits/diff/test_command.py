"""Diffs through the command: exit codes, what is written, and `revert`."""

import pytest

from tests.edits.diff.helpers import A, Repository, unified
from tests.support.cli import on
from vllm_patchkit.runtime.files import File

OLD, NEW = "a = 1\nb = 2\n\nc = 3\n", "a = 1\nb = 20\n\nc = 3\n"
EDIT = unified(OLD, NEW)


def store(catalog, text, **keys):
    catalog.write("patches/p/p.diff", text)
    catalog.patch("p", {"diff": "p.diff", **keys})


def test_tests_and_docs_are_left_out_and_listed(site, catalog):
    site.install({A: OLD})
    store(catalog, EDIT + EDIT.replace(A, "tests/t.py") + EDIT.replace(A, "docs/d.md"))
    on("apply", site, catalog, "p").exits(0).says("tests/t.py", "docs/d.md")
    assert site.read(A) == NEW


def test_csrc_needs_a_rebuild_unless_excluded(site, catalog):
    site.install({A: OLD})
    text = EDIT + EDIT.replace(A, "csrc/moe/k.cu")
    store(catalog, text)
    on("apply", site, catalog, "p").exits(1).says("csrc/moe/k.cu", "rebuild")
    assert site.read(A) == OLD
    store(catalog, text, exclude=["csrc/**"])
    on("apply", site, catalog, "p").exits(0)
    assert site.read(A) == NEW


def test_file_changes_are_done_and_undone(site, catalog, tmp_path):
    before = {A: OLD, "vllm/gone.py": "g = 1\n", "vllm/run.sh": "true\n"}
    after = {
        "vllm/sub/b.py": OLD,
        "vllm/sub/__init__.py": "",
        "vllm/run.sh": File(b"true\n", 0o755),
    }
    original = site.install(before).snapshot(state=False)
    store(catalog, Repository(tmp_path / "r", before, after).diff())
    assert set(on("apply", site, catalog, "p").exits(0).json["changed"]) == {*before, *after}
    assert site.read("vllm/sub/b.py") == OLD and not (site.root / A).exists()
    assert (site.root / "vllm/run.sh").stat().st_mode & 0o100
    on("revert", site, catalog).exits(0)
    assert site.snapshot(state=False) == original


def test_added_lines_stand_once_without_stored_state(site, catalog):
    site.install({A: OLD})
    store(catalog, unified(OLD, OLD + "d = 4\n", 0))
    for _ in range(3):
        assert on("apply", site, catalog, "p").exits(0).states == {"p": "applied"}
        site.forget_state()
    assert site.read(A) == OLD + "d = 4\n"


@pytest.mark.parametrize(
    "text",
    [EDIT.replace("+b = 20", "+b = 2"), EDIT + unified(NEW, OLD)],
    ids=["equal lines", "a commit and its revert"],
)
def test_a_diff_that_changes_nothing_applies_and_is_not_fixed(site, catalog, text):
    before = site.install({A: OLD}).snapshot(state=False)
    store(catalog, text)
    for command in ("apply", "apply", "status"):
        result = on(command, site, catalog, "p").exits(0).says("p.diff changes nothing")
        assert result.states == {"p": "applied"}
    assert site.snapshot(state=False) == before


def test_a_real_change_beside_one_that_changes_nothing_is_fixed(site, catalog):
    site.install({A: NEW, "vllm/b.py": OLD})
    store(catalog, EDIT.replace("+b = 20", "+b = 2").replace(A, "vllm/b.py") + EDIT)
    assert on("apply", site, catalog, "p").exits(0).states == {"p": "fixed"}


@pytest.mark.parametrize(
    ("text", "code", "phrase"),
    [
        (EDIT.replace("c = 3", "c = 4"), 1, "4 | c = 3"),
        (f"diff --git a/{A} b/{A}\nBinary files a/{A} and b/{A} differ\n", 1, "binary"),
        (EDIT.replace(A, "vllm/../../x.py"), 2, "leaves site-packages"),
        ("", 2, "empty"),
        (EDIT.partition("+b = 20")[0], 2, "truncated"),
    ],
)
def test_refused_with_nothing_written(site, catalog, text, code, phrase):
    before = site.install({A: OLD}).snapshot()
    store(catalog, text)
    on("apply", site, catalog, "p").exits(code).says(phrase)
    assert site.snapshot() == before


def test_a_malformed_diff_is_reported_with_its_own_file_and_line(site, catalog):
    site.install({A: OLD})
    store(catalog, EDIT.replace("+b = 20", "?b = 20"))
    file = str(catalog.root / "patches/p/p.diff")
    result = on("apply", site, catalog, "p").exits(2).says(f"{file}:6: is truncated or malformed")
    [problem] = result.json["error"]["problems"]
    assert (problem["file"], problem["line"]) == (file, 6)

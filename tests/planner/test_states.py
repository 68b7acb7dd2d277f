"""States, and how a tree converges on baseline + selection."""

import hashlib
import shutil

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on

A = "vllm/a.py"
SOURCE = "x = 1\ny = 1\n"
FIXED_WHEN = [{"file": "vllm/b.py", "find": "FIX = True"}]


@pytest.fixture
def site(site, catalog):
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.patch("y", replace("y = 1", "y = 2"))
    return site.install({A: SOURCE})


def refused(site, catalog, *patches, command="apply", code=1):
    before = site.snapshot()
    result = on(command, site, catalog, *patches).exits(code)
    assert site.snapshot() == before
    assert result.json["error"]["exit_code"] == code
    assert result.json["changed"] == []
    return result


def test_a_drifted_anchor_is_a_conflict_that_shows_the_nearest_code(site, catalog):
    site.install({A: "y = 1\nx = 1.5\n"})
    result = refused(site, catalog, "y", "x").says(f"{A}:2", "x = 1.5", "next:")
    assert result.states == {"y": "applies", "x": "conflict"}


def test_all_problems_are_reported_in_one_run(site, catalog):
    catalog.patch("two", replace("p = 1", "p = 2"), replace("x", "y", file="vllm/gone.py"))
    catalog.patch("three", replace("q = 1", "q = 2"))
    assert len(refused(site, catalog, "two", "three").json["error"]["problems"]) == 3


def test_taking_one_of_two_patches_out_keeps_the_other(site, catalog):
    on("apply", site, catalog, "x", "y").exits(0)
    assert site.read(A) == "x = 2\ny = 2\n"

    assert on("status", site, catalog, "y").states == {"y": "applied"}
    assert on("apply", site, catalog, "y").exits(0).json["removed"] == ["x"]
    assert site.read(A) == "x = 1\ny = 2\n"


def test_an_empty_selection_takes_everything_out(site, catalog):
    before = site.snapshot()
    on("apply", site, catalog, "x").exits(0)
    catalog.manifest("none", versions="==9.0.0")
    assert on("apply", site, catalog, extra=["--no-guard"]).exits(0).json["removed"] == ["x"]
    assert site.snapshot() == before


def test_only_the_missing_half_of_a_patch_is_added(site, catalog):
    first = {"file": A, "find": "x = 1", "insert_after": "z = 0"}
    catalog.patch("both", first, replace("y = 1", "y = 2"))
    site.write(A, "x = 1\nz = 0\ny = 1\n")
    on("apply", site, catalog, "both").exits(0)
    assert site.read(A) == "x = 1\nz = 0\ny = 2\n"

    on("revert", site, catalog).exits(0)
    assert site.read(A) == "x = 1\nz = 0\ny = 1\n"


def test_record_tells_upstreams_change_from_one_made_by_hand(site, catalog):
    site.write(A, "x = 2\ny = 1\n")
    assert on("apply", site, catalog, "x").states == {"x": "applied"}
    assert on("revert", site, catalog).json["differs_from_record"] == [A]
    assert site.read(A) == "x = 2\ny = 1\n"

    site.install({A: "x = 2\ny = 1\n"})
    assert on("apply", site, catalog, "x").states == {"x": "fixed"}

    (site.root / "vllm-9.0.0.dist-info/RECORD").unlink()
    assert on("apply", site, catalog, "x").states == {"x": "applied"}


def test_fixed_when_wins_over_applies_and_conflict(site, catalog):
    catalog.patch("open", replace("x = 1", "x = 2"), fixed_when=FIXED_WHEN)
    catalog.patch("lost", replace("gone = 1", "gone = 2"), fixed_when=FIXED_WHEN)
    assert on("status", site, catalog, "open", "lost").states == {
        "open": "applies",
        "lost": "conflict",
    }

    site.install({A: SOURCE, "vllm/b.py": "FIX = True\n"})
    assert set(on("apply", site, catalog, "open", "lost").exits(0).states.values()) == {"fixed"}
    site.write("vllm/b.py", "FIX = True  # by hand\n")
    assert on("apply", site, catalog, "open").states == {"open": "applied"}
    (site.root / "vllm-9.0.0.dist-info/RECORD").unlink()
    assert on("apply", site, catalog, "open").states == {"open": "fixed"}
    assert site.read(A) == SOURCE


def test_fixed_when_needs_every_entry_and_takes_text(site, catalog):
    probes = [*FIXED_WHEN, {"file": "vllm/k.cu", "text": "a;\nb;"}]
    catalog.patch("p", replace("x = 1", "x = 2"), fixed_when=probes)
    site.install({A: SOURCE, "vllm/b.py": "FIX = True\n", "vllm/k.cu": "a;\n"})
    assert on("status", site, catalog, "p").states == {"p": "applies"}
    site.install({A: SOURCE, "vllm/b.py": "FIX = True\n", "vllm/k.cu": "a;\r\nb;\r\n"})
    assert on("status", site, catalog, "p").states == {"p": "fixed"}


@pytest.mark.parametrize(
    ("text", "source", "state"),
    [
        ("GRID = 4\n", "GRID = 40\n", "applies"),
        ("4 * GRID", "n = 64 * GRID;\n", "applies"),
        ("GRID = 4", "GRID = 40\nGRID = 4;\n", "fixed"),
        ("force_oneshot", "force_oneshot_support\n", "applies"),
        ("grid", "dynamic_grid\n", "applies"),
        ("SCALE = 1", "SCALE = 1.5\n", "applies"),
        ("5 * n", "1.5 * n\n", "applies"),
        ("launch(", "a.launch(grid)\n", "fixed"),
    ],
)
def test_a_text_of_fixed_when_is_no_part_of_a_name_or_number(site, catalog, text, source, state):
    catalog.patch("p", replace("x = 1", "x = 2"), fixed_when=[{"file": "vllm/k.cu", "text": text}])
    site.install({A: SOURCE, "vllm/k.cu": source})
    assert on("status", site, catalog, "p").states == {"p": state}


@pytest.mark.parametrize(
    ("text", "source", "state"),
    [
        ("grid", "f()  # TODO: grid\n", "applies"),
        ("grid", "# TODO: grid\ndef f():\n    g('#', grid)\n", "fixed"),
        ("# has grid", "f()  # has grid\n", "fixed"),
    ],
)
def test_a_text_of_fixed_when_is_no_comment_of_python(site, catalog, text, source, state):
    catalog.patch("p", replace("x = 1", "x = 2"), fixed_when=[{"file": "vllm/b.py", "text": text}])
    site.install({A: SOURCE, "vllm/b.py": source})
    assert on("status", site, catalog, "p").states == {"p": state}


def test_a_patch_forced_in_is_taken_out_without_the_flag(site, catalog):
    catalog.patch("p", replace("x = 1", "x = 2"), fixed_when=FIXED_WHEN)
    site.install({A: SOURCE, "vllm/b.py": "FIX = True\n"})
    assert on("apply", site, catalog, "p", extra=["--ignore-fixed"]).json["changed"] == [A]
    assert on("apply", site, catalog, "p").json["removed"] == ["p"]
    assert site.read(A) == SOURCE


@pytest.mark.parametrize(
    ("source", "find", "code", "result"),
    [
        ("a = b = 0\nv = a and b\n", "a and b", "a", "a = b = 0\nv = a\n"),
        ("v = abs(1)\n", "abs($X)", "$X", "v = 1\n"),
        ("x = 1  # x = 2\n", "x = 1", "x = 2", "x = 2  # x = 2\n"),
        ("x = 1\nprint(x)\n", "print(x)", "", "x = 1\n"),
    ],
)
def test_unpatched_code_is_never_taken_for_the_result(site, catalog, source, find, code, result):
    catalog.patch("p", replace(find, code))
    site.install({A: source})
    assert on("status", site, catalog, "p").states == {"p": "applies"}
    for _ in range(2):
        assert on("apply", site, catalog, "p").exits(0).states == {"p": "applied"}
        assert site.read(A) == result


def test_added_lines_stand_once_without_stored_state(site, catalog):
    catalog.patch("one", {"file": A, "find": "x = 1", "insert_after": "print(1)"})
    catalog.patch("two", {"file": A, "find": "x = 1", "insert_after": "print(2)"})
    catalog.patch("end", {"file": A, "append": "print(3)"}, {"file": A, "append": "print(4)"})
    for _ in range(3):
        on("apply", site, catalog, "one", "two", "end").exits(0)
        assert [site.read(A).count(f"print({n})") for n in (1, 2, 3, 4)] == [1] * 4
        site.forget_state()


def test_a_new_version_of_a_patch_replaces_the_old(site, catalog):
    on("apply", site, catalog, "x").exits(0)
    catalog.patch("x", replace("x = 1", "x = 3"))
    assert on("status", site, catalog, "x", "y").states == {"x": "applies", "y": "applies"}
    assert on("apply", site, catalog, "x").json["removed"] == []
    assert site.read(A) == "x = 3\ny = 1\n"


def test_a_fixed_patch_satisfies_requires_and_conflicts_with_nothing(site, catalog):
    catalog.patch("y", replace("y = 1", "y = 2"), requires=["x"])
    catalog.patch("rival", {"file": A, "append": "z = 0"}, conflicts=["x"])
    refused(site, catalog, "y", "rival").says("rival: conflicts with x")

    site.install({A: "x = 2\ny = 1\n"})
    states = on("apply", site, catalog, "y", "rival").exits(0).states
    assert states == {"x": "fixed", "y": "applied", "rival": "applied"}


def test_a_conflict_spreads_to_the_patches_that_require_it(site, catalog):
    catalog.patch("y", replace("y = 1", "y = 2"), requires=["x"])
    site.install({A: "y = 1\n"})
    assert refused(site, catalog, "y").states == {"x": "conflict", "y": "conflict"}


def test_needs_is_checked_on_every_run(site, catalog):
    catalog.patch("p", replace("x = 1", "x = 2"), needs=["flashinfer-python>=0.6.13", "vllm>=9"])
    refused(site, catalog, "p").says("flashinfer-python>=0.6.13", "does not have it")
    site.install({}, "0.6.14.dev1+cu130", project="flashinfer_python")
    on("apply", site, catalog, "p").exits(0)
    site.install({}, "0.6.12", project="flashinfer_python")
    refused(site, catalog, "p").says("has 0.6.12")


def test_base_sha256_pins_the_baseline_not_the_working_copy(site, catalog):
    right = hashlib.sha256(SOURCE.encode()).hexdigest()
    catalog.patch("y", replace("y = 1", "y = 2", base_sha256="0" * 64))
    refused(site, catalog, "y").says(right, "base_sha256")
    catalog.patch("y", replace("y = 1", "y = 2", base_sha256=["0" * 64, right]))
    on("apply", site, catalog, "x", "y").exits(0)


@pytest.mark.parametrize("order", [("x", "whole"), ("whole", "x")])
def test_an_edit_and_an_overlay_of_one_file_both_hold(site, catalog, order):
    catalog.overlay("whole", A, "x = 1\ny = 5\n", over=SOURCE)
    on("apply", site, catalog, *order).exits(0)
    assert site.read(A) == "x = 2\ny = 5\n"


def test_an_edit_that_cannot_follow_an_overlay_names_it(site, catalog):
    catalog.overlay("whole", A, "y = 5\n", over=SOURCE)
    refused(site, catalog, "x", "whole").says("x: vllm/a.py", "as whole left it")


def test_a_patch_is_never_silently_undone(site, catalog):
    catalog.overlay("whole", A, SOURCE + "z = 0\n", requires=["x"], over=SOURCE)
    refused(site, catalog, "whole").says("whole: vllm/a.py: would undo what x")

    catalog.overlay("one", A, "x = y = 5\n", over=SOURCE)
    catalog.overlay("two", A, "x = y = 6\n", over=SOURCE)
    refused(site, catalog, "one", "two").says("two: vllm/a.py: would undo what one")

    catalog.patch("more", replace("x = 2", "x = 3"))
    refused(site, catalog, "x", "more").says('requires = ["x"]')
    catalog.patch("more", replace("x = 2", "x = 3"), requires="x")
    on("apply", site, catalog, "more").exits(0)


def test_a_later_patch_may_not_rewrite_what_upstream_has_of_a_diff(site, catalog):
    site.install({A: "first = 1\nGRID = 4096\nlast = 1\n"})
    rows = " first = 1\n-GRID = 512\n+GRID = 4096\n last = 1\n"
    catalog.write("patches/d/p.diff", f"--- a/{A}\n+++ b/{A}\n@@ -1,3 +1,3 @@\n{rows}")
    catalog.patch("d", {"diff": "p.diff"})
    catalog.patch("grid", replace("GRID = 4096", "GRID = 64"))
    refused(site, catalog, "d", "grid").says("would undo what d")
    catalog.patch("neighbour", replace("last = 1", "last = 2"))
    on("apply", site, catalog, "d", "neighbour").exits(0)


def test_an_overlay_may_not_drop_the_upstream_fix_of_a_selected_patch(site, catalog):
    site.install({A: SOURCE, "vllm/b.py": "FIX = True\n"})
    catalog.patch("p", replace("x = 1", "x = 2"), fixed_when=FIXED_WHEN)
    catalog.overlay("old", "vllm/b.py", "FIX = False\n", over="FIX = True\n")
    refused(site, catalog, "p", "old").says("would undo what p")


@pytest.mark.parametrize("command", ["apply", "revert"])
@pytest.mark.parametrize("content", ["x = 1\ny = 1\nnew = 1\n", "x = 2\ny = 1\n", None])
def test_a_reinstall_is_the_new_baseline(site, catalog, command, content):
    """Also where the new release has the very bytes of the patched file, or lacks the file."""
    on("apply", site, catalog, "x").exits(0)
    site.install({A: content} if content else {}, version="9.1.0")
    release = site.snapshot(state=False)

    on(command, site, catalog, "x").exits(1 if (command, content) == ("apply", None) else 0)
    on("revert", site, catalog).exits(0)
    assert site.snapshot() == release


def test_a_reinstall_of_the_same_release_is_patched_again(site, catalog):
    on("apply", site, catalog, "x").exits(0)
    site.install({A: SOURCE})
    assert on("apply", site, catalog, "x").json["changed"] == [A]


@pytest.mark.parametrize("command", ["apply", "revert", "status", "diff"])
def test_someones_edit_of_a_patched_file_is_not_lost(site, catalog, command):
    on("apply", site, catalog, "x").exits(0)
    site.write(A, site.read(A) + "mine = 1\n")
    refused(site, catalog, "x", command=command).says(A, "was edited after patchkit applied x")


def line_diff(catalog, name, *rows, **keys):
    old, new = (sum(row[0] != sign for row in rows) for sign in "+-")
    hunk = "".join(f"{row}\n" for row in rows)
    catalog.write(
        f"patches/{name}/p.diff", f"--- a/{A}\n+++ b/{A}\n@@ -1,{old} +1,{new} @@\n{hunk}"
    )
    catalog.patch(name, {"diff": "p.diff"}, **keys)


@pytest.mark.parametrize(
    ("rows", "later"),
    [
        (["-x = 1", "+x = 2", " y = 1"], replace("x = 2", "x = 1")),
        (["-x = 1", "+x = 2", " y = 1"], replace("x = 2", "x = None")),
        (["-x = 1", " y = 1"], {"file": A, "find": "y = 1", "insert_before": "x = 1"}),
    ],
)
def test_a_diff_is_never_silently_undone(site, catalog, rows, later):
    line_diff(catalog, "first", *rows)
    on("apply", site, catalog, "first", "y").exits(0)  # a changed context line is no harm
    catalog.patch("later", later)
    refused(site, catalog, "first", "later").says("later: vllm/a.py: would undo what first")
    catalog.patch("later", later, requires="first")
    on("apply", site, catalog, "later").exits(0)


def test_a_third_patch_is_blamed_only_for_what_it_undoes_itself(site, catalog):
    line_diff(catalog, "both", "-x = 1", "-y = 1", "+x = 2", "+y = 2")
    catalog.patch("builds", replace("x = 2", "x = 3"), requires="both")
    catalog.patch("adds", {"file": A, "append": "z = 1"})
    catalog.patch("undoes", replace("y = 2", "y = 1"))
    on("apply", site, catalog, "both", "adds", "builds").exits(0)
    on("apply", site, catalog, "builds", "adds").exits(0)
    refused(site, catalog, "builds", "undoes").says("undoes: vllm/a.py: would undo what both")


def test_no_edit_may_take_out_the_upstream_fix_of_a_selected_patch(site, catalog):
    catalog.patch("p", replace("x = 0", "x = 1"), fixed_when=[{"file": A, "find": "x = 1"}])
    on("apply", site, catalog, "p", "y").exits(0)
    refused(site, catalog, "p", "x").says("would undo what p")


def test_a_fixed_variant_loses_nothing_where_its_fixed_when_never_held(site, catalog):
    keys = {"variant": [{"versions": ">=9", "fixed": "Gone."}]}
    catalog.patch("p", replace("z = 0", "z = 1"), fixed_when=[{"file": A, "find": "z = 1"}], **keys)
    assert on("apply", site, catalog, "p", "x").exits(0).states == {"p": "fixed", "x": "applied"}

    catalog.patch("p", replace("x = 0", "x = 1"), fixed_when=[{"file": A, "find": "x = 1"}], **keys)
    refused(site, catalog, "p", "x").says("would undo what p")


def test_a_patch_that_would_apply_twice_is_a_conflict(site, catalog):
    catalog.patch(
        "p", {"file": A, "find": "x = 1", "insert_after": "z = 1"}, replace("z = 1", "z = 2")
    )
    refused(site, catalog, "p").says("[[edit]] 1 would apply a second time")


def test_an_uninstalled_package_is_forgotten(site, catalog):
    before = site.snapshot()
    site.install({"other/b.py": "b = 1\n"}, project="other")
    catalog.patch("b", replace("b = 1", "b = 2", file="other/b.py"))
    on("apply", site, catalog, "b", "x").exits(0)
    for folder in ("other", "other-9.0.0.dist-info"):
        shutil.rmtree(site.root / folder)
    on("revert", site, catalog).exits(0)
    assert site.snapshot() == before


def test_a_relative_import_is_the_same_as_its_absolute_spelling(site, catalog):
    site.install({A: "from .b import y\n", "vllm/b.py": "y = 1\n"})
    catalog.patch("p", {"file": A, "add_import": "from vllm.b import y"})
    assert on("apply", site, catalog, "p").exits(0).states == {"p": "fixed"}

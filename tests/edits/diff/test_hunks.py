"""Where a hunk goes, and how it knows its own result."""

import random

import pytest

from tests.edits.diff.helpers import (
    A,
    Repository,
    after,
    as_files,
    changes_once,
    conflicts,
    git,
    lines,
    unified,
    write_files,
)
from vllm_patchkit.edits.diff.matching import FileLines

OLD, NEW = lines("0 a b c d e f g 9"), lines("0 a b c D e f g 9")
TEXT = unified(OLD, NEW)
PAD = lines("p q r s t")


def test_a_hunk_moves():
    changes_once(TEXT, PAD + OLD, PAD + NEW)
    changes_once(TEXT, OLD[2:], NEW[2:])


def test_no_fuzz():
    [problem] = conflicts(TEXT, PAD + OLD.replace("g", "G"), "expects `g`", "`G`", "  13 | G")
    assert (problem.file, problem.line) == ("vllm/a.py", 13)


def test_several_fits():
    changes_once(TEXT, OLD + OLD, NEW + OLD)
    conflicts(TEXT, PAD + OLD + OLD, "several places", "7, 16")
    conflicts(TEXT, PAD + OLD + NEW, "16 (already changed)")


def test_equal_hunks_have_one_fit_in_order():
    changes_once(unified(OLD + OLD, NEW + NEW), PAD + OLD + OLD, PAD + NEW + NEW)


@pytest.mark.parametrize("twin", [OLD, NEW])
def test_the_twin_of_drifted_code_is_not_taken_for_it(twin):
    conflicts(TEXT, OLD.replace("d", "drift") + twin, "`drift`")


def test_anchors():
    conflicts(unified(OLD, "top\n" + OLD), PAD + OLD, "start of the file")
    conflicts(unified(OLD, OLD + "end\n"), OLD + PAD, "end of the file")
    changes_once(unified(OLD, OLD + "end\n"), PAD + OLD, PAD + OLD + "end\n")


@pytest.mark.parametrize("moved", ["", PAD])
def test_added_lines_stand_once_though_the_context_still_fits(moved):
    old, new = lines("0 a b c x y z 9"), lines("0 a b c x y z n x y z 9")
    text = (
        "--- vllm/a.py\n+++ vllm/a.py\n@@ -2,6 +2,10 @@\n a\n b\n c\n+x\n+y\n+z\n+n\n x\n y\n z\n"
    )
    changes_once(text, moved + old, moved + new)


def test_a_deletion_is_not_there_though_its_result_fits():
    old, new = lines("0 a b c x y z n x y z 9"), lines("0 a b c x y z 9")
    text = (
        "--- vllm/a.py\n+++ vllm/a.py\n@@ -2,10 +2,6 @@\n a\n b\n c\n-x\n-y\n-z\n-n\n x\n y\n z\n"
    )
    changes_once(text, old, new)
    changes_once(text, PAD + old, PAD + new)
    conflicts(text, old.replace("n", "drift"))


def test_a_deletion_without_context_is_not_there_on_drifted_code():
    conflicts(unified(OLD, OLD.replace("d\n", ""), 0), OLD.replace("d", "drift"))


def test_an_insertion_without_context_needs_its_own_file(tmp_path):
    text = Repository(tmp_path / "r", OLD, OLD.replace("d", "d\nnew")).diff("-U0")
    conflicts(text, PAD + OLD, "no context")


def test_among_equal_lines_only_the_hash_tells(tmp_path):
    old, new = "x\n" * 20, "x\n" * 21
    changes_once(Repository(tmp_path / "r", old, new).diff(), old, new)
    rows = " x\n" * 3
    head = "--- vllm/a.py\n+++ vllm/a.py\n"
    conflicts(f"{head}@@ -5,6 +5,7 @@\n{rows}+x\n{rows}", old, "too little context")
    conflicts(f"{head}@@ -5,7 +5,6 @@\n{rows}-x\n{rows}", old, "too little context")


def test_a_half_patched_file_is_completed():
    second, changed = lines("h i j k l m n o"), lines("h i j k new l m n o")
    text = unified(OLD + second, NEW + changed)
    changes_once(text, NEW + second, NEW + changed)
    changes_once(text, PAD + OLD + changed, PAD + NEW + changed)


def test_a_long_block_of_common_lines_is_compared_only_where_it_stands(monkeypatch):
    rng = random.Random(0)
    file = FileLines(b"".join(rng.choices([b"a\n", b"b\n"], k=2000)), ())
    compared = []
    has_at = file.has_at
    monkeypatch.setattr(file, "has_at", lambda *at: compared.append(at[1]) or has_at(*at))
    for first in (0, 700, 1000):
        block = file.keys[first : first + 1000]
        assert list(file.find(block, -50, 2050)) == [first]
        assert list(file.find(block, -50, 2050, backwards=True)) == [first]
    assert compared == [0, 0, 700, 700, 1000, 1000]


def test_every_problem_is_reported():
    text = unified(OLD + PAD + OLD, NEW + PAD + NEW) + TEXT.replace("a.py", "b.py")
    assert len(conflicts(text, (OLD + PAD + OLD).replace("d", "drift"))) == 3


def test_many_moved_hunks_in_a_long_file_of_equal_lines():
    same, rows = "x\n" * 100, " x\n" * 3
    hunks = (f"@@ -{n * 101 + 98},7 +1,7 @@\n{rows}-{n}\n+{n}!\n{rows}" for n in range(2000))
    old, new = ("".join(f"x\n{same}{n}{mark}\n" for n in range(2000)) + same for mark in ("", "!"))
    changes_once("--- vllm/a.py\n+++ vllm/a.py\n" + "".join(hunks), old, new)


NO_CHANGE = TEXT.replace("+D", "+d")


@pytest.mark.parametrize("target", [OLD, PAD + OLD, PAD + OLD + OLD, NEW, PAD])
def test_a_hunk_that_adds_what_it_deletes_must_fit_as_in_git(tmp_path, target):
    write_files(tmp_path, target)
    git_accepts = git(tmp_path, "apply", input=NO_CHANGE.encode(), check=False).returncode == 0
    assert git_accepts == (OLD in target)
    assert (tmp_path / A).read_text() == target
    if git_accepts:
        assert after(NO_CHANGE, target) == as_files(target)
    else:
        conflicts(NO_CHANGE, target, "does not fit")


def test_a_hunk_that_adds_what_it_deletes_leaves_the_others_alone():
    rest, changed = lines("h i j k l m n o"), lines("h i j k L m n o")
    text = unified(OLD + rest, NEW + changed).replace("+D", "+d")
    changes_once(text, OLD + rest, OLD + changed)
    changes_once(text, PAD + OLD + OLD + rest, PAD + OLD + OLD + changed)

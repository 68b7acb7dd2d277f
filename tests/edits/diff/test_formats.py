"""The same change, as each tool writes it."""

import subprocess

import pytest

from tests.edits.diff.helpers import (
    A,
    Repository,
    applied,
    changes_once,
    conflicts,
    git,
    lines,
    unified,
    write_files,
)
from vllm_patchkit.edits import diff
from vllm_patchkit.edits.diff import Diff
from vllm_patchkit.runtime.errors import UsageError
from vllm_patchkit.runtime.files import File

OLD, NEW = lines("a b _ c d e _ _ f"), lines("a b _ c D e _ _ f")
PLAIN = unified(OLD, NEW)
BEFORE = {A: OLD, "vllm/gone.py": "g\n", "vllm/é b.txt": b"caf\xe9\n\x0c\rx"}
AFTER = {A: NEW, "vllm/sub/new.py": "n\n", "vllm/é b.txt": b"caf\xe9\n\x0c\ry"}
HEAD = f"--- a/{A}\n+++ b/{A}\n"
GIT = f"diff --git a/{A} b/{A}\n"


@pytest.mark.parametrize(
    "command",
    [
        "diff HEAD^",
        "diff -U0 HEAD^",
        "diff --full-index HEAD^",
        "diff --no-prefix HEAD^",
        "diff -D HEAD^",
        "-c diff.mnemonicPrefix=true diff HEAD^",
        "-c core.quotePath=false diff HEAD^",
        "-c diff.suppressBlankEmpty=true diff HEAD^",
        "show --stat -p",
        "format-patch -1 --stdout",
        "format-patch -1 --stdout --no-stat",
        "format-patch -1 --stdout --cover-letter --base=HEAD^",
    ],
)
def test_git(tmp_path, command):
    text = Repository(tmp_path / "r", BEFORE, AFTER).output(*command.split())
    changes_once(text, BEFORE, AFTER)
    changes_once(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), BEFORE, AFTER)


@pytest.mark.parametrize(
    ("old", "new", "within"),
    [
        ("old", "new", ""),
        ("x/vllm-1", "y/mine", ""),
        ("old", "new", "/vllm"),
        ("{0}/one", "{0}/two", ""),
    ],
)
@pytest.mark.parametrize("tool", ["diff -ruN", "git diff --no-index"])
def test_two_folders(tmp_path, tool, old, new, within):
    old, new = old.format(tmp_path), new.format(tmp_path)
    write_files(tmp_path / old, BEFORE)
    write_files(tmp_path / new, AFTER)
    command = [*tool.split(), old + within, new + within]
    made = subprocess.run(command, cwd=tmp_path, capture_output=True, env={"TZ": "XXX+3:30"})
    changes_once(made.stdout, BEFORE, AFTER)


@pytest.mark.parametrize(
    "names",
    [
        (A, A),
        (f"./{A}", f"./{A}"),
        (f"{A}.orig\t2026-01-01 10:00:00.1 +0000", f"{A}\t2026-01-02 10:00:00.1 +0000"),
        (f"{A} 2026-01-01 10:00:00", f"{A}.new 2026-01-02 10:00:00"),
        (f"{A}\t1970-01-01 00:00:00.000 +0000", A),
        ("vllm.orig/a.py", A),
        ("/tmp/a.py", A),
        (A, "/tmp/edited.py"),
        (f"/usr/lib/python3/dist-packages/{A}", "/tmp/a.py"),
        (f"/v/lib/site-packages/{A}.bak", f"/v/lib/site-packages/{A}"),
        (f"a/usr/lib/site-packages/{A}", f"b/usr/lib/site-packages/{A}"),
        (f"a/python/{A}", f"b/python/{A}"),
        (f"a/src/{A}", f"b/src/{A}"),
    ],
)
def test_names(names):
    text = unified(OLD, NEW, names=names)
    assert Diff("p.diff", text.encode()).files == (A,)
    changes_once(text, OLD, NEW)


@pytest.mark.parametrize("cut", [lambda t: t, str.rstrip, lambda t: t.rstrip() + "\n"])
def test_blank_context_that_an_editor_stripped(cut):
    changes_once(cut(PLAIN.replace("\n \n", "\n\n").replace("\n \n", "\n\n")), OLD, NEW)


def test_lost_context_that_was_not_blank_is_refused():
    old, new = lines("a b c d e f g"), lines("a b c D e f g")
    conflicts(unified(old, new).removesuffix(" g\n"), old, "truncated")


def test_a_diff_cut_within_its_last_line_is_known_by_its_hash(tmp_path):
    text = Repository(tmp_path / "r", "a\n", "a\nlong\n").diff()
    changes_once(text[:-1], "a\n", "a\nlong\n")
    conflicts(text[:-2], "a\n", "truncated")


def test_a_git_line_that_stands_twice(tmp_path):
    text = Repository(tmp_path / "r", OLD, NEW).diff()
    changes_once(text.splitlines(keepends=True)[0] + text, OLD, NEW)


def test_a_commit_message_that_looks_like_a_diff(tmp_path):
    message = f"Subject\n\n---\n{GIT}{unified(OLD, 'wrong')}\n\n@@ -1 +1 @@\n- item"
    repository = Repository(tmp_path / "r", OLD, NEW, message=message)
    changes_once(repository.output("format-patch", "-1", "--stdout"), OLD, NEW)


def test_a_series_goes_on_from_any_of_its_commits(tmp_path):
    versions = [
        {A: OLD},
        {A: NEW, "vllm/n.py": "1\n", "vllm/t.py": "t\n"},
        {A: NEW.replace("D", "DD"), "vllm/n.py": "2\n"},
        {"vllm/b.py": NEW.replace("D", "DDD"), "vllm/n.py": "2\n3\n"},
    ]
    text = Repository(tmp_path / "r", *versions).output("format-patch", "-3", "--stdout")
    for version in versions:
        changes_once(text, version, versions[-1])


def test_diffs_that_were_joined():
    last = NEW.replace("D", "E")
    changes_once(PLAIN + unified(NEW, last), OLD, last)


def test_line_ends_and_bom_of_the_target_stay():
    old, new = lines("a b c"), lines("top a B c end")
    for dress in (lambda t: t.replace("\n", "\r\n")), (lambda t: "\ufeff" + t):
        changes_once(unified(old, new), dress(old), dress(new))
    changes_once(unified("a\nb\n", "a\nb\nc\n"), "a\nb\r\n", "a\nb\r\nc\r\n")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a\r\nb\r\n", "a\nb\n"),
        ("a\nb\n", "a\r\nb\r\n"),
        ("a\r\nb\r\n", "a\r\nc\r\n"),
        ("a\n", "\ufeffa\n"),
        ("\ufeffa\n", "a\n"),
        ("a\nb", "a\nb\n"),
        ("a\nb\n", "a\nb"),
        ("a\n", ""),
        ("", "a"),
        ("-- \n", "++ x\n"),
    ],
)
def test_odd_changes_are_carried_out(tmp_path, old, new):
    changes_once(Repository(tmp_path / "r", old, new).diff(), old, new)


def test_only_the_execute_bits_change(tmp_path):
    text = Repository(tmp_path / "r", File(b"x\n"), File(b"x\n", 0o755)).diff()
    changed = applied(text, File(b"x\n", 0o440, (7, 8))).changes[A]
    assert (changed.mode, changed.owner) == (0o550, (7, 8))
    changes_once(git(tmp_path / "r", "diff", "-R", "HEAD^").stdout, changed, File(b"x\n", 0o440))


@pytest.mark.parametrize(
    ("text", "line", "phrase"),
    [
        (" \n", 1, "empty"),
        ("Not Found\n", 1, "no unified diff"),
        ("\n<!DOCTYPE html>\n" + PLAIN, 1, "HTML"),
        (PLAIN.encode("utf-16"), 1, "UTF-16"),
        (f"\x1b[1m{GIT}", 1, "colour"),
        (f"diff --cc {A}\n", 1, "combined"),
        (f"*** {A}\n--- {A}\n***************\n*** 1 ****\n", 3, "context diff"),
        (HEAD, 2, "truncated"),
        (GIT, 1, "truncated"),
        (f"{GIT}index 1234567..89abcde 100644\n", 1, "truncated"),
        (f"{GIT}new file mode 100644\nindex 0000000..89abcde\n", 1, "truncated"),
        (f"{PLAIN}--- a/vllm/b.py\n", 12, "truncated"),
        (f"{HEAD}@@ -1,2 +1,2 @@\n a\n-b\n", 3, "truncated"),
        (f"{HEAD}@@ -1 +1 @@\n-a\n+b\n+c\n", 6, "ends before"),
        (f"{HEAD}@@ -1,3 +1,3 @@\n-a\n+b\n{GIT}", 6, "does not fit"),
        (f"{HEAD}@@\n-a\n+b\n", 3, "hunk header"),
        ("@@ -1 +1 @@\n-a\n+b\n", 1, "no `---`"),
        (PLAIN.replace(A, "vllm/../../x.py"), 1, "leaves site-packages"),
        (PLAIN.replace(f"a/{A}", "../x.py"), 1, "leaves site-packages"),
        (unified(OLD, NEW, names=("/etc/x", "/etc/x")), 1, "absolute"),
        (PLAIN.replace(A, "vllm-1.dist-info/RECORD"), 1, "installer"),
    ],
)
def test_refused(text, line, phrase):
    with pytest.raises(UsageError, match=phrase) as caught:
        Diff("p.diff", text if isinstance(text, bytes) else text.encode()).parse()
    assert [(p.file, p.line) for p in caught.value.problems] == [("p.diff", line)]


def test_the_size_limit():
    with pytest.raises(UsageError, match="64 MiB"):
        Diff("p.diff", b"x" * (diff.LARGEST_DIFF + 1)).parse()

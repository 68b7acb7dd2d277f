"""new --from-diff keeps what a diff says about itself, and names the files that it leaves out."""

import tomllib

import pytest

from tests.authoring.conftest import FILES
from tests.support.cli import patchkit, run
from tests.support.sites import Site
from tests.support.system import needs

A = "vllm/a.py"
DIFF = f"--- a/{A}\n+++ b/{A}\n@@ -1,2 +1,2 @@\n def f():\n-    return 1\n+    return 2\n"
KERNEL = "--- a/vllm/sub/k.cu\n+++ b/vllm/sub/k.cu\n@@ -1 +1 @@\n-one;\n+two;\n"
WHY = "Return two. One is wrong:\n- see vLLM PR #12\n\nFrom: https://example.org/bug"
LINKS = ["https://github.com/vllm-project/vllm/pull/12", "https://example.org/bug"]


def description(patch):
    return patch["summary"], patch.get("why"), patch.get("upstream")


@pytest.mark.parametrize(
    "text",
    [
        f"{WHY}\n\n{DIFF}",
        f"{WHY}\n{KERNEL}",
        f"\ufeff{WHY}\n\n{DIFF}".replace("\n", "\r\n"),
        "".join(f"# {line}\n" for line in WHY.split("\n")) + DIFF,
        f"Index: {A}\n{'=' * 67}\n{DIFF}\n{WHY}\n{KERNEL}",
    ],
    ids=["rewrite", "diff", "crlf", "comments", "between files"],
)
def test_the_text_around_the_changes_is_kept(new, saved, text):
    new("--from-diff", "-", input=text.encode())
    assert description(saved()) == ("Return two", WHY, LINKS)


def test_a_diff_without_text_is_named_after_its_file(new, saved):
    text = f"Only in b/tests: x.py\ndiff -ru a/{A} b/{A}\n{DIFF}"
    new("--from-diff", "-", input=text.encode())
    assert description(saved()) == ("The changes of stdin", None, None)


def test_a_subject_alone_is_no_reason(new, saved):
    new("--from-diff", "-", input=f"Subject: [PATCH] Return two\n\n{DIFF}".encode())
    assert description(saved()) == ("Return two", None, None)


def test_the_options_come_before_the_header(new, saved):
    words = ["--summary", "Mine", "--why", "It fails.", "--upstream", "https://example.org/1"]
    new("--from-diff", "-", *words, input=f"{WHY}\n{DIFF}".encode())
    assert description(saved()) == ("Mine", "It fails.", ["https://example.org/1", *LINKS])


@needs("git")
@pytest.mark.parametrize(
    "command", ["format-patch --stdout -2", "log -p --reverse -2", "log -p --stat --reverse -2"]
)
def test_commit_messages_are_kept_without_what_git_adds(new, saved, tmp_path, command):
    clone = Site(tmp_path / "clone").install(FILES)

    def git(*words):
        identity = ["-c", "user.name=Zoë", "-c", "user.email=zoe@example.org"]
        return run("git", *identity, *words, cwd=clone.root).exits(0).raw

    def commit(message):
        git("add", ".")
        git("commit", "-m", message)

    git("init")
    commit("Start")
    subject = "[Bugfix] Return two → not one, " + "and go on " * 7 + "to a second line"
    clone.write(A, "def f():\n    return 2\n")
    clone.write("tests/data.bin", b"\0data")
    commit(f"{subject}\n\nSee vLLM PR #12.\n\nSigned-off-by: Zoë <zoe@example.org>")
    (clone.root / "vllm/old.py").rename(clone.root / "vllm/moved.py")
    commit("Move it")

    new("--from-diff", "-", input=git(*command.split()))
    assert description(saved()) == (subject, f"{subject}\n\nSee vLLM PR #12.\n\nMove it", LINKS[:1])


@pytest.mark.parametrize(
    "start",
    [
        f"commit {'a' * 40}\nAuthor: Z <z@example.org>\nDate:   Mon\n\n    ",
        f"From {'a' * 40} Mon\nFrom: Z <z@example.org>\nSubject: [PATCH] ",
    ],
    ids=["show", "format-patch"],
)
@pytest.mark.parametrize(("path", "links"), [(A, LINKS[:1]), ("flashinfer/a.py", None)])
def test_the_number_after_a_subject_is_vllms_pull_request(new, site, saved, start, path, links):
    site.install({"flashinfer/a.py": FILES[A]}, project="flashinfer_python")
    text = f"{start}Return two (#12)\n\n    As in step (#3)\n\n{DIFF.replace(A, path)}"
    new("--from-diff", "-", input=text.encode())
    assert saved().get("upstream") == links


def test_each_diff_of_a_folder_keeps_its_own_header(new, catalog, tmp_path):
    folder = Site(tmp_path / "diffs")
    folder.write("a.patch", f"First\n{DIFF}")
    folder.write("b.patch", f"Second\n{KERNEL}")
    new("--from-diff", folder)
    files = sorted(catalog.root.glob("patches/*/patch.toml"))
    assert [tomllib.loads(file.read_text())["summary"] for file in files] == ["First", "Second"]


def test_patch_toml_names_every_file_that_is_left_out(new, catalog):
    paths = [f"tests/t{number}.py" for number in range(7)]
    text = DIFF + "".join(DIFF.replace(A, path) for path in paths)
    new("--from-diff", "-", input=text.encode()).says("and 2 more")
    toml = (catalog.root / "patches/p/patch.toml").read_text()
    assert all(f"#     {path}\n" in toml for path in paths)


def test_the_header_and_those_files_outlast_a_conflict(new, site, catalog, saved, tmp_path):
    base = Site(tmp_path / "base").install(FILES)
    site.install({**FILES, A: "def f():\n    return 3\n"})
    work = Site(tmp_path / "work")
    text = f"{WHY}\n{DIFF}{DIFF.replace(A, 'tests/t.py')}"
    new("--from-diff", "-", "--base", base, "--work", work, input=text.encode(), code=1)
    work.write(A, "def f():\n    return 4\n")
    patchkit("port", "--continue", "--work", work).exits(0)
    assert description(saved()) == ("Return two", WHY, LINKS)
    assert "#     tests/t.py\n" in (catalog.root / "patches/p/patch.toml").read_text()

"""new --from-diff and --from-pr"""

import json
import time

import pytest

from tests.support.cli import patchkit
from tests.support.github import HEAD, LINK, PULL, pull_request
from tests.support.servers import Answer
from tests.support.sites import Site

A, PATCHED = "vllm/a.py", "def f():\n    return 2\n"


def diff_of(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n".encode()


DIFF = f"--- a/{A}\n+++ b/{A}\n@@ -1,2 +1,2 @@\n def f():\n-    return 1\n+    return 2\n".encode()
KERNEL = diff_of("vllm/sub/k.cu", "one;", "two;")


def test_a_diff_is_split_into_rewrites_and_the_rest(new, saved, replayed):
    text = DIFF + KERNEL + diff_of("tests/t.py", "a", "b")
    new("--from-diff", "-", "--summary", "Mine", input=text).says("left out: tests/t.py")
    finds = [edit.get("find") for edit in saved()["edit"]]
    assert (saved()["summary"], finds) == ("Mine", ["def f():\n    return 1", None])
    assert (replayed().read(A), replayed().read("vllm/sub/k.cu")) == (PATCHED, "two;\n")


def test_a_diff_without_a_rewrite_is_kept_as_given(new, catalog, saved):
    text = KERNEL + diff_of("csrc/x.cu", "a", "b")
    new("--from-diff", "-", input=text, code=1).says("needs a rebuild", "--exclude 'csrc/**'")
    new("--from-diff", "-", "--exclude", "csrc/**", input=text)
    assert saved()["edit"] == [{"diff": "change.diff", "exclude": ["csrc/**"]}]
    assert (catalog.root / "patches/p/change.diff").read_bytes() == text


@pytest.mark.parametrize(
    ("words", "text", "code", "reason"),
    [
        (["--from-diff", "-"], b"", 2, "empty"),
        (["--from-diff", "-"], DIFF.replace(b"return 1", b"return 0"), 1, A),
        (["--from-diff", "-"], diff_of("vllm/sub/k.cu", "zero;", "one;"), 1, "already in"),
        (["--from-diff", "absent.diff"], b"", 2, "does not exist"),
        (["--from-diff", "-", "--from-edits"], b"", 2, "exactly one source"),
        ([], b"", 2, "exactly one source"),
        (["--from-pr", "main"], b"", 2, "is no pull request"),
    ],
)
def test_a_wrong_source_gives_no_patch(new, words, text, code, reason):
    new(*words, input=text, code=code).says(reason)


def test_a_catalog_is_started_and_a_patch_is_never_overwritten(site, tmp_path):
    words = ["new", "p", "--target", site, "--catalog", tmp_path / "a/b", "--from-diff", "-"]
    patchkit(*words, input=DIFF).exits(0).says("a/b/patches/p/patch.toml")
    patchkit(*words, input=KERNEL).exits(2).says("is there already")


@pytest.fixture
def github(server, monkeypatch):
    monkeypatch.setenv("PATCHKIT_GITHUB_API", server.url)
    monkeypatch.setenv("GITHUB_TOKEN", "secret")
    return server


def test_a_pull_request_is_stored_with_its_title_link_and_head(
    new, github, saved, catalog, replayed
):
    title = '[Bugfix] "quotes" \\ and\nlines'
    github.serve(PULL, pull_request(DIFF, title))
    assert "secret" not in new("--from-pr", f"{LINK}/files").text
    assert {headers["Authorization"] for _, headers in github.requests} == {"Bearer secret"}
    github.stop()

    assert (saved()["summary"], saved()["upstream"]) == (title, [LINK, f"{LINK}/commits/{HEAD}"])
    assert (catalog.root / "patches/p/pr-123.diff").read_bytes() == DIFF
    assert replayed().read(A) == PATCHED


@pytest.mark.parametrize(
    ("link", "reason"),
    [
        (LINK.replace("github.com", "git.example.org"), "PATCHKIT_GITHUB_API"),
        (f"{LINK}/files/{'c' * 40}..{HEAD}", "names some of its commits"),
    ],
)
def test_a_link_to_something_else_does_not_give_the_pull_request(new, github, link, reason):
    github.serve(PULL, pull_request(DIFF))
    new("--from-pr", link, code=2).says(reason)


SHA = "c1" * 20
COMMIT = f"https://github.com/vllm-project/vllm/commit/{SHA}"


def commit(request):
    message = "[Bugfix] Return more (#47589)\n\nIt was too little.\n\nSigned-off-by: A <a@b.c>"
    about = {"sha": SHA, "html_url": COMMIT, "commit": {"message": message}}
    about["parents"] = [{"sha": "d" * 40}]
    return Answer(DIFF if "diff" in request.headers["Accept"] else json.dumps(about).encode())


@pytest.mark.parametrize("name", [COMMIT, f"{COMMIT}.patch", SHA, f"{LINK}/commits/{SHA}#r1"])
def test_a_commit_is_taken_with_its_message(new, github, saved, replayed, name):
    github.serve(f"/repos/vllm-project/vllm/commits/{SHA}", commit)
    new("--from-pr", name)
    assert saved()["summary"] == "[Bugfix] Return more (#47589)"
    assert saved()["why"].endswith("It was too little.")
    assert saved()["upstream"] == [LINK.replace("123", "47589"), COMMIT]
    assert replayed().read(A) == PATCHED


def test_a_commit_that_does_not_fit_is_merged_from_its_parent(new, github, site, monkeypatch):
    github.serve(f"/repos/vllm-project/vllm/commits/{SHA}", commit)
    github.serve(f"/vllm-project/vllm/{'d' * 40}/{A}", Answer(site.read(A).encode()))
    monkeypatch.setenv("PATCHKIT_GITHUB_RAW", github.url)
    site.install({A: "def f():\n    print()\n    return 1\n"})
    new("--from-pr", COMMIT, "--keep-diff", code=1).says("cannot be kept")
    new("--from-pr", COMMIT).says("it was merged")


@pytest.mark.parametrize(
    ("version", "words"),
    [
        ("9.1.0", "the older target lacks this file"),
        ("9.0.0", "the target lacks this file"),
        ("8.0.0", "upstream deleted the file"),
    ],
)
def test_a_file_that_only_the_base_has(new, site, tmp_path, version, words):
    base = Site(tmp_path / "base").install({A: site.read(A)}, version)
    site.install({})
    work = ["--work", tmp_path / "work"]
    new("--from-diff", "-", "--base", base, *work, input=DIFF, code=1).says(words)


@pytest.mark.parametrize(("version", "name"), [("9.1.0", "older target"), ("9.0.0", "target")])
def test_a_merge_does_not_take_the_target_for_the_newer_build(new, site, tmp_path, version, name):
    base = Site(tmp_path / "base").install({A: site.read(A)}, version)
    site.install({A: "def f():\n    return 0\n"})
    work = ["--work", tmp_path / "work"]
    result = new("--from-diff", "-", "--base", base, *work, input=DIFF, code=1)
    result.says(f"the {name} has other code here", f"from the diff's base to the {name}:")
    assert "upstream" not in result.err
    assert "<<<<<<< the target\n" in (tmp_path / "work" / A).read_text()


def test_a_kept_diff_is_saved_as_it_came_with_its_symptoms(new, saved, catalog, tmp_path):
    text = b"A note.\n\n" + DIFF
    new("--from-diff", "-", "--keep-diff", "--symptom", 'no "2"', "--symptom", "b", input=text)
    assert (saved()["edit"], saved()["symptoms"]) == ([{"diff": "change.diff"}], ['no "2"', "b"])
    assert (catalog.root / "patches/p/change.diff").read_bytes() == text
    (tmp_path / "job.log").write_text('error: no "2"\n')
    patchkit("explain", tmp_path / "job.log", "--catalog", catalog).exits(0).says("cause: p")


def test_a_target_without_vllm_gets_the_option_for_other_servers(catalog, tmp_path):
    other = Site(tmp_path / "other")
    other.write("sglang/__init__.py", "")
    words = ["new", "p", "--target", other, "--catalog", catalog, "--from-diff", "-"]
    patchkit(*words, input=DIFF).exits(4).says("holds no vLLM", "--package sglang")


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("header", ["retry-after", "x-ratelimit-reset"])
def test_a_short_rate_limit_is_waited_out_and_a_long_one_is_named(new, github, status, header):
    def limited(seconds):
        value = seconds
        if header == "x-ratelimit-reset":
            value += int(time.time())
        return Answer(status=status, headers={header: value, "x-ratelimit-remaining": 0})

    github.serve(PULL, limited(3000))
    new("--from-pr", "123", code=4).says("rate limit", "GITHUB_TOKEN")
    github.serve(PULL, limited(0), pull_request(DIFF))
    new("--from-pr", "123")


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ([Answer(status=404)], "no such pull request"),
        ([Answer(status=401)], "does not accept the token"),
        ([Answer(b"<html>")], "does not describe a pull request"),
        ([pull_request(DIFF), Answer(status=406)], "--from-diff"),
        ([pull_request(DIFF)] * 2 + [pull_request(DIFF, head="c" * 40)], "was pushed meanwhile"),
    ],
)
def test_githubs_refusals_are_explained(new, github, answers, reason):
    github.serve(PULL, *answers)
    new("--from-pr", "123", code=4).says(reason)

"""new --from-edits, --from-diff and --from-pr"""

import time

import pytest

from tests.operations.new.conftest import FILES
from tests.support.catalogs import replace
from tests.support.cli import on, patchkit
from tests.support.github import HEAD, LINK, PULL, pull_request
from tests.support.servers import Answer
from tests.support.sites import Site

A, PATCHED = "vllm/a.py", "def f():\n    return 2\n"


def diff_of(path, old, new):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n-{old}\n+{new}\n".encode()


DIFF = f"--- a/{A}\n+++ b/{A}\n@@ -1,2 +1,2 @@\n def f():\n-    return 1\n+    return 2\n".encode()
KERNEL = diff_of("vllm/sub/k.cu", "one;", "two;")


def test_edits_take_their_originals_from_the_stored_baseline(new, site, catalog, replayed):
    catalog.patch("x", replace("return 1", "return 2"))
    on("apply", site, catalog, "x").exits(0)
    site.write(A, PATCHED + "\n\ndef g():\n    return 3\n")
    site.write("vllm/new.py", "new = 1\n")
    site.write("vllm/a.py~", "")
    (site.root / "vllm/kernel.so").unlink()

    result = new("--from-edits").says("includes what patchkit has applied here: x", "kernel.so")
    result.says("left out: vllm/a.py~")
    fresh = replayed()
    assert [fresh.read(path) for path in (A, "vllm/new.py")] == [site.read(A), "new = 1\n"]
    assert [(fresh.root / f"vllm/{name}").exists() for name in ("a.py~", "kernel.so")] == [
        False,
        True,
    ]


def test_edits_need_the_very_originals(new, site, tmp_path, replayed):
    new("--from-edits", code=1).says("no installed file differs")
    site.write(A, PATCHED)
    (site.root / "vllm/old.py").unlink()
    new("--from-edits", code=4, env={"PIP_NO_INDEX": "1"}).says("pypi:9.0.0", "--base")

    base = Site(tmp_path / "base").install({**FILES, A: "def f():\n    return 0\n"})
    new("--from-edits", "--base", base, code=1).says("is not the file that was installed")
    new("--from-edits", "--base", base.install(FILES))
    assert not (replayed().root / "vllm/old.py").exists()


B, OLD_B, NEW_B = "flashinfer/b.py", "def g():\n    return 1\n", "def g():\n    return 2\n"


@pytest.fixture
def flashinfer(site, tmp_path, monkeypatch):
    """Installs FlashInfer too, and puts both projects' wheels where pip finds them."""
    files = {B: OLD_B, "flashinfer/k.so": b"\0"}
    site.install(files, "0.6.12", project="flashinfer_python")
    (tmp_path / "wheels").mkdir()
    Site(tmp_path / "v").install(FILES).as_wheel(tmp_path / "wheels/vllm-9.0.0-py3-none-any.whl")
    wheel = tmp_path / "wheels/flashinfer_python-0.6.12-py3-none-any.whl"
    Site(tmp_path / "f").install(files, "0.6.12", project="flashinfer_python").as_wheel(wheel)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")


@pytest.mark.parametrize("path", [B, "flashinfer/new.cu", "flashinfer/k.so"])
def test_edits_of_another_package_are_taken_or_excluded(new, site, flashinfer, path):
    site.write(path, NEW_B)
    new("--from-edits", code=1).says(path, "--package flashinfer", "--exclude 'flashinfer/**'")
    site.write(A, PATCHED)
    new("--from-edits", code=1).says(path)
    assert new("--from-edits", "--package", "flashinfer", "--json").json["changed"] == [path, A]


def test_excluded_edits_of_another_package_are_named(new, site, flashinfer):
    site.write(A, PATCHED)
    (site.root / B).unlink()
    result = new("--from-edits", "--exclude", "flashinfer/**", "--json").says(f"left out: {B}")
    assert result.json["changed"] == [A]


def test_what_patchkit_or_a_second_wheel_wrote_is_no_edit(new, site, catalog, flashinfer):
    catalog.patch("x", replace("return 1", "return 2", file=B))
    on("apply", site, catalog, "x").exits(0)
    site.install({"shared/__init__.py": "one"}, project="one")
    site.install({"shared/__init__.py": "two"}, project="two")
    site.install({"pip/__init__.py": ""}, project="pip").write("pip/__init__.py", "patched")
    site.write(A, PATCHED)
    assert new("--from-edits", "--json").json["changed"] == [A]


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
        (f"{LINK}/commits/{'c' * 40}", "names some of its commits"),
        (f"{LINK}/files/{'c' * 40}..{HEAD}", "names some of its commits"),
    ],
)
def test_a_link_to_something_else_does_not_give_the_pull_request(new, github, link, reason):
    github.serve(PULL, pull_request(DIFF))
    new("--from-pr", link, code=2).says(reason)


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

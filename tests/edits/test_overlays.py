"""Overlays: downloads, their checks and their cache."""

import hashlib
import time

import pytest

from tests.support.catalogs import replacing
from tests.support.cli import on
from tests.support.servers import Answer

A, BODY = "vllm/a.py", b"def new():\n    return (1, 2)\n"
OLD = "old = 1\n"
SHA256 = hashlib.sha256(BODY).hexdigest()
NO_LENGTH = {"Content-Length": None}
GITHUB_PATH = f"/me/fork/{'a' * 40}/{A}"


@pytest.fixture
def site(site, catalog, server, monkeypatch):
    monkeypatch.setenv("PATCHKIT_GITHUB_RAW", server.url + "/")
    catalog.patch(
        "pinned",
        {"file": A, "overlay": server.url + GITHUB_PATH, "sha256": SHA256, **replacing(OLD)},
    )
    catalog.patch(
        "by-commit", {"file": A, "overlay": f"github:me/fork@{'A' * 40}", **replacing(OLD)}
    )
    return site.install({A: OLD})


def test_a_local_overlay_creates_folders_that_revert_removes(site, catalog):
    before = site.snapshot()
    catalog.overlay("new", "vllm/deep/er/new.py", BODY)
    on("apply", site, catalog, "new").exits(0)
    assert site.read("vllm/deep/er/new.py") == BODY.decode()
    on("revert", site, catalog).exits(0)
    assert site.snapshot() == before


@pytest.mark.parametrize(
    ("file", "reason"), [("flashinfer/x.py", "not installed"), ("vllm/a.py/x.py", "is a file")]
)
def test_an_overlay_with_nowhere_to_go_is_a_conflict(site, catalog, file, reason):
    catalog.overlay("new", file, BODY)
    on("apply", site, catalog, "new").exits(1).says(reason)


def test_a_source_pinned_by_commit_alone_prints_the_line_to_add(site, catalog, server):
    server.serve(GITHUB_PATH, BODY)
    assert f'sha256 = "{SHA256}"' in on("apply", site, catalog, "by-commit").exits(0).err


def test_a_hash_or_chunks_show_that_an_answer_without_a_length_is_whole(site, catalog, server):
    server.serve(GITHUB_PATH, Answer(BODY, headers=NO_LENGTH))
    on("status", site, catalog, "pinned").exits(0)
    chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY)
    chunked = {**NO_LENGTH, "Transfer-Encoding": "chunked"}
    server.serve(GITHUB_PATH, Answer(chunks, headers=chunked))
    on("apply", site, catalog, "by-commit").exits(0)
    assert site.read(A) == BODY.decode()


def test_a_pinned_overlay_that_is_there_is_not_downloaded(site, catalog, server):
    site.install({A: BODY})
    assert on("apply", site, catalog, "pinned").states == {"pinned": "fixed"}
    assert server.requests == []


@pytest.mark.parametrize(
    ("patch", "answer", "code", "reason"),
    [
        ("by-commit", Answer(b"<!DOCTYPE html><p>Sign in"), 4, "HTML page"),
        ("pinned", Answer(b"<html>Sign in"), 4, "HTML page"),
        ("by-commit", Answer(BODY, cut_at=5), 4, "cut short"),
        ("by-commit", Answer(BODY[:-4]), 4, "cut short"),
        ("by-commit", Answer(b"half = 1\n", headers=NO_LENGTH), 4, "cut short"),
        ("pinned", Answer(BODY + b"#\n"), 1, f"expects {SHA256}"),
        ("pinned", Answer(status=404), 4, "404"),
        ("pinned", Answer(status=503), 4, "4 attempts"),
        ("pinned", Answer(status=429, headers={"Retry-After": 3600}), 4, "3600 s"),
        ("pinned", Answer(headers={"Content-Length": 1 << 40}), 4, "limit of 64 MiB"),
    ],
)
def test_a_bad_download_is_refused_and_not_cached(
    site, catalog, server, tmp_path, patch, answer, code, reason
):
    before = site.snapshot()
    server.serve(GITHUB_PATH, answer)
    on("apply", site, catalog, patch).exits(code).says(reason)
    assert site.snapshot() == before
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("status", [429, 503])
def test_a_retry_waits_as_long_as_the_server_asks(site, catalog, server, status):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return Answer(BODY) if times[1:] else Answer(status=status, headers={"Retry-After": 1})

    server.serve(GITHUB_PATH, answer)
    on("apply", site, catalog, "pinned").exits(0)
    assert times[1] - times[0] >= 1


def test_a_damaged_or_unusable_cache_only_costs_a_download(site, catalog, server, tmp_path):
    server.serve(GITHUB_PATH, BODY)
    on("diff", site, catalog, "pinned").exits(0)
    [entry] = (tmp_path / "cache/downloads").iterdir()
    entry.write_bytes(entry.read_bytes()[:-3])
    on("diff", site, catalog, "pinned").exits(0)
    on("apply", site, catalog, "pinned", env={"PATCHKIT_CACHE": "/dev/null/no"}).exits(0)
    assert (len(server.requests), site.read(A)) == (3, BODY.decode())


def test_no_token_reaches_the_log(site, catalog, server):
    url = server.url.replace("//", "//me:secret1@") + "/gone?token=secret2"
    catalog.patch("p", {"file": A, "overlay": url, "sha256": SHA256})
    assert "secret" not in on("apply", site, catalog, "p").exits(4).text

"""The shipped manifests, on builds that have the images' identities."""

import re

import pytest

from tests.support.builds import ARM_IMAGE, NVFP4_FILES, X86_IMAGE, as_image_build, serve_nvfp4
from tests.support.cli import CHECKOUT, patchkit
from tests.support.sites import MNNVL, MSA, Site

TAG_0618 = "vllm/vllm-openai:minimax-m3-0618-x86_64-cu130"
TAG_8B00F41 = "vllm/vllm-openai:vllm-minimax-m3-perf-x86_64-13.0.1-8b00f41"
NIGHTLY = "vllm/vllm-openai:nightly-93d8f834dd8acf33eb0e2a75b2711b628cb6e226"
NIGHTLY_4080 = "vllm/vllm-openai:nightly-4080263bb2c5d10deac17aaeb88e0823bc35bca9"
NVFP4 = "patches/minimax-m3-nvfp4/patch.toml"


@pytest.mark.parametrize(
    ("commit", "arch", "options", "matched_by", "changed"),
    [
        ("7a672233e", "aarch64", [], "commit", [MNNVL, MSA]),
        ("7a672233e", "x86_64", [], "commit", [MSA]),
        ("7a672233e", "aarch64", ["--image", ARM_IMAGE], "image+commit", [MNNVL, MSA]),
        ("7a672233e", "x86_64", ["--image", X86_IMAGE], "image+commit", [MSA]),
        ("123456789", "x86_64", ["--image", TAG_0618], "image", [MSA]),
        ("8b00f41aa", "x86_64", ["--image", TAG_8B00F41, "--profile=nvfp4"], "image+commit", []),
        ("93d8f834d", "x86_64", ["--image", NIGHTLY, "--profile=nvfp4"], "image+commit", []),
        ("93d8f834d", "x86_64", ["--profile=mnnvl"], "commit", [MNNVL]),
        ("4080263bb", "x86_64", ["--image", NIGHTLY_4080, "--profile=nvfp4"], "image+commit", []),
        ("4080263bb", "aarch64", [], "commit", []),
    ],
)
def test_each_image_gets_its_patches(vllm_024, commit, arch, options, matched_by, changed):
    site = as_image_build(vllm_024, commit, arch)
    result = patchkit("apply", "--target", site, "--json", *options).exits(0)
    assert (result.json["matched_by"], result.json["changed"]) == (matched_by, changed)
    assert list(result.states.values()) == ["applied"] * len(changed)


@pytest.mark.parametrize(
    ("commit", "options", "reason"),
    [
        ("abcdef123", [], "no manifest matches"),
        ("abcdef123", ["--image", X86_IMAGE], "the tag was moved"),
        ("7a672233e", ["--image", ARM_IMAGE], "expects aarch64"),
    ],
)
def test_an_unknown_build_or_a_moved_tag_changes_nothing(vllm_024, commit, options, reason):
    before = as_image_build(vllm_024, commit).fingerprint()
    patchkit("apply", "--target", vllm_024, *options).exits(3).says(reason)
    assert vllm_024.fingerprint() == before


def test_nvfp4_is_refused_on_other_files_than_those_it_was_made_for(vllm_024, server, monkeypatch):
    monkeypatch.setenv("PATCHKIT_GITHUB_RAW", server.url)
    before = as_image_build(vllm_024).fingerprint()
    result = patchkit("apply", "--target", vllm_024, "--profile", "nvfp4")
    result.exits(1).says("base_sha256 allows only", *NVFP4_FILES)
    assert (vllm_024.fingerprint(), server.requests) == (before, [])


def with_nvfp4_keys_dropped(catalog, monkeypatch, keys):
    """The stand-ins for the pull request's files, and 0.24.0's own, have other hashes."""
    catalog.write(NVFP4, re.sub(rf"(?m)^({keys}) = .*\n", "", (CHECKOUT / NVFP4).read_text()))
    monkeypatch.setenv("PATCHKIT_CATALOG", str(catalog.root))


def test_nvfp4_takes_no_other_download_than_its_own(vllm_024, catalog, server, monkeypatch):
    with_nvfp4_keys_dropped(catalog, monkeypatch, "base_sha256")
    serve_nvfp4(server)
    monkeypatch.setenv("PATCHKIT_GITHUB_RAW", server.url)
    result = patchkit("apply", "--target", as_image_build(vllm_024), "--profile", "nvfp4")
    assert result.exits(1).text.count("but the patch expects") == len(NVFP4_FILES)


def test_nvfp4_comes_from_github_once(vllm_024, catalog, server, monkeypatch, tmp_path):
    with_nvfp4_keys_dropped(catalog, monkeypatch, "base_sha256|sha256")
    files = serve_nvfp4(server)
    monkeypatch.setenv("PATCHKIT_GITHUB_RAW", server.url)
    second = as_image_build(Site(tmp_path / "second").install_release("0.24.0"))

    first = patchkit("apply", "--target", as_image_build(vllm_024), "--profile", "nvfp4")
    assert first.exits(0).text.count('sha256 = "') == len(server.requests) == len(NVFP4_FILES)
    server.stop()
    patchkit("apply", "--target", second, "--profile", "nvfp4").exits(0)
    no_cache = {"PATCHKIT_CACHE": str(tmp_path / "empty")}
    rerun = patchkit("apply", "--target", vllm_024, "--profile", "nvfp4", env=no_cache)
    rerun.exits(0).says("nothing to do")

    for site in (vllm_024, second):
        assert {path: site.read(path).encode() for path in files} == files

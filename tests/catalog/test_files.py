"""Catalog files as people save them, and as they get them wrong."""

import os

import pytest

from tests.support.catalogs import replace
from tests.support.cli import on
from vllm_patchkit import UsageError, load_catalog

PATCH = """format = 1
summary = "Two"
upstream = ["https://example.org/1"]

[[edit]]
file = "vllm/a.py"
inside = "f"
find = '''
x = 1
y = 1
'''
replace = '''
x = 2
y = 2
'''
"""
MANIFEST = """format = 1
patches = ["p"]

[match]
commits = ["abcdef123"]
arch = "aarch64"
"""
HABITS = {
    "BOM": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "commit in upper case": lambda text: text.replace("abcdef123", "ABCDEF123"),
    "commit with its g": lambda text: text.replace("abcdef123", "gabcdef123"),
    "arm64": lambda text: text.replace("aarch64", "arm64"),
    "spaces around values": lambda text: text.replace('= "', '= " ').replace('"]', ' "]'),
    "a string for a list": lambda text: text.replace('["', '"').replace('"]', '"'),
    "indented code": lambda text: text.replace("\nx =", "\n    x =").replace("\ny =", "\n    y ="),
    "one table for an array": lambda text: text.replace("[[edit]]", "[edit]"),
    "./ before a path": lambda text: text.replace("vllm/a", "./vllm/a"),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_gives_the_same_result_as_the_clean_file(site, catalog, habit):
    saved = [HABITS[habit](text) for text in (PATCH, MANIFEST)]
    assert saved != [PATCH, MANIFEST]
    catalog.write("patches/p/patch.toml", saved[0])
    catalog.write("manifests/m.toml", saved[1])
    site.install({"vllm/a.py": "def f():\n  x = 1\n  y = 1\n"}, commit="abcdef123", arch="aarch64")

    assert on("apply", site, catalog).exits(0).json["manifest"] == "m"
    assert site.read("vllm/a.py") == "def f():\n  x = 2\n  y = 2\n"


def test_litter_is_ignored(catalog):
    catalog.write("patches/p/patch.toml", PATCH)
    catalog.write("manifests/m.toml", MANIFEST)
    clean = load_catalog([catalog])
    for name in (".DS_Store", "._m.toml", "m.toml~", "m.toml.bak", ".m.toml.swp", "#m.toml#"):
        for folder in ("manifests", "patches", "patches/p"):
            catalog.write(f"{folder}/{name}", b"\0\xff")
    catalog.write("patches/p.orig/patch.toml", "broken")
    catalog.write("manifests/README.md", "Ours.")
    assert load_catalog([catalog]) == clean


def refusal(catalog):
    with pytest.raises(UsageError) as raised:
        load_catalog([catalog])
    return str(raised.value)


@pytest.mark.parametrize("name", ["m.tml", "m.toml.txt", "m.yaml", "m", "gb300/m.toml"])
def test_a_manifest_that_would_not_be_read_is_an_error(catalog, name):
    catalog.write(f"manifests/{name}", MANIFEST)
    assert f"manifests/{name.partition('/')[0]}: " in refusal(catalog)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("summary", "sumary", "unknown key 'sumary'\n  next: did you mean 'summary'?"),
        ("inside", "insid", "[[edit]] 1: unknown key 'insid'"),
        ("format = 1", "format = 2", "format = 2 is newer"),
        ("format = 1", "format = true", "format = True is not a known format"),
        ("format = 1", "", "'format' is missing"),
        ("format = 1", "format = ", "line 1"),
        ('"Two"', "2", "summary = 2 is not a string"),
        ("upstream", "requires", "requires names the unknown patch"),
        ("upstream", "needs", "is not a package with a version range"),
        ('upstream = ["https://example.org/1"]', 'requires = "p"', "requires has a cycle: p -> p"),
        ("vllm/a.py", "/etc/passwd", "file = '/etc/passwd' is absolute"),
        ("vllm/a.py", "vllm/../../x.py", "leaves site-packages"),
        ("vllm/a.py", "vllm-1.dist-info/RECORD", "belongs to the installer"),
        ('inside = "f"', "count = 0", "count = 0 is not a whole number"),
        ('inside = "f"', 'append = "z"', "has 2 actions (replace, append)"),
        ('inside = "f"', 'base_sha256 = "abc"', "is not 64 hex digits"),
        ('inside = "f"', f'sha256 = "{"a" * 64}"', "sha256 does not go with replace"),
        ("x = 1", "x = = 1", "find"),
    ],
)
def test_a_wrong_patch_names_its_file_and_key(catalog, old, new, expected):
    file = catalog.write("patches/p/patch.toml", PATCH.replace(old, new))
    assert expected in refusal(catalog)
    assert refusal(catalog).startswith(str(file))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"p"', '"msa-topk-contigous"', "did you mean 'msa-topk-contiguous'?"),
        ("commits", "commit", "[match]: unknown key 'commit'"),
        ("abcdef123", "abcde", "not 7 to 40 hex digits"),
        ("aarch64", "aarch", "did you mean 'aarch64'?"),
        ('arch = "aarch64"', 'versions = "0.24"', "not a PEP 440 range"),
        ('arch = "aarch64"', "[profiles.a]\npatch = []", "[profiles.a]: unknown key 'patch'"),
    ],
)
def test_a_wrong_manifest_names_its_file_and_key(catalog, old, new, expected):
    catalog.write("patches/p/patch.toml", PATCH)
    file = catalog.write("manifests/m.toml", MANIFEST.replace(old, new))
    assert expected in refusal(catalog)
    assert refusal(catalog).startswith(str(file))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("github:me/fork@main", "does not name a full commit"),
        ("https://example.org/a.py", "has no sha256"),
        ("http://example.org/a.py", "not an https address"),
        ("./absent.py", "does not exist"),
        ("../../outside.py", "outside the patch's folder"),
    ],
)
def test_a_wrong_overlay_is_refused(catalog, source, expected):
    catalog.patch("p", {"file": "vllm/a.py", "overlay": source})
    assert expected in refusal(catalog)


def test_every_unusable_file_is_reported_in_one_run(site, catalog):
    catalog.write("patches/utf16/patch.toml", PATCH.encode("utf-16"))
    catalog.write("patches/huge/patch.toml", b"#" * 5_000_000)
    catalog.write("patches/misnamed/patch.tml", PATCH)
    catalog.write("patches/a b/patch.toml", PATCH)
    os.mkfifo(catalog.write("manifests/x", "").with_name("fifo.toml"))
    reasons = ("UTF-8", "limit of 4 MiB", "does not exist", "not a valid name", "not a regular")
    on("apply", site, catalog).exits(2).says(*reasons)


def test_a_folder_that_is_no_catalog_is_refused(catalog):
    assert "neither patches/ nor manifests/" in refusal(catalog.root / "patches")
    assert "is absent" in refusal(catalog.root / "typo")


@pytest.mark.parametrize("name", ["manifests", "patches/msa-topk-contiguous"])
def test_a_broken_link_does_not_fall_back_on_the_shipped_catalog(catalog, tmp_path, name):
    (catalog.root / name).symlink_to(tmp_path / "not-mounted")
    assert f"{name}: is a link to" in refusal(catalog)


def test_a_later_entry_replaces_an_earlier_one_whole(site, catalog):
    catalog.patch("msa-topk-contiguous", replace("x = 1", "x = 2"))
    alone = load_catalog([catalog], builtin=False)
    layered = load_catalog([catalog]).patches["msa-topk-contiguous"]
    assert [layered] == list(alone.patches.values())
    [note] = on("status", site, catalog, "msa-topk-contiguous").json["notes"]
    assert "replaces" in note

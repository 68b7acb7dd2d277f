"""`verify` uses a cached plan only for as long as all that it depends on stays the same."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import vllm_patchkit
from tests.support.catalogs import replace, replacing
from tests.support.cli import run
from vllm_patchkit import Options
from vllm_patchkit.download import cache
from vllm_patchkit.operations.verify import plans, toolkit, verify, workers
from vllm_patchkit.runtime.files import File

A, B = "vllm/a.py", "vllm/b.py"
FILES = {A: "x = 1\ny = 2\n", B: "def helper(): ...\n"}
USE_HELPER = {"file": A, "append": "from vllm.b import helper"}


class Verifier:
    """Runs `verify` in this process, on the site as a wheel, and counts the plans that it makes."""

    def __init__(self, site, catalog, tmp_path, monkeypatch):
        self.site, self.catalog, self.folder = site, catalog, tmp_path / "cache"
        self.made = 0
        make_plan = plans.make_plan

        def counted(*arguments):
            self.made += 1
            return make_plan(*arguments)

        monkeypatch.setattr(plans, "make_plan", counted)
        monkeypatch.setattr(workers, "usable_cores", lambda: 1)
        # The source may be edited while the tests run.
        monkeypatch.setattr(toolkit, "installed_toolkit", lambda: toolkit.LOADED_TOOLKIT)

    def document(self, *targets, **options):
        self.made = 0
        options = Options(catalogs=[self.catalog], builtin_catalog=False, **options)
        wheel = self.site.as_wheel(self.folder.with_name("site.whl"))
        return verify(targets or [wheel], options).to_json()

    def state(self, downloads=False, **options):
        """The state of the patch p, after a check that a second run plans only for a download."""
        first = self.document(**options)
        assert self.document(**options) == first
        assert self.made == int(downloads)
        [result] = first["results"]
        return next(patch["state"] for patch in result["patches"] if patch["id"] == "p")

    def entries(self):
        return sorted(path for path in self.folder.glob("verdicts-1/*/*"))


@pytest.fixture
def verifier(site, catalog, tmp_path, monkeypatch):
    site.install(FILES)
    catalog.patch("p", replace("x = 1", "x = 2"))
    return Verifier(site, catalog, tmp_path, monkeypatch)


@pytest.fixture(params=["selected", "not selected"])
def either(request, verifier):
    """Selected patches are planned together and with their bytes, and the others alone."""
    if request.param == "selected":
        verifier.catalog.manifest("m", ["p"], versions=">=1")
    return verifier


def test_a_changed_patch(either, catalog):
    assert either.state() == "applies"
    catalog.patch("p", replace("x = 3", "x = 4"))
    assert either.state() == "conflict"


def test_a_changed_patch_that_is_required(either, catalog):
    catalog.patch("p", replace("x = 5", "x = 6"), requires="q")
    catalog.patch("q", replace("x = 1", "x = 5"))
    assert either.state() == "applies"
    catalog.patch("q", replace("x = 1", "x = 7"))
    assert either.state() == "conflict"


def test_a_variant_for_this_build(either, site, catalog):
    variant = '[[variant]]\nversions = ">=10"\nfixed = "upstream has its own fix"\n'
    file = catalog.root / "patches/p/patch.toml"
    file.write_text(file.read_text() + variant)
    assert either.state() == "applies"
    site.install(FILES, "10.0")
    assert either.state() == "fixed"


def test_the_patched_file(either, site):
    assert either.state() == "applies"
    site.install({**FILES, A: "x = 2\n"})
    assert either.state() == "fixed"


def test_a_file_that_only_the_link_check_reads(either, site, catalog):
    catalog.patch("p", USE_HELPER)
    assert either.state() == "applies"
    site.install({**FILES, B: "def other(): ...\n"})
    assert either.state() == "conflict"


def test_a_file_that_was_absent(either, site, catalog):
    probes = [{"file": A, "text": "y"}, {"file": "vllm/c.py", "text": "FIX"}]
    catalog.patch("p", replace("x = 1", "x = 2"), fixed_when=probes)
    assert either.state() == "applies"
    site.install({**FILES, "vllm/c.py": "FIX = 1\n"})
    assert either.state() == "fixed"


def test_a_new_file_in_a_folder_that_was_listed(either, site, catalog):
    catalog.patch("p", replace("y = 2", "z = 2"))
    assert either.state() == "applies"
    site.write("vllm/deep/user.py", "from vllm.a import y\n")
    assert either.state() == "conflict"


def test_a_folder_in_place_of_a_file(either, site, catalog):
    catalog.overlay("p", "vllm/c.py", "z = 1\n")
    assert either.state() == "applies"
    site.write("vllm/c.py/inner", "")
    assert either.state() == "conflict"


def test_record_alone(either, site):
    site.install({**FILES, A: "x = 2\n"})
    assert either.state() == "fixed"
    site.install(FILES).write(A, "x = 2\n")
    assert either.state() == "applied"


def test_what_record_lists_for_a_removal(either, site, catalog):
    catalog.patch("p", {"remove": ["vllm/gone*.py"]})
    site.install({**FILES, "vllm/gone.py": ""})
    (site.root / "vllm/gone.py").unlink()
    before = either.state()
    site.install(FILES)
    assert either.state() != before


def test_a_folder_is_always_planned_afresh(either, site):
    either.document(site)
    either.document(site)
    assert either.made == 1
    assert either.entries() == []


def test_only_an_edited_patch_and_those_that_require_it_are_planned_again(verifier, catalog):
    catalog.patch("q", replace("y = 2", "y = 3"))
    catalog.patch("r", replace("y = 3", "y = 4"), requires="q")
    verifier.document()
    assert verifier.made == 3
    catalog.patch("p", replace("x = 1", "x = 3"))
    verifier.document()
    assert verifier.made == 1
    catalog.patch("q", replace("y = 2", "y = 5"))
    verifier.document()
    assert verifier.made == 2


def test_of_selected_patches_only_those_that_share_a_file_are_planned_again(verifier, catalog):
    catalog.patch("q", replace("y = 2", "y = 3"))
    catalog.patch("r", {"file": B, "append": "z = 1"})
    catalog.overlay("s", "vllm/c.py", "from vllm.b import z\n")
    catalog.manifest("m", ["p", "q", "r", "s"], versions=">=1")
    verifier.document()
    assert verifier.made == 3
    catalog.patch("p", replace("x = 1", "x = 3"))
    assert "error" not in verifier.document()
    assert verifier.made == 1

    # The link check still judges all of them together.
    catalog.patch("r", {"file": B, "append": "other = 1"})
    [result] = verifier.document()["results"]
    assert verifier.made == 1
    assert [patch["state"] for patch in result["patches"]] == [*["applies"] * 3, "conflict"]


@pytest.mark.parametrize(
    ("shipped", "overlaid", "state"),
    [("one = 1\ntwo = 2\n", FILES[A], "conflict"), (FILES[A], "one = 1\ntwo = 2\n", "applies")],
)
def test_a_patch_that_looks_at_a_file_which_only_another_names(
    verifier, site, catalog, shipped, overlaid, state
):
    site.install({"vllm/moved/a.py": shipped}, commit="abcdef123")
    catalog.overlay("other", "vllm/moved/a.py", overlaid, over=shipped)
    catalog.write("patches/p/a.py", FILES[A])
    catalog.patch("p", {"file": A, "overlay": "./a.py"})
    catalog.manifest("m", ["other", "p"], commits=["abcdef123"])
    assert verifier.state() == state


def test_a_changed_patch_that_is_selected_with_it(verifier, catalog):
    catalog.patch("a", replace("y = 2", "y = 3"))
    catalog.manifest("m", ["a", "p"], versions=">=1")
    assert verifier.state() == "applies"
    catalog.patch("a", replace("x = 1", "x = 5"))
    assert verifier.state() == "conflict"


def test_the_version_where_no_dist_info_has_it(either, site, catalog):
    catalog.patch("p", replace("x = 1", "x = 2"), needs="vllm>=9")
    shutil.rmtree(site.root / "vllm-9.0.0.dist-info")
    assert either.state() == "applies"
    site.write("vllm/_version.py", "__version__ = version = '8.0'\n")
    assert either.state() == "conflict"


def test_the_rules(either, catalog):
    catalog.patch("p", replace("x = 1", "x = nothing"), fixed_when=[{"file": A, "text": "y"}])
    assert either.state() == "fixed"
    assert either.state(ignore_fixed=True) == "conflict"
    assert either.state(ignore_fixed=True, link_check=False) == "applies"


def test_a_wheel_and_a_folder_with_the_same_files(verifier, site, catalog, tmp_path):
    catalog.patch("p", replace("x = 1", "x = 2"), needs="six")
    results = verifier.document(site, site.as_wheel(tmp_path / "v.whl"))["results"]
    assert [result["patches"][0]["state"] for result in results] == ["conflict", "unknown"]


def test_a_local_overlay(either, catalog):
    catalog.overlay("p", A, "x = 2\n", over=FILES[A])
    assert either.state() == "applies"
    catalog.overlay("p", A, "x = nothing\n", over=FILES[A])
    assert either.state() == "conflict"


def test_an_overlay_that_no_hash_pins(verifier, catalog, monkeypatch):
    catalog.patch("p", {"file": A, "overlay": f"github:a/b@{'a' * 40}", **replacing(FILES[A])})
    assert verifier.state(downloads=True) == "unknown"
    for content, state in ((b"x = 2\n", "applies"), (b"x = nothing\n", "conflict")):
        monkeypatch.setattr(cache, "cached", lambda *_, content=content: content)
        assert verifier.state(downloads=True, patches=["p"]) == state


def test_a_failed_download_is_not_remembered(verifier, catalog, monkeypatch):
    def refuse(*_):
        raise OSError("no network")

    catalog.patch("p", {"file": A, "overlay": f"github:a/b@{'a' * 40}", **replacing(FILES[A])})
    monkeypatch.setattr(cache, "cached", refuse)
    assert verifier.document(patches=["p"])["error"]["exit_code"] == 4
    monkeypatch.setattr(cache, "cached", lambda *_: b"x = 2\n")
    assert verifier.state(downloads=True, patches=["p"]) == "applies"


def test_the_lock_is_checked_although_the_plan_is_remembered(verifier, site, catalog):
    catalog.manifest("m", ["p"], versions=">=1")
    vllm_patchkit.lock([site], Options(catalogs=[catalog], builtin_catalog=False))
    catalog.patch("p", replace("x = 1", "x = 3"))
    assert verifier.state() == "applies"
    assert verifier.document()["results"][0]["lock_problems"]
    assert verifier.made == 0


def test_the_settings_of_python(verifier):
    verifier.state()
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 1)
    try:
        verifier.document()
    finally:
        sys.setrecursionlimit(limit)
    assert verifier.made == 1


def test_another_toolkit(verifier, monkeypatch):
    verifier.state()
    monkeypatch.setattr(toolkit, "LOADED_TOOLKIT", "another")
    verifier.document()
    assert verifier.made == 1


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (sys, "version", "3.99.0"),
        (toolkit.metadata, "version", lambda _: "99"),  # libcst's
        (toolkit.packaging, "__version__", "99"),
    ],
)
def test_each_version_is_part_of_the_toolkit(owner, name, value, monkeypatch, tmp_path):
    monkeypatch.setattr(toolkit, "PACKAGE", tmp_path)
    before = toolkit.installed_toolkit()
    assert toolkit.installed_toolkit() == before
    monkeypatch.setattr(owner, name, value)
    assert toolkit.installed_toolkit() != before


def test_a_toolkit_that_is_replaced_while_it_runs_stores_nothing(verifier, monkeypatch):
    monkeypatch.setattr(toolkit, "installed_toolkit", lambda: "a newer one")
    verifier.document()
    assert verifier.entries() == []


def test_a_change_of_the_source_in_real_processes(site, catalog, tmp_path):
    copy = tmp_path / "copy/vllm_patchkit"
    shutil.copytree(Path(vllm_patchkit.__file__).parent, copy)
    site.install({A: "x = 2\n"})
    catalog.patch("p", replace("x = 1", "x = 2"))
    wheel = site.as_wheel(tmp_path / "v.whl")
    words = ["verify", wheel, "--no-builtin-catalog", "--catalog", catalog, "--details"]
    command = [sys.executable, "-m", "vllm_patchkit", *words]
    run(*command, cwd=copy.parent).exits(0).says("this very change")
    assert list((tmp_path / "cache/verdicts-1").iterdir())
    planner = copy / "planner/plan.py"
    planner.write_text(planner.read_text().replace("this very change", "other words"))
    run(*command, cwd=copy.parent).exits(0).says("other words")


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:-9],
        lambda stored: stored.replace(b'"applies"', b'"fixed"'),
        lambda stored: cache.add_checksum(b"[1]"),
        lambda stored: cache.add_checksum(b"\xff"),
    ],
)
def test_a_damaged_entry_changes_no_result(either, damage):
    before = either.document()
    [entry] = either.entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert either.document() == before
    assert either.made == 1


def test_an_entry_under_another_key_is_not_believed(verifier, catalog):
    verifier.state()
    [first] = verifier.entries()
    catalog.patch("p", replace("x = 3", "x = 4"))
    verifier.state()
    [second] = set(verifier.entries()) - {first}
    shutil.copy(first, second)
    assert verifier.state() == "conflict"


def test_a_cache_that_cannot_be_written_changes_no_result(either, tmp_path, monkeypatch):
    before = either.document()
    (tmp_path / "file").touch()
    monkeypatch.setenv("PATCHKIT_CACHE", str(tmp_path / "file/cache"))
    assert either.document() == before


def test_an_entry_is_private_and_anothers_is_not_believed(verifier, monkeypatch):
    verifier.state()
    [entry] = verifier.entries()
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    entry.chmod(0o666)
    verifier.document()
    assert verifier.made == 1
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    verifier.document()
    assert verifier.made == 1


def test_no_entry_holds_the_token_in_an_overlays_address(verifier, catalog):
    source = "https://127.0.0.1/a.py?token=secret"
    catalog.patch(
        "p",
        {"file": A, "overlay": source, "sha256": File(b"x = 2\n").sha256(), **replacing(FILES[A])},
    )
    verifier.site.install({A: "x = 2\n"})  # so nothing is downloaded, and the plan is stored
    assert verifier.state(patches=["p"]) == "fixed"
    assert not any(b"secret" in entry.read_bytes() for entry in verifier.entries())


def test_the_limit_evicts_plans_but_not_the_users_files(verifier, catalog, monkeypatch):
    verifier.state()
    [first] = verifier.entries()
    notes = first.with_name("notes.txt")
    notes.write_text("mine")
    limit = 4 * first.stat().st_size
    monkeypatch.setenv("PATCHKIT_CACHE_LIMIT", str(limit))
    for number in range(3, 9):
        catalog.patch("p", replace("x = 1", f"x = {number}"))
        verifier.document()
    assert notes.exists()
    assert not first.exists()
    assert sum(entry.stat().st_size for entry in verifier.entries() if entry != notes) <= limit

"""Links, mounts, owners, bytecode, and disks that are read-only or full."""

import os
import py_compile
import shutil
import sys

import pytest

from tests.runtime.store.scenario import Scenario
from tests.support.catalogs import replace
from tests.support.cli import COMMAND, arguments_for, on, run
from tests.support.system import AS_UID_2000, READ_ONLY, needs, small_disk

A = "vllm/a.py"
WITHOUT_WRITE_ACCESS = [
    pytest.param(READ_ONLY, marks=needs("bwrap", root=True), id="read-only"),
    pytest.param(AS_UID_2000, marks=needs("setpriv", root=True), id="uid 2000"),
]


@pytest.fixture
def site(site, catalog):
    catalog.patch("x", replace("x = 1", "x = 2"))
    return site.install({A: "x = 1\n"})


@pytest.mark.parametrize("prefix", WITHOUT_WRITE_ACCESS)
def test_without_write_access_only_work_to_do_is_an_error(site, catalog, prefix):
    command = [*prefix, COMMAND, *arguments_for("apply", site, catalog, "x")]
    before = site.fingerprint()
    run(*command).exits(4).says("--container-writable", "ENROOT_ROOTFS_WRITABLE", "--shadow")
    assert site.fingerprint() == before

    umask = os.umask(0o077)
    try:
        on("apply", site, catalog, "x").exits(0)
    finally:
        os.umask(umask)
    stored = [p for p in (site.root / ".vllm-patchkit").rglob("*") if p.name != "lock"]
    assert all(path.stat().st_mode & 0o004 for path in stored)
    assert run(*command).exits(0).states == {"x": "applied"}
    catalog.patch("x", replace("x = 1", "x = 2"), summary="The stored notes are now out of date")
    run(*command).exits(0)


@needs("strace")
def test_a_run_with_nothing_to_do_attempts_no_lock(site, catalog):
    on("apply", site, catalog, "x").exits(0)
    trace = run("strace", "-e", "%file,flock", COMMAND, *arguments_for("apply", site, catalog, "x"))
    assert "state.json" in trace.exits(0).err
    assert "flock(" not in trace.err
    assert '/lock"' not in trace.err


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_package_cache_behind_a_link_keeps_its_bytes(site, catalog, tmp_path, link):
    cached = (site.root / A).rename(tmp_path / "cached.py")
    link(cached, site.root / A)
    on("apply", site, catalog, "x").exits(0)
    assert (site.read(A), cached.read_text()) == ("x = 2\n", "x = 1\n")
    on("revert", site, catalog).exits(0)
    assert site.read(A) == "x = 1\n"


def test_a_linked_folder_is_not_written_through(site, catalog, tmp_path):
    (site.root / "vllm").symlink_to((site.root / "vllm").rename(tmp_path / "cached"))
    on("apply", site, catalog, "x").exits(4).says("linked folder", str(tmp_path / "cached"))
    assert site.read(A) == "x = 1\n"


@needs("bwrap", root=True)
def test_a_bind_mount_is_named(site, catalog, tmp_path):
    mounted = shutil.copy(site.root / A, tmp_path / "mounted.py")
    catalog.overlay("first", "vllm/0.py", "")
    before = site.snapshot()
    prefix = ["bwrap", "--dev-bind", "/", "/", "--bind", mounted, site.root / A]
    result = run(*prefix, COMMAND, *arguments_for("apply", site, catalog, "first", "x"))
    result.exits(4).says(f"{A}: is a bind mount")
    assert (site.snapshot(), mounted.read_text()) == (before, "x = 1\n")


@pytest.mark.parametrize("mode", py_compile.PycInvalidationMode)
@pytest.mark.parametrize("elsewhere", [False, True])
def test_the_next_import_runs_the_new_code(site, catalog, monkeypatch, tmp_path, mode, elsewhere):
    if elsewhere:
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path / "bytecode"))
        monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path / "bytecode"))
    other_python = site.root / "vllm/__pycache__/a.cpython-399.opt-1.pyc"
    neighbour = other_python.with_name("ab.cpython-399.pyc")
    for command, value in (("apply", "2"), ("revert", "1")):
        py_compile.compile(site.root / A, invalidation_mode=mode)
        site.write(other_python, ""), site.write(neighbour, "")
        on(command, site, catalog, "x").exits(0)
        assert run(sys.executable, "-c", "import vllm.a; print(vllm.a.x)", cwd=site).out[0] == value
        assert (other_python.exists(), neighbour.exists()) == (False, True)


@needs(root=True)
@pytest.mark.parametrize("mode", [0o755, 0o444, 0o600, 0o2750])
def test_mode_and_owner_are_kept(site, catalog, mode):
    catalog.patch("gone", {"remove": [A]})
    os.chown(site.root / A, 2000, 3000)
    os.chmod(site.root / A, mode)
    for patch in ("x", "gone", "x", None):
        on("apply" if patch else "revert", site, catalog, *filter(None, [patch])).exits(0)
        if patch != "gone":
            found = (site.root / A).stat()
            assert (found.st_mode & 0o7777, found.st_uid, found.st_gid) == (mode, 2000, 3000)


def test_a_chmod_after_patching_stays(site, catalog):
    on("apply", site, catalog, "x").exits(0)
    os.chmod(site.root / A, 0o755)
    assert on("apply", site, catalog, "x").json["changed"] == []
    on("revert", site, catalog).exits(0)
    assert (site.root / A).stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (os.mkfifo, "a FIFO"),
        (os.mkdir, "a folder"),
        (lambda path: path.symlink_to("absent"), "a link to nothing"),
        (lambda path: (path.touch(), os.truncate(path, 2 << 30)), "limit of 1 GiB"),
    ],
)
def test_what_is_no_ordinary_file_is_refused(site, catalog, make, reason):
    catalog.overlay("whole", A, "")
    (site.root / A).unlink()
    make(site.root / A)
    for patch in ("x", "whole"):
        on("apply", site, catalog, patch, timeout=60).exits(1).says(reason)


@needs("unshare", "nsenter", root=True)
@pytest.mark.parametrize("scarce", ["blocks", "inodes"])
@pytest.mark.parametrize("goal", ["first", "second"])
def test_a_disk_that_fills_at_any_point_leaves_all_as_before(tmp_path, scarce, goal):
    with small_disk(tmp_path / "disk", "size=256k,nr_inodes=120") as (disk, inside):
        scenario = Scenario(disk).reset("none")
        outside = len(str(disk)) - len(str(tmp_path / "disk"))
        words = [str(w)[outside:] if "/" in str(w) else w for w in scenario.arguments(goal)]
        fillers = fill(disk / "filler", b"x" if scarce == "blocks" else b"")
        failures = 0
        while (result := run(*inside, COMMAND, *words)).code:
            result.exits(4).says("No space left", "free some space")
            assert scenario.sources() == scenario.expected["none"]
            assert not (scenario.site.root / ".vllm-patchkit").exists()
            fillers.pop().unlink()
            failures += 1
        assert failures >= 6
        assert scenario.sources() == scenario.expected[goal]


def fill(folder, content):
    folder.mkdir()
    files = []
    while True:
        try:
            (file := folder / str(len(files))).write_bytes(content * 4096)
        except OSError:
            return files
        files.append(file)


def test_a_short_write_never_leaves_a_truncated_file(tmp_path):
    scenario = Scenario(tmp_path).reset("none")
    limited = ["bash", "-c", 'ulimit -f 4; exec "$@"', "-", COMMAND, *scenario.arguments("second")]
    run(*limited, env={"PYTHONDONTWRITEBYTECODE": "1"}).exits(4).says("vllm/b.py", "too large")
    scenario.assert_is("none")


def test_a_log_that_cannot_be_written_changes_no_outcome(site, catalog):
    words = ["bash", "-c", '"$@" >/dev/full 2>&1', "-", COMMAND]
    run(*words, *arguments_for("apply", site, catalog, "x")).exits(0)
    run(*words, *arguments_for("apply", site, catalog)).exits(3)
    run(*words, "diff", "--target", site, "--catalog", catalog, "--patch=x", "--with=nope").exits(2)

"""The commands that write a catalog: run at once, killed, or on a full disk."""

import os
import re
import shutil
import subprocess
from collections import Counter

import pytest

from tests.operations.port.builds import DIFF, DRIFTED, REWRITTEN, A
from tests.support.cli import COMMAND
from tests.support.effort import LONG
from tests.support.forking import run_under_strace
from tests.support.sites import Site
from tests.support.system import needs
from vllm_patchkit import UsageError, check_lock, pin
from vllm_patchkit.catalog.transaction import JOURNAL, Transaction

pytestmark = needs("git")

WRITING = "/^rename,/^unlink" + (",fsync,?mkdir,?mkdirat" if LONG else "")
MENDED = REWRITTEN.replace("pick(value)", "pick(value) * 8")


def in_catalog(us, command, *words):
    return [command, "--no-builtin-catalog", "--catalog", us.catalog.root, *words]


def pinning(us):
    return in_catalog(us, "pin", us.build("size = 1\n"), "--name", "next")


def adding(us, source=DRIFTED):
    (us.folder / "fix.diff").write_text(DIFF)
    words = ["--from-diff", us.folder / "fix.diff", "--base", us.old, "--work", us.work]
    return in_catalog(us, "new", "fresh", *words, "--add-to", "old", "--target", us.build(source))


def porting(us):
    return in_catalog(us, "port", "--from", us.old, "--to", us.build(DRIFTED), "--work", us.work)


def continuing(us):
    new = us.build(REWRITTEN)
    us.catalog.manifest("next", ["size"], commits=[new.commit])
    us.port(new)
    (us.work / A).write_text(MENDED)
    return ["port", "--continue", "--work", us.work]


def continuing_new(us):
    assert traced(us, adding(us, REWRITTEN))[0] == 1
    (us.work / A).write_text(MENDED)
    return ["port", "--continue", "--work", us.work]


def traced(us, words, injection=None):
    """The command's exit code under strace, and its calls that change the catalog or the work."""
    log = us.folder / "trace"
    options = ["-y", "-o", log, "-e", f"trace={WRITING}"]
    if injection:
        options += ["-e", f"inject={injection}"]
    done = run_under_strace(options, [COMMAND, *words])
    assert b"Traceback" not in done.stderr and b"is a bug" not in done.stderr, done.stderr
    seen, calls = Counter(), []
    for name, rest in re.findall(r"(?m)^(\w+)(\(.*)", log.read_text()):
        seen[name] += 1
        if str(us.catalog.root) in rest or str(us.work) in rest:
            calls.append((name, seen[name]))
    return done.returncode, calls


def files_of(us):
    roots = us.catalog.root, us.work
    return {path: path.read_bytes() for root in roots for path in root.rglob("*") if path.is_file()}


def restore(us, files):
    for root in (us.catalog.root, us.work):
        shutil.rmtree(root, ignore_errors=True)
    for path, data in files.items():
        Site(path.parent).write(path.name, data)


@needs("strace")
@pytest.mark.slow
@pytest.mark.parametrize("prepare", [pinning, adding, porting, continuing, continuing_new])
def test_a_rerun_finishes_after_a_kill_or_a_full_disk_at_any_write(us, prepare, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    us.lock(us.old)
    words = prepare(us)
    before = files_of(us)
    restore(us, before)
    code, calls = traced(us, words)
    after = files_of(us)
    assert code == 0 and after != before and len(calls) >= 2
    faults = [(f"{name}:signal=KILL:when={number}", -9) for name, number in calls]
    renames = [f"{name}:error=ENOSPC:when={number}" for name, number in calls if "rename" in name]
    faults += [(renames[-1], 4), (f"{renames[-1]}+", 4)]  # With `+`, taking back fails too.
    for fault, expected in faults:
        restore(us, before)
        assert traced(us, words, fault)[0] == expected, fault
        if fault == renames[-1]:
            assert files_of(us) == before
        assert (traced(us, words)[0], files_of(us)) == (0, after), fault


@pytest.fixture
def killed_pin(us):
    """A catalog in which `pin` has saved its manifest, and not the lock."""
    us.lock(us.old)
    assert traced(us, pinning(us), "/^rename:signal=KILL:when=2")[0] == -9
    assert len(check_lock(us.options()).builds) == 1
    return us.catalog.root / "manifests/next.toml"


@needs("strace")
def test_another_command_finishes_a_killed_one(us, killed_pin):
    us.patchkit("lock", us.old).exits(0).says("`pin next` was cut short", "2 locked builds")


@needs("strace")
def test_a_file_that_was_edited_after_the_kill_is_not_taken_back(us, killed_pin):
    killed_pin.write_text(killed_pin.read_text() + "# mine\n")
    us.patchkit("pin", us.old, "--name", "next").exits(2).says("has changed", "is there already")
    assert killed_pin.read_text().endswith("# mine\n")


@needs("strace")
def test_a_journal_that_was_copied_is_not_obeyed(us, killed_pin):
    copy = shutil.copytree(us.catalog.root, us.folder / "copy")
    assert len(us.lock(us.old, catalogs=[copy]).builds) == 1
    assert not (copy / JOURNAL).exists()


def test_commands_that_run_at_once_lose_no_update(us):
    us.lock(us.old)
    commands = [
        in_catalog(us, "pin", us.build(""), "--name", "one"),
        in_catalog(us, "pin", us.build(""), "--name", "two"),
        adding(us),
    ]
    with Transaction(us.catalog.root, "held, until all have started"):
        runs = [subprocess.Popen([COMMAND, *each], stderr=subprocess.PIPE) for each in commands]
        for run in runs:
            assert b"waiting for another command" in run.stderr.readline()
    for run in runs:
        assert (run.communicate(), run.returncode)[1] == 0
    assert len(check_lock(us.options()).builds) == 3
    assert "fresh" in (us.catalog.root / "manifests/old.toml").read_text()
    assert not (us.catalog.root / JOURNAL).exists()


def test_a_link_and_a_mode_stay(us):
    us.lock(us.old)
    link, real = us.catalog.root / "patchkit.lock", us.folder / "shared.lock"
    link.rename(real)
    link.symlink_to(real)
    for path in (real, us.file):
        path.chmod(0o664)
    umask = os.umask(0o077)
    try:
        new = us.build(DRIFTED)
        us.port(new)
        pin(new, us.options(), like="old", name="next")
    finally:
        os.umask(umask)
    assert link.is_symlink() and "next" in real.read_text() and us.variants()
    assert [path.stat().st_mode & 0o777 for path in (real, us.file)] == [0o664, 0o664]


@pytest.mark.parametrize("image", ["org/vllm:a\nb", "org/vllm:a\n", "org/vllm:\u202ea"])
def test_an_image_with_a_line_end_is_refused_and_no_catalog_is_made(us, image):
    options = us.options(catalogs=[us.folder / "not/yet"], image=image)
    with pytest.raises(UsageError, match="line end"):
        pin(us.old, options, name="next")
    assert not (us.folder / "not").exists()

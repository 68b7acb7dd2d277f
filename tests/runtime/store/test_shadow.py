"""apply --shadow"""

import os
import subprocess
import sys

import pytest

from tests.support.catalogs import replace
from tests.support.cli import COMMAND, on, run
from tests.support.sites import MNNVL
from tests.support.system import AS_UID_2000, needs

A = "vllm/a.py"
SERVER = ["env", sys.executable, "-Bc", "import vllm.a, other; print('sees', vllm.a.x, other.y)"]


@pytest.fixture
def shadowed(site, catalog, tmp_path):
    site.install({"other/__init__.py": "y = 1\n"}, project="other")
    site.install({A: "x = 1\n", "vllm/big.so": b"\0" * (5 << 20), "vllm.libs/lib.so": ""})
    catalog.patch("x", replace("x = 1", "x = 2"))
    catalog.patch("y", replace("y = 1", "y = 2", file="other/__init__.py"))

    def run_server(*patches, path=site.root, folder=tmp_path / "shadow", prefix=()):
        words = ["--catalog", catalog, "--shadow", folder, *(f"--patch={p}" for p in patches)]
        return run(*prefix, COMMAND, "apply", *words, "--", *SERVER, env={"PYTHONPATH": str(path)})

    return run_server


@needs("setpriv", root=True)
def test_uid_2000_runs_on_a_patched_copy_of_a_root_owned_release(vllm_024, tmp_path):
    (tmp_path / "mine").mkdir()
    os.chown(tmp_path / "mine", 2000, 2000)
    before = vllm_024.fingerprint()
    show = (
        "import importlib.util as u, os; root = u.find_spec('vllm').origin.rsplit('/', 2)[0]\n"
        f"print(os.getuid(), 'force_oneshot_support' in open(root + '/{MNNVL}').read())"
    )
    words = ["--target", vllm_024, "--shadow", tmp_path / "mine/shadow"]
    command = [*AS_UID_2000, COMMAND, "apply", *words, "--", "env", sys.executable, "-c", show]
    run(*command, env={"PYTHONPATH": str(vllm_024.root)}).exits(0).says("2000 True\n")
    assert vllm_024.fingerprint() == before


def test_the_shadow_follows_the_selection_and_the_target(site, shadowed, tmp_path):
    shadowed("x", "y").says("sees 2 2")
    copy = tmp_path / "shadow/vllm"
    assert [(copy / name).is_symlink() for name in ("__init__.py", "big.so")] == [False, True]
    assert (tmp_path / "shadow/vllm.libs/lib.so").exists()

    made = copy.stat().st_ino, copy.stat().st_mtime_ns
    shadowed("x", path=f"{tmp_path}/shadow:{site.root}").says("sees 2 1")
    assert (copy.stat().st_ino, copy.stat().st_mtime_ns) == made

    site.install({A: "x = 1\nx += 10\n"}, version="9.1.0")
    shadowed("x").says("sees 12 1")
    (copy / "__init__.py").unlink()  # as a cleaner of /tmp would
    shadowed("x").says("sees 12 1")


def test_the_shadow_of_a_patched_target_is_baseline_plus_selection(site, catalog, shadowed):
    on("apply", site, catalog, "x").exits(0)
    subprocess.run([sys.executable, "-m", "compileall", "--invalidation-mode=unchecked-hash", site])
    shadowed("y").says("sees 1 2")
    assert site.read(A) == "x = 2\n"


def test_no_file_of_the_users_is_lost(site, shadowed, tmp_path):
    (tmp_path / "mine/vllm").mkdir(parents=True)
    shadowed("x", folder=tmp_path / "mine").exits(1).says("in the way")
    shadowed("x", folder=site.root).exits(2).says("within the target")
    shadowed("x", folder="/dev/null/no").exits(4).says("cannot write the shadow")

    shadowed("x").exits(0)
    (tmp_path / "shadow" / A).write_text("mine = 1\n")
    shadowed("y").exits(1).says("was edited")
    assert (tmp_path / "shadow" / A).read_text() == "mine = 1\n"


def test_many_tasks_share_one_shadow(site, catalog, shadowed, tmp_path):
    words = ["--target", site, "--catalog", catalog, "--patch=x", "--shadow", tmp_path / "shadow"]
    command = [COMMAND, "apply", *words, "--", "cat", tmp_path / "shadow" / A]
    tasks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert all(task.communicate()[0].endswith("x = 2\n") for task in tasks)


@needs("strace")
def test_a_kill_at_any_rename_is_mended_by_the_next_run(site, shadowed):
    for number in range(1, 5):
        shadowed("x").says("sees 2 1")
        site.write("vllm/new.py", "#" * number)
        kill = ["strace", "-o/dev/null", "-e", f"inject=/^rename:signal=KILL:when={number}"]
        shadowed("x", prefix=["env", "PYTHONDONTWRITEBYTECODE=1", *kill]).exits(-9)
    shadowed("y").says("sees 1 2")


def test_a_file_that_the_user_adds_is_not_lost(shadowed, tmp_path):
    shadowed("x").exits(0)
    (tmp_path / "shadow/vllm/mine.py").write_text("mine = 1\n")
    shadowed("y").exits(1).says("mine.py", "was added")
    assert (tmp_path / "shadow/vllm/mine.py").exists()


@pytest.mark.parametrize("between", [[], ["y"]], ids=["at once", "after the package has gone"])
def test_a_restored_source_is_newer_than_its_patched_build(
    site, catalog, shadowed, tmp_path, between
):
    site.write("vllm/kernel.cu", "old\n")
    os.utime(site.root / "vllm/kernel.cu", (0, 0))
    catalog.patch("kernel", {"diff": "./fix.diff"})
    hunk = "--- a/vllm/kernel.cu\n+++ b/vllm/kernel.cu\n@@ -1 +1 @@\n-old\n+new\n"
    catalog.write("patches/kernel/fix.diff", hunk)
    shadowed("x", "kernel").exits(0)
    copy = tmp_path / "shadow/vllm/kernel.cu"
    patched_at = copy.stat().st_mtime_ns
    for name in (*between, "x"):
        shadowed(name).exits(0)
    assert (copy.read_text(), copy.stat().st_mtime_ns > patched_at) == ("old\n", True)

"""After any sequence of port, --continue, pin and lock, every earlier build gets the same bytes."""

import random
import re
import shutil
from collections import Counter

import pytest

from tests.operations.port.builds import DRIFTED, SOURCE, A
from tests.support.catalogs import replace
from tests.support.cli import COMMAND
from tests.support.effort import cases
from tests.support.forking import run_under_strace
from tests.support.system import needs
from vllm_patchkit import PatchkitError, check_lock, pin

pytestmark = needs("git")


def drifted(source, chance):
    """The next release: a changed line, a new one, a line moved away, or the patch's own change."""
    number = chance.randrange(1000, 4000)
    old, new = chance.choice(
        [
            (r"second = \d+", f"second = {number}"),
            (r"first = \d+", f"first = {number}"),
            (r"size = .*", f"size = {number}"),
            (r"size = .*", "size = 4096"),
            (r"\Z", f"more{number} = 1\n"),
            (r"\A", f"head{number} = 1\n"),
        ]
    )
    return re.sub(old, new, source, count=1)


def mend(work, chance):
    """Takes upstream's side of each conflict, and adds a line so that a change is left."""
    if (work / A).exists():
        sides = r"(?ms)^<{7}[^\n]*\n(.*?)^\|{7}.*?^>{7}[^\n]*\n"
        text = re.sub(sides, r"\1", (work / A).read_text())
        (work / A).write_text(f"{text}mended{chance.randrange(10**6)} = 1\n")


@pytest.mark.parametrize("seed", range(cases(6, long=60)))
def test_every_earlier_build_keeps_its_bytes(us, seed):
    chance = random.Random(seed)
    us.catalog.patch("top", replace("return value * size", "return value * size + first"))
    us.catalog.manifest("old", ["size", "top"], commits=[us.old.commit])
    builds, in_use, done = [us.old], {us.old: us.planned(us.old)}, Counter()
    for number in range(30):
        step = chance.choice(["release", "port", "port", "continue", "pin", "pin", "lock"])
        old, new = chance.choice(list(in_use)), chance.choice([builds[-1], chance.choice(builds)])
        try:
            if step == "release" or len(builds) == 1:
                identity = chance.choice([{}, {}, {"commit": None}, {"version": "9.1.0"}])
                builds.append(us.build(drifted(builds[-1].read(A), chance), **identity))
            elif step == "port":
                us.port(new, old=old)
            elif step == "continue":
                mend(us.work, chance)
                us.resume(fixed=chance.choice([[], [], ["size"]]))
            elif step == "pin":
                pin(new, us.options(), like="old", name=f"pin{number}")
                in_use.setdefault(new, us.planned(new))
            else:
                us.lock(old)
            done[step] += 1
        except PatchkitError:
            pass
        for build, planned in in_use.items():
            assert us.planned(build) == planned, (number, step)
        if (us.catalog.root / "patchkit.lock").exists():
            assert check_lock(us.options()).passed, (number, step)
    assert done["port"] and len(builds) > 1


@needs("strace")
def test_a_kill_at_any_write_leaves_the_catalog_whole(us, tmp_path):
    kernel = "one\ntwo\nthree\nfour\n"
    us.old.install({A: SOURCE, "vllm/k.cu": kernel}, "9.1.0", us.old.commit)
    us.catalog.overlay("kernel", "vllm/k.cu", kernel.replace("one", "ONE"), over=kernel)
    us.catalog.manifest("old", ["size", "kernel"], versions=">=9")
    new = us.build(DRIFTED, {"vllm/k.cu": kernel.replace("four", "4")})
    us.lock(us.old)
    before = us.planned(us.old)
    shutil.copytree(us.catalog.root, tmp_path / "saved")
    words = ["--no-builtin-catalog", "--catalog", us.catalog, "--from", us.old, "--to", new]

    results = set()
    for number in range(1, 20):
        shutil.rmtree(us.catalog.root)
        shutil.copytree(tmp_path / "saved", us.catalog.root)
        kill = ["-o/dev/null", "-e", f"inject=/^rename:signal=KILL:when={number}"]
        code = run_under_strace(kill, [COMMAND, "port", *words]).returncode
        assert us.planned(us.old) == before and check_lock(us.options()).passed
        assert us.port(new).exit_code == 0
        results.add(tuple(us.planned(new).items()))
        assert len(check_lock(us.options()).builds) == 2
        if code == 0:
            break
    assert code == 0 and number > 4 and len(results) == 1

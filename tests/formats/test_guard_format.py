"""The guard as stored state: earlier releases take it out, and later ones must open this sample."""

import json
from pathlib import Path

from tests.support.cli import on, run
from tests.support.last_release import last_release
from vllm_patchkit import Options, apply, revert

SAMPLES = Path(__file__).parent
CATALOG, A = SAMPLES / "catalog-1", "vllm/a.py"


def test_a_guarded_state_of_format_1_is_read_and_reverted(site):
    clean = site.install({A: "x = 1\n"}).snapshot()
    for path, text in json.loads((SAMPLES / "guard-1.json").read_text()).items():
        site.write(path, text)
    assert on("status", site, CATALOG, extra=["--check"]).exits(0).json["guard"] == "in place"
    revert(Options(target=site))
    assert site.snapshot() == clean


def test_the_last_release_takes_the_guard_out(site):
    clean = site.install({A: "x = 1\n"}).snapshot()
    apply(Options(target=site, catalogs=[CATALOG]), guard=True)
    run(last_release() / "vllm-patchkit", "revert", "--target", site).exits(0)
    assert site.snapshot() == clean

"""Processor time of `apply` with 20, 60 and 200 edits of each action in one file of vLLM 0.24.0.

Each edit is a patch of its own, and all that add something add it at the same place.
Run from the checkout: python -m benchmarks.many_edits [ACTION...]
"""

import ast
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.catalogs import CatalogFolder
from tests.support.cli import COMMAND, patchkit
from tests.support.sites import Site

SIZES = (20, 60, 200)
FILE = "vllm/v1/worker/gpu_model_runner.py"
ANCHOR = "logger = init_logger($$$)"
ADDING = {
    "insert_before": {"find": ANCHOR, "insert_before": "bench_{n} = {n}"},
    "insert_after": {"find": ANCHOR, "insert_after": "bench_{n} = {n}"},
    "add_argument": {"find": "dict(bench=0, $$$)", "add_argument": "bench_{n}={n}"},
    "add_item": {"find": "BENCH = [$$$]", "add_item": '"bench_{n}"'},
    "add_parameter": {
        "inside": "GPUModelRunner.load_model",
        "add_parameter": "bench_{n}: int = {n}",
    },
    "add_import": {"add_import": "from os import getpid as bench_{n}"},
    "append": {"inside": "GPUModelRunner", "append": "bench_{n} = {n}"},
}


def edits_of(action, text):
    """As many edits of that action as the largest size needs."""
    if action == "replace":
        return replacements(text)
    return [
        {key: value.format(n=n) for key, value in ADDING[action].items()} for n in range(max(SIZES))
    ]


def replacements(text):
    """Wraps the value of each assignment whose target the file assigns only once."""
    targets = Counter(
        ast.unparse(node.targets[0])
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Assign) and len(node.targets) == 1
    )
    once = [target for target, count in targets.items() if count == 1]
    return [{"find": f"{name} = $V", "replace": f"{name} = [$V][0:1][0]"} for name in once]


def measure(site, catalog):
    """The processor seconds of one whole process."""
    words = ["--target", site, "--catalog", catalog]
    process = subprocess.Popen(
        [COMMAND, "apply", *words, "--manifest", "all"], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    patchkit("revert", *words).exits(0)
    return usage.ru_utime + usage.ru_stime


def main():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder, "site")).install_release("0.24.0")
        text = site.read(FILE) + "\nBENCH = [dict(bench=0)]\n"
        site.write(FILE, text)
        for action in sys.argv[1:] or ["replace", *ADDING]:
            edits = edits_of(action, text)
            seconds = []
            for size in SIZES:
                catalog = CatalogFolder(Path(folder, f"{action}-{size}"))
                for number in range(size):
                    catalog.patch(f"p{number}", {"file": FILE, **edits[number]})
                catalog.manifest("all", [f"p{number}" for number in range(size)])
                seconds.append(measure(site, catalog))
            shown = ", ".join(f"{n}: {time:.2f} s" for n, time in zip(SIZES, seconds, strict=True))
            print(f"{action:14} {shown}; ratio {seconds[-1] / seconds[0]:.1f}", flush=True)


if __name__ == "__main__":
    main()

"""Time and memory of `apply` with 30 and with 300 patches, each on another file of vLLM 0.24.0.

Run from the checkout: python -m benchmarks.many_patches
"""

import ast
import os
import random
import statistics
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

from tests.support.catalogs import CatalogFolder
from tests.support.cli import COMMAND, patchkit
from tests.support.sites import Site

SIZES, RUNS = (30, 300), 3


def edits_of(site):
    """Gives one function of each file a new parameter, and the file an import and a statement."""
    paths = sorted(site.root.glob("vllm/**/*.py"))
    random.Random(0).shuffle(paths)
    for path in paths:
        nodes = ast.parse(path.read_bytes()).body
        names = [node.name for node in nodes if isinstance(node, ast.FunctionDef)]
        if names and names.count(names[0]) == 1:
            file = str(path.relative_to(site.root))
            yield [
                {"file": file, "add_import": "from os import getpid as bench_pid"},
                {"file": file, "inside": names[0], "add_parameter": "bench_flag: bool = False"},
                {"file": file, "append": "bench_pid()"},
            ]


def measure(site, catalog, manifest):
    """Seconds and peak megabytes of one whole process."""
    words = ["--target", site, "--catalog", catalog]
    start = time.perf_counter()
    process = subprocess.Popen(
        [COMMAND, "apply", *words, "--manifest", manifest], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0
    patchkit("revert", *words).exits(0).says(f"{manifest} files restored")
    return seconds, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder, "site")).install_release("0.24.0")
        # The smaller set is a cross-section of the larger by size, so it has a tenth of the code.
        every = sorted(islice(edits_of(site), SIZES[1]), key=lambda e: len(site.read(e[0]["file"])))
        seconds = {}
        for size in SIZES:
            catalog = CatalogFolder(Path(folder, str(size)))
            step = len(every) // size
            for number, edits in enumerate(every[step // 2 :: step]):
                catalog.patch(f"p{number}", *edits)
            catalog.manifest(str(size), [f"p{number}" for number in range(size)])
            times, peaks = zip(
                *(measure(site, catalog, str(size)) for _ in range(RUNS)), strict=True
            )
            seconds[size] = statistics.median(times)
            print(f"{size} patches: {seconds[size]:.2f} s, {max(peaks):.0f} MB")
    print(f"ratio: {seconds[SIZES[1]] / seconds[SIZES[0]]:.1f}")


if __name__ == "__main__":
    main()

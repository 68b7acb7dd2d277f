"""Times `verify` of a random catalog on `pypi:` releases, side by side with another patchkit.

python -m benchmarks.verify_catalog BASELINE [--seed 1] [--keep FOLDER] [--rounds 1]

BASELINE is the path of the other patchkit's command, in its virtual environment. Its `new` makes
each patch, so that both can read them, from the whole change of one large file between two
neighbouring releases.
"""

import argparse
import difflib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tests.support.cli import COMMAND
from tests.support.releases import release

RELEASES = ["0.24.0", "0.25.0", "0.26.0", "0.27.0"]
PATCHES = 30
SMALLEST_FILE = 30_000
LONGEST_DIFF = 59  # in lines, with its context


class Run(NamedTuple):
    """What one whole run took, with its workers, and the states that it gave on each release."""

    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process
    states: list[dict[str, str]]


def small_diffs(versions, seed):
    """The short diffs of large files, in random order, each with the release that it fits."""
    pool = []
    for old, new in pairwise(map(release, versions)):
        for file in sorted(old.glob("vllm/**/*.py")):
            path = file.relative_to(old)
            if file.stat().st_size > SMALLEST_FILE and (new / path).is_file():
                pool.append((path, old, new))
    random.Random(seed).shuffle(pool)
    for path, old, new in pool:
        before = (old / path).read_text().splitlines(keepends=True)
        after = (new / path).read_text().splitlines(keepends=True)
        lines = list(difflib.unified_diff(before, after, f"a/{path}", f"b/{path}"))
        if 0 < len(lines) <= LONGEST_DIFF:
            yield "".join(lines), old


def make_catalog(catalog, baseline, versions, seed):
    """Writes the patches. A change that `new` refuses, as it needs another file's, is left out."""
    made = 0
    for diff, target in small_diffs(versions, seed):
        command = [baseline, "new", f"p{made:02}", "--from-diff", "-", "--target", target]
        command += ["--catalog", catalog, "--no-builtin-catalog"]
        result = subprocess.run(command, input=diff.encode(), capture_output=True, check=False)
        if result.returncode == 0:
            made += 1
        if made == PATCHES:
            return
    raise SystemExit(f"these releases give only {made} patches")


def measure(command, words, cache):
    """Runs one `verify` with this cache."""
    environment = {**os.environ, "PATCHKIT_CACHE": str(cache)}
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([command, *words], stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        document = json.load(output)
    assert status == 0, document["error"]["message"]
    states = [
        {patch["id"]: patch["state"] for patch in result["patches"]}
        for result in document["results"]
    ]
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, states)


def compile_bytecode(command):
    """Writes the .pyc files of a command's patchkit, as pip does. An editable one may lack them."""
    code = "import compileall, vllm_patchkit as p; compileall.compile_dir(p.__path__[0], quiet=1)"
    python = Path(command).with_name("python")
    subprocess.run([python, "-P", "-c", code], check=True)


def compare(catalog, baseline, versions, rounds):
    """Prints the medians of both commands, first with an empty cache and then with a full one."""
    words = ["verify", "--json", "--no-builtin-catalog", "--catalog", catalog]
    words += [f"pypi:{version}" for version in versions]
    old = {"empty": [], "full": []}
    new = {"empty": [], "full": []}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as caches:
            for cache in ("empty", "full"):
                old[cache].append(measure(baseline, words, Path(caches, "old")))
                new[cache].append(measure(COMMAND, words, Path(caches, "new")))

    print(f"{PATCHES} patches on {', '.join(versions)}; {len(os.sched_getaffinity(0))} cores")
    for cache in ("empty", "full"):
        for field in ("seconds", "cpu_seconds", "megabytes"):
            theirs = statistics.median(getattr(run, field) for run in old[cache])
            ours = statistics.median(getattr(run, field) for run in new[cache])
            figures = f"baseline {theirs:6.2f}  ours {ours:6.2f}  ratio {theirs / ours:.1f}"
            print(f"{cache:5} cache, {field:11}  {figures}")

    states = new["empty"][0].states
    assert all(run.states == states for run in new["empty"] + new["full"]), "our own runs differ"
    print_differences(versions, old["empty"][0].states, states)


def print_differences(versions, theirs, ours):
    """Prints each state that differs. A newer patchkit may see a conflict that an older missed."""
    differences = [
        f"{patch} on {version}: baseline {old[patch]}, ours {new[patch]}"
        for version, old, new in zip(versions, theirs, ours, strict=True)
        for patch in old
        if old[patch] != new[patch]
    ]
    print("\n".join(differences) or "the states are the same")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", help="the command of the patchkit to compare with")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--releases", nargs="+", default=RELEASES)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a folder that keeps catalogs for later runs")
    options = parser.parse_args()
    for command in (options.baseline, COMMAND):
        compile_bytecode(command)
    with tempfile.TemporaryDirectory() as temporary:
        name = "-".join(["seed", str(options.seed), *options.releases])
        catalog = Path(options.keep or temporary, name)
        if not catalog.exists():
            catalog.parent.mkdir(parents=True, exist_ok=True)
            partial = Path(tempfile.mkdtemp(dir=catalog.parent))
            make_catalog(partial, options.baseline, options.releases, options.seed)
            partial.rename(catalog)
        compare(catalog, options.baseline, options.releases, options.rounds)


if __name__ == "__main__":
    main()

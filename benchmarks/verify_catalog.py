"""Times `verify` of 30 patches of large files on four releases, against our last release.

The patches change the 30 largest Python files of the first release, and a manifest selects them
there. The targets are local wheels, so no time goes to the network.

Run from the checkout: python -m benchmarks.verify_catalog [RELEASE...]
"""

import ast
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from tests.support.catalogs import CatalogFolder
from tests.support.cli import COMMAND
from tests.support.last_release import COMMIT, last_release
from tests.support.releases import release, wheel

PATCHES, WARM_RUNS = 30, 3
# Four releases in a row, and four that have fewer files in common.
SERIES = [("0.24.0", "0.25.0", "0.25.1", "0.26.0"), ("0.24.0", "0.25.0", "0.26.0", "0.27.0")]


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # of the largest process
    verdicts: list


def places_in(source):
    """Each assignment of one line to a name, with the function that it stands in."""
    functions = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef):
            functions += [(f"{node.name}.", each) for each in node.body]
        else:
            functions.append(("", node))
    named = [(owner + f.name, f) for owner, f in functions if isinstance(f, ast.FunctionDef)]
    names = [name for name, _ in named]
    for name, function in named:
        for statement in function.body:
            match statement:
                case ast.Assign([ast.Name()]) if statement.lineno == statement.end_lineno:
                    is_alone = ast.unparse(function).count(ast.unparse(statement)) == 1
                    if is_alone and names.count(name) == 1:
                        yield name, statement


def edits_of(root):
    """For each file, the largest first: a check, a wrapped value, or a parameter with an import."""
    kinds = cycle(["check", "wrap", "parameter"])
    for path in sorted(root.glob("vllm/**/*.py"), key=lambda path: (-path.stat().st_size, path)):
        places = list(places_in(path.read_bytes()))
        if not places:
            continue
        function, statement = places[len(places) // 2]
        name, value = statement.targets[0].id, ast.unparse(statement.value)
        file = {"file": str(path.relative_to(root))}
        place = {**file, "inside": function, "find": ast.unparse(statement)}
        match next(kinds):
            case "check":
                yield [{**place, "insert_after": f"assert {name} is not NotImplemented"}]
            case "wrap":
                yield [{**place, "replace": f"{name} = next(iter([({value})]))"}]
            case "parameter":
                yield [
                    {**file, "add_import": "from os import getpid as bench_pid"},
                    {**file, "inside": function, "add_parameter": "bench_flag: bool = False"},
                    {**place, "insert_before": "assert bench_pid() or bench_flag"},
                ]


def measure(command, words, cache):
    """One whole run, with its workers."""
    environment = {**os.environ, "PATCHKIT_CACHE": cache}
    if command != COMMAND:
        environment.pop("PYTHONPATH", None)
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen([command, *words], stdout=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        document = json.load(output)
    assert status == 0, document["error"]["message"]
    verdicts = [
        (result.get("planned"), [patch["state"] for patch in result["patches"]])
        for result in document["results"]
    ]
    return Run(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, verdicts)


def compare(versions, folder):
    catalog = CatalogFolder(folder / "catalog")
    ids = [f"p{number:02}" for number in range(PATCHES)]
    for name, edits in zip(ids, islice(edits_of(release(versions[0])), PATCHES), strict=True):
        catalog.patch(name, *edits)
    catalog.manifest("first", ids, versions=f"=={versions[0]}")
    words = ["verify", "--json", "--no-builtin-catalog", "--catalog", catalog]
    words += map(wheel, versions)

    old = measure(last_release() / "vllm-patchkit", words, str(folder / "old"))
    cold = measure(COMMAND, words, str(folder / "new"))
    warm = [measure(COMMAND, words, str(folder / "new")) for _ in range(WARM_RUNS)]
    assert all(run.verdicts == old.verdicts for run in [cold, *warm]), "the verdicts differ"
    middle = statistics.median_low(run.seconds for run in warm)
    runs = {COMMIT[:7]: old, "cold": cold, "warm": next(r for r in warm if r.seconds == middle)}

    print(f"{PATCHES} patches on {', '.join(versions)}; {len(os.sched_getaffinity(0))} cores")
    for name, run in runs.items():
        print(
            f"{name:8} {run.seconds:6.2f} s  {run.cpu_seconds:6.2f} s of CPU  "
            f"{run.megabytes:4.0f} MB  {old.seconds / run.seconds:5.1f} times as fast"
        )


def main():
    for versions in [sys.argv[1:]] if sys.argv[1:] else SERIES:
        with tempfile.TemporaryDirectory() as folder:
            compare(versions, Path(folder))


if __name__ == "__main__":
    main()

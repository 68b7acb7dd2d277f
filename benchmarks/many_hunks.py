"""CPU time of `diff` and `apply` with 500, 1,500 and 5,000 changes in one file.

Run from the checkout: python -m benchmarks.many_hunks
"""

import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from tests.edits.diff.helpers import A, Repository, git, write_files
from tests.support.catalogs import CatalogFolder
from tests.support.cli import COMMAND, patchkit
from tests.support.sites import Site

SIZES = (500, 1500, 5000)
RUNS = 3
# Put before the code in a target that is not the diff's own file, so that the hunks must move.
PREAMBLE = "# A later version.\n" * 5


def distinct(number: int, is_changed: bool) -> str:
    """A function whose lines no other one has."""
    values = [f"    v{row} = x + {number}\n" for row in range(8)]
    if is_changed:
        values[4] = f"    v4 = x - {number}\n"
    return f"def f{number}(x):\n{''.join(values)}    return x\n\n\n"


def same_bodies(number: int, is_changed: bool) -> str:
    """A function that differs from the others in its name alone."""
    return distinct(0, is_changed).replace("f0", f"f{number}")


def no_unique_line(number: int, is_changed: bool) -> str:
    """One function over and over, in which two lines change places."""
    values = [f"    v{row} = x\n" for row in range(10)]
    if is_changed:
        values[4:6] = [values[5], values[4]]
    return f"def f(x):\n{''.join(values)}    return x\n\n\n"


def cpu_seconds(*words: object, output: Path) -> float:
    """The CPU time of one whole run of the command, which must succeed."""
    with output.open("wb") as stdout:
        process = subprocess.Popen([COMMAND, *words], stdout=stdout, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, words
    return usage.ru_utime + usage.ru_stime


def measure(folder: Path, part: Callable[[int, bool], str], size: int) -> list[float]:
    """The median seconds of `diff`, of `apply`, and of `apply` on a file whose lines have moved."""
    old = "".join(part(number, False) for number in range(size))
    new = "".join(part(number, True) for number in range(size))
    catalog = CatalogFolder(folder / "catalog")
    repository = Repository(folder / "repository", old, new)
    catalog.write("patches/p/p.diff", repository.diff())
    catalog.patch("p", {"diff": "p.diff"})
    site = Site(folder / "site").install({A: old})
    words = ["--target", site, "--catalog", catalog]
    output = folder / "output"

    times = [[cpu_seconds("diff", *words, "--patch", "p", output=output) for _ in range(RUNS)]]
    write_files(repository.root, old)
    git(repository.root, "apply", output)
    assert (repository.root / A).read_text() == new

    for preamble in ("", PREAMBLE):
        site.install({A: preamble + old})
        times.append([])
        for _ in range(RUNS):
            times[-1].append(cpu_seconds("apply", *words, "--patch", "p", output=output))
            assert site.read(A) == preamble + new
            patchkit("revert", *words).exits(0)
    return [statistics.median(runs) for runs in times]


def main() -> None:
    print("| file | changes | `diff` | `apply` | `apply`, moved |\n|---|---|---|---|---|")
    for part in (distinct, same_bodies, no_unique_line):
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                times = measure(Path(folder), part, size)
            cells = " | ".join(f"{seconds:.2f} s" for seconds in times)
            print(f"| {part.__name__.replace('_', ' ')} | {size} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

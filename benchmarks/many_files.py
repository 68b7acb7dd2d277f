"""CPU time of `new --from-diff` on real changes between two releases, for N and 10 N files.

python -m benchmarks.many_files [--seed 1] [--files 5] [--folder] [--baseline PROGRAM]

The larger set of files is drawn at random. It is dealt out into ten smaller sets, whose mean time
is compared, so that a few hard files do not decide the ratio.
"""

import argparse
import random
import re
import resource
import subprocess
import tempfile
from pathlib import Path

from tests.edits.diff.releases import release_diff
from tests.support.cli import COMMAND
from tests.support.releases import release

OLD, NEW = "0.24.0", "0.25.0"


def edited_files() -> list[bytes]:
    """A diff for each Python file that is in both releases, and differs."""
    diffs = re.split(rb"(?m)^(?=diff --git )", release_diff(OLD, NEW))
    return [diff for diff in diffs if re.match(rb"diff --git .*\nindex ", diff)]


def cpu_seconds_so_far() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(program: str, diffs: list[bytes], as_folder: bool) -> float:
    """The CPU seconds of one `new`, with the link check on."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "source")
        if as_folder:
            source.mkdir()
            for number, diff in enumerate(diffs):
                (source / f"{number:03}.diff").write_bytes(diff)
        else:
            source.write_bytes(b"".join(diffs))
        words = ["--from-diff", source, "--target", release(OLD), "--catalog", f"{folder}/catalog"]
        start = cpu_seconds_so_far()
        subprocess.run([program, "new", "p", *words], check=True, capture_output=True)
        return cpu_seconds_so_far() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--files", type=int, default=5, help="N, the size of a smaller set")
    parser.add_argument("--folder", action="store_true", help="give a folder, with a diff a file")
    parser.add_argument("--baseline", help="another vllm-patchkit to measure too")
    options = parser.parse_args()
    diffs = random.Random(options.seed).sample(edited_files(), 10 * options.files)

    print(f"| program | {options.files} files | {len(diffs)} files | ratio |\n|---|---|---|---|")
    for program in filter(None, [COMMAND, options.baseline]):
        few = sum(measure(program, diffs[start::10], options.folder) for start in range(10)) / 10
        many = measure(program, diffs, options.folder)
        print(f"| {program} | {few:.2f} s | {many:.2f} s | {many / few:.1f} |", flush=True)


if __name__ == "__main__":
    main()

"""Applies the diff between neighbouring vLLM releases as one patch, reruns it, and reverts it.

python -m benchmarks.release_diffs [--no-link-check] [--no-hashes] 0.24.0 0.25.0 0.25.1 ...
"""

import argparse
import re
import tempfile
from itertools import pairwise
from pathlib import Path

from tests.edits.diff.releases import round_trip

_COUNTED = (rb"diff --git ", rb"rename from ", rb"@@ -")


def measure(old: str, new: str, extra: list[str], hashes: bool) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            text, _ = round_trip(Path(folder), old, new, extra, hashes)
        except AssertionError as error:
            print(f"| {old} to {new} | | | | failed |\n{str(error)[-2000:]}", flush=True)
            return False
    counts = " | ".join(str(len(re.findall(b"(?m)^" + start, text))) for start in _COUNTED)
    print(f"| {old} to {new} | {counts} | exact |", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", nargs="+")
    parser.add_argument("--no-link-check", action="store_true")
    parser.add_argument("--no-hashes", action="store_true", help="take out git's `index` lines")
    options = parser.parse_args()
    extra = []
    if options.no_link_check:
        extra.append("--no-link-check")
    hashes = not options.no_hashes
    print("| releases | files | renames | hunks | result |\n|---|---|---|---|---|")
    outcomes = [measure(old, new, extra, hashes) for old, new in pairwise(options.versions)]
    return int(not all(outcomes))


if __name__ == "__main__":
    raise SystemExit(main())

"""CPU time with 30 and with 300 patches, each on its own function of one file that grows with them.

Run from the checkout: python -m benchmarks.growing_file [SHAPE...]
"""

import statistics
import sys
import tempfile
from pathlib import Path
from textwrap import indent

from benchmarks.many_hunks import cpu_seconds
from tests.support.catalogs import CatalogFolder
from tests.support.sites import Site

SIZES = (30, 300)
ROUNDS = 3
FILE = "vllm/a.py"
SHAPES = (
    "functions",
    "methods",
    "no-inside",
    "top-level",
    "diffs",
    "port",
    "port-review",
    "port-merged",
)
CHANGED_SHARE = 10  # upstream has edited every tenth function, or for "port-merged" renamed it


def function(number):
    """Twelve lines, of which the eight in the middle stand in no other function."""
    values = "".join(f"    value_{number}_{row} = x\n" for row in range(8))
    return f"def f{number}(x):\n{values}    return x\n\n\n"


def add_patch(catalog, shape, number):
    """Adds the patch for the function with this number."""
    above, old, below = (f"value_{number}_{row} = x" for row in (3, 4, 5))
    edit = {"file": FILE, "inside": f"f{number}", "find": old, "replace": f"{old} + 1"}
    if shape == "methods":
        edit["inside"] = f"A.f{number}"
    elif shape == "no-inside":
        del edit["inside"]
    elif shape == "top-level":
        edit = {"file": FILE, "find": f"def f{number}(x): $$$", "insert_after": f"f{number}(0)"}
    elif shape == "diffs":
        line = 12 * number + 5
        header = f"--- a/{FILE}\n+++ b/{FILE}\n@@ -{line},3 +{line},3 @@\n"
        hunk = f"     {above}\n-    {old}\n+    {old} + 1\n     {below}\n"
        catalog.write(f"patches/p{number}/p.diff", header + hunk)
        edit = {"diff": "p.diff"}
    catalog.patch(f"p{number}", edit)


def measure(folder, shape, size):
    """The CPU seconds of one `apply` or `port`."""
    catalog = CatalogFolder(folder / "catalog")
    for number in range(size):
        add_patch(catalog, shape, number)
    catalog.manifest("all", [f"p{number}" for number in range(size)])
    text = "".join(map(function, range(size)))
    if shape == "methods":
        text = "class A:\n" + indent(text, "    ")
    site = Site(folder / "site").install({FILE: text})
    words = ["apply", "--target", site]
    if shape.startswith("port"):
        for number in range(0, size, CHANGED_SHARE):
            if shape == "port-review":
                text = text.replace(f"value_{number}_0 = x", f"value_{number}_0 = -x")
            elif shape == "port-merged":
                text = text.replace(f"def f{number}(", f"def g{number}(")
        newer = Site(folder / "newer").install({FILE: f"# Newer.\n{text}"}, version="9.1.0")
        words = ["port", "--from", site, "--to", newer, "--work", folder / "work"]
    return cpu_seconds(*words, "--catalog", catalog, "--manifest", "all", output=folder / "output")


def main():
    print(f"| shape | {SIZES[0]} | {SIZES[1]} | ratio |\n|---|---|---|---|")
    for shape in sys.argv[1:] or SHAPES:
        seconds = {size: [] for size in SIZES}
        for size in SIZES * ROUNDS:
            with tempfile.TemporaryDirectory() as folder:
                seconds[size].append(measure(Path(folder), shape, size))
        few, many = map(statistics.median, seconds.values())
        print(f"| {shape} | {few:.1f} | {many:.1f} | {many / few:.1f} |", flush=True)


if __name__ == "__main__":
    main()

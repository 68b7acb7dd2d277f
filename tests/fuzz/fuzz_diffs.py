"""Fuzzes the diff parser, `apply` and the writing of diffs.

With `atheris` and this package installed, run:

    python tests/fuzz/fuzz_diffs.py -max_total_time=90
"""

import sys

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["vllm_patchkit"]):
    from vllm_patchkit.edits.diff import Diff
    from vllm_patchkit.edits.diff.writing import file_diff
    from vllm_patchkit.runtime.errors import PatchkitError
    from vllm_patchkit.runtime.files import File
    from vllm_patchkit.runtime.trees import Layered

SEPARATOR = b"\n====\n"
HUNKS = b"@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n@@ -5,2 +5,3 @@\n e\n+n\n f\n\\ No newline\n"
PLAIN = b"--- a/vllm/a\t1970-01-01 00:00:00 +0000\n+++ b/vllm/a\n" + HUNKS
GIT = b"diff --git a/vllm/a b/vllm/a\nindex 1234567..89abcde 100644\n" + PLAIN
MOVE = b'diff --git a/vllm/a "b/vllm/\\142"\nrename from vllm/a\nrename to vllm/b\n'
NEW = b"diff --git a/vllm/c b/vllm/c\nnew file mode 100755\n"
GONE = b"--- old/vllm/a\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\nOnly in x: y\n"
MAIL = b"From " + b"0" * 40 + b" Mon\n\n---\n 1 file changed\n\n"
SERIES = MAIL + GIT + b"-- \n" + MAIL + MOVE + NEW + MAIL + MOVE.replace(b"rename", b"copy")
DIFFS = [PLAIN, GIT, MOVE, NEW, GONE, SERIES, b"Binary files a/vllm/a and b/vllm/a differ\n"]
HEADED = b"--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -3,2 +3,2 @@ def f(\n  b\n- c\n+ def g():\n"
DEFINITIONS = b"class A:\n def f(x):\n b\n c\nif x:\n def f():\n b\n c\nvoid f(int x) {\n b\n c\n"
TARGETS = ("vllm/a", "vllm/a.py", "vllm/a.cu")


class Empty:
    def read(self, path):
        return None

    def names(self, folder):
        if folder:
            return []
        return ["vllm/"]


def one_input(data):
    text, _, target = data.partition(SEPARATOR)
    file_diff("vllm/a", File(text), File(target))
    edit = Diff("p.diff", text)
    tree = Layered(Empty(), dict.fromkeys(TARGETS, File(target)))
    try:
        edit.parse()
        edit.apply(Layered(tree, edit.apply(tree).changes))
    except PatchkitError as error:
        str(error)


if __name__ == "__main__":
    seeds = [text + SEPARATOR + b"a\nb\nc\nd\nd\ne\nf" for text in DIFFS]
    seeds += [text + SEPARATOR + DEFINITIONS for text in (HEADED, HEADED.replace(b".py", b".cu"))]
    fuzz(one_input, seeds, sys.argv)

"""Fuzzes the pattern parser and rewrites.

With `atheris` and this package installed, run:

    python tests/fuzz/fuzz_patterns.py -max_total_time=90
"""

import sys

import atheris
from harness import fuzz

with atheris.instrument_imports(include=["vllm_patchkit"]):
    from vllm_patchkit.edits import rewrite
    from vllm_patchkit.edits.rewrite import Action, Rewrite
    from vllm_patchkit.runtime.errors import PatchkitError

SOURCE = b"""import os

class C:
    def m(self, a, *, b=1):
        x = f(a, [1, 2], k={"a": 1})  # note
        if a and b:
            return g(x)
        del x
"""
SEEDS = [
    "0\nx = $V~x = $V.c()~C.m",
    "0\nf($A, $$$R)~h($$$R, $A)~",
    "0\nif $C:\n    $$$B~with $C:\n    $$$B~C",
    "0\nreturn $$$~return t[$$$, None], $$$~",
    "1\nreturn $X~print(f'{$X}')~",
    "2\ndel x~y = '$a' # $b~",
    "3\nf($$$)~z=1~",
    "4\n[1, $$$]~3~",
    "5\n~c: int = 2~C.m",
    "6\n~from a import b~",
    "7\n~def n(): pass~C",
]


def one_input(data):
    action = list(Action)[data[0] % len(Action)] if data else Action.REPLACE
    find, code, inside, *_ = [*data[2:].decode(errors="replace").split("~"), "", ""]
    edit = Rewrite("m.py", action, code, find or None, inside or None)
    try:
        if find:
            rewrite.validate_pattern(find, edit.inside)
        rewrite.validate(edit)
        rewrite.apply(edit, SOURCE)
    except PatchkitError as error:
        str(error)


if __name__ == "__main__":
    fuzz(one_input, [seed.encode() for seed in SEEDS], sys.argv)

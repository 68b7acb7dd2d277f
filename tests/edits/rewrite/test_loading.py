"""Importing libcst our way gives the same classes as a plain import."""

import subprocess
import sys

DESCRIBE_CLASSES = """
import dataclasses, inspect
decorator = dataclasses.dataclass
import {module}
assert dataclasses.dataclass is decorator

import libcst
for name, kind in vars(libcst).items():
    if isinstance(kind, type):
        print(name, kind.__doc__, sorted(vars(kind)))
        for key, method in inspect.getmembers(kind, inspect.isfunction):
            print(key, method.__qualname__, method.__code__.co_code)
"""


def classes_after_importing(module):
    code = DESCRIBE_CLASSES.format(module=module)
    return subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()


def test_the_classes_are_those_of_a_plain_import():
    plain = classes_after_importing("libcst")
    assert any(line.startswith("__eq__ CSTNode.__eq__") for line in plain)
    assert classes_after_importing("vllm_patchkit.edits.rewrite.cst") == plain

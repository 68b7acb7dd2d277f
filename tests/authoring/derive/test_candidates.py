"""Which rewrites are proposed at all."""

import pytest

from vllm_patchkit.authoring.derive.candidates import candidates
from vllm_patchkit.authoring.derive.comparison import Comparison
from vllm_patchkit.edits.python.source import load


@pytest.mark.parametrize(("size", "is_widened"), [(10, True), (300, False)])
def test_a_long_statement_is_not_tried_again_with_its_neighbours(size, is_widened):
    entries = "".join(f"    'k{number}': {number},\n" for number in range(size))
    old = f"neighbour()\ntable = {{\n{entries}}}\n".encode()
    new = old.replace(b"    'k5'", b"    'new': 0,\n    'k5'")
    finds = [edit.find for [edit] in candidates(Comparison("m.py", load(old), load(new)))]
    assert finds
    assert any("neighbour" in find for find in finds) == is_widened

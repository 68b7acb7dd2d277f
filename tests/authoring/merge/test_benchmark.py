"""A cross-section of the benchmark, on real releases."""

import random

import pytest

from benchmarks.porting import WRONG, judge
from benchmarks.porting_cases import KINDS, bump

CHEAP_KINDS = ["hunks of a file", "a piece of a hunk", "move: a renamed file"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", CHEAP_KINDS)
def test_real_changes_come_out_right_and_no_worse_than_by_git(kind):
    make, _ = KINDS[kind]
    rng = random.Random(kind)
    judged = 0
    while judged < 3:
        if case := make(kind, bump("0.24.0", "0.25.0"), rng):
            result = judge(case)
            assert result.ours != WRONG and not result.is_missed, result.merged.changes
            judged += 1

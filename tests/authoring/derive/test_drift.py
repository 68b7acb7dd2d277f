"""Seeded slices of benchmarks/drift.py."""

from itertools import islice

from tests.authoring.derive import drifting, workarounds
from tests.support.releases import release


def test_no_workaround_whose_anchor_has_drifted_is_falsely_fixed(tmp_path):
    cases = drifting.judge_workarounds(release("0.24.0"), release("0.25.0"), 0, tmp_path)
    cases = list(islice(cases, 40))
    assert [case.style for case in cases] == drifting.STYLES * 8
    for case in cases:
        if case.state == "fixed":
            assert workarounds.upstream_made_it(case.subject), workarounds.describe(case.subject)


def test_upstream_changes_are_fixed_on_the_release_that_has_them(tmp_path):
    cases = drifting.judge_upstream_changes(release("0.24.0"), release("0.25.0"), 0, tmp_path)
    states = [case.state for case in islice(cases, 20)]
    # In the other two, a further hunk moves the code to a new method, or adds a match of `find`.
    assert states.count("fixed") >= 18

import pytest

from tests.edits.diff.releases import round_trip


@pytest.mark.parametrize(("old", "new"), [("0.25.0", "0.25.1"), ("0.24.0", "0.25.0")])
def test_the_diff_between_two_releases_is_one_patch(tmp_path, old, new):
    _, changed = round_trip(tmp_path, old, new)
    assert changed

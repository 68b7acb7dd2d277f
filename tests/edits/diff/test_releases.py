import pytest

from tests.edits.diff.helpers import Repository, conflicts
from tests.edits.diff.releases import round_trip
from tests.support.releases import release


@pytest.mark.parametrize(("old", "new"), [("0.25.0", "0.25.1"), ("0.24.0", "0.25.0")])
def test_the_diff_between_two_releases_is_one_patch(tmp_path, old, new):
    _, changed = round_trip(tmp_path, old, new)
    assert changed


def test_a_hunk_does_not_go_into_the_neighbouring_kernel(tmp_path):
    path = "vllm/model_executor/layers/fused_moe/fused_moe.py"
    old = (release("0.24.0") / path).read_text()
    lines = old.splitlines(keepends=True)
    lines[432] = lines[432].replace("% N", "% max(N, 1)")
    text = Repository(tmp_path / "r", {path: old}, {path: "".join(lines)}).diff()
    later = {path: (release("0.25.0") / path).read_text()}
    conflicts(text, later, "belongs under `fused_moe_kernel`", "under `fused_moe_kernel_gptq_awq`")

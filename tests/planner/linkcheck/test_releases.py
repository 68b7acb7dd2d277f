import pytest

from benchmarks.link_check import SEED, check, differences, missed_faults, tree_of

MODELOPT = "vllm/model_executor/layers/quantization/modelopt.py"


@pytest.mark.parametrize(("old", "new"), [("0.25.0", "0.25.1"), ("0.24.0", "0.25.0")])
def test_a_whole_upgrade_raises_no_alarm(old, new):
    changes = differences(tree_of(old), tree_of(new))
    assert changes
    assert [str(each.problem) for each in check(tree_of(old), changes)] == []


def test_a_file_from_the_next_release_is_refused():
    findings = check(tree_of("0.24.0"), {MODELOPT: tree_of("0.25.0").read(MODELOPT)})
    [message] = [f.problem.message for f in findings if "make_nvfp4_moe_k" in f.problem.message]
    assert message == "`make_nvfp4_moe_kernel` takes no keyword `backend`, `layer`"
    assert {each.cause for each in findings} == {MODELOPT}


def test_seeded_faults_are_caught():
    assert len([fault[:4] for fault in missed_faults(SEED)]) <= 5

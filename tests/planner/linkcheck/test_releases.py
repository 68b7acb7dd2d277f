import pytest

from benchmarks.link_check import (
    SEED,
    OrderSeeder,
    Seeder,
    check,
    differences,
    is_caught,
    tree_of,
)
from tests.support.effort import LONG, cases
from vllm_patchkit.runtime.files import File

MODELOPT = "vllm/model_executor/layers/quantization/modelopt.py"
UPGRADES = [("0.25.0", "0.25.1")]
if LONG:
    # In every run, tests/edits/diff/test_releases.py applies this one with the link check on.
    UPGRADES.append(("0.24.0", "0.25.0"))


@pytest.mark.parametrize(("old", "new"), UPGRADES)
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
    tree = tree_of("0.24.0")
    every_nth = 100 // cases(20, long=100)
    faults = list(Seeder(tree, SEED).faults())[::every_nth]
    assert len({fault.kind for fault in faults}) == 4
    assert len([fault[:4] for fault in faults if not is_caught(tree, fault)]) <= 0.05 * len(faults)


def test_seeded_cycles_missing_methods_and_early_uses_are_caught():
    tree = tree_of("0.24.0")
    faults = list(OrderSeeder(tree, SEED).faults(count=3))
    assert len(faults) == 12
    assert len([fault[:4] for fault in faults if not is_caught(tree, fault)]) <= 1


def test_the_logger_cannot_be_imported_into_envs():
    tree = tree_of("0.24.0")
    line = b"from typing import TYPE_CHECKING, Any, Literal\n"
    source = tree.read("vllm/envs.py").data
    source = source.replace(line, line + b"from vllm.logger import init_logger\n")
    [finding] = check(tree, {"vllm/envs.py": File(source)})
    assert finding.names == ("vllm.logger",)
    assert "vllm/logger.py:19 -> vllm/envs.py:13 needs `init_logger`" in finding.problem.message

"""Seeded edits of real vLLM files. REWRITE_TEST_FILES sets how many files each action gets."""

import ast
import os
import random
from difflib import ndiff

import pytest

from tests.edits.rewrite.helpers import edit, leaves_alone
from tests.support.effort import cases
from tests.support.releases import release
from vllm_patchkit.edits import rewrite
from vllm_patchkit.edits.rewrite import Action
from vllm_patchkit.runtime.errors import ConflictError

FILES = int(os.environ.get("REWRITE_TEST_FILES", cases(8, long=20)))
BLOCK = "if probe_:\n    probe_('''\n é''')  # note"
NOT_UNIQUE = ("but `count` is", "ambiguous", "`elif`", "must occur at the beginning")


def changed_lines(before, after):
    lines = ndiff(before.decode().splitlines(), after.decode().splitlines())
    return [line[0] + line[1:].strip() for line in lines if line[0] in "+-"]


def test_the_workspace_call_gains_one_line():
    keyword = 'force_oneshot_support=backend == "mnnvl"'
    find = "flashinfer_comm.create_allreduce_fusion_workspace($$$)"
    rule = edit(find, inside="_create_workspace", add_argument=keyword)
    path = release("0.24.0") / "vllm/distributed/device_communicators/flashinfer_all_reduce.py"
    before = path.read_bytes()
    assert changed_lines(before, rewrite.apply(rule, before)) == [f"+{keyword},"]
    leaves_alone(rule, before.replace(b" group=", f" {keyword}, group=".encode()))


@pytest.mark.parametrize("version", ["0.24.0", "0.25.0"])
def test_the_top_k_slice_changes_one_line(version):
    code, inside = "prefill_topk = $SLICE", "MiniMaxM3SparseMSAImpl.forward"
    rule = edit(code, inside=inside, replace=f"{code}.contiguous()")
    path = release(version) / "vllm/models/minimax_m3/nvidia/sparse_attention_msa.py"
    after = rewrite.apply(rule, path.read_bytes())
    old, new = changed_lines(path.read_bytes(), after)
    assert new == f"+{old[1:]}.contiguous()"
    leaves_alone(rule, after)


def functions(scope, prefix=""):
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from functions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield prefix + node.name, node


def candidates(action, tree):
    """Edits that only add text, as (node to find or None, the edit's other keys)."""
    if action in (Action.ADD_IMPORT, Action.APPEND):
        yield None, {action: "import probe_" if action == Action.ADD_IMPORT else BLOCK}
    for inside, function in functions(tree):
        if action in (Action.ADD_PARAMETER, Action.APPEND):
            code = BLOCK if action == Action.APPEND else "probe_: int = 1"
            yield None, {action: code, "inside": inside}
        for node in (node for statement in function.body for node in ast.walk(statement)):
            if code := code_for(action, node):
                yield node, {action: code, "inside": inside}


def code_for(action, node):
    match action, node:
        case Action.REPLACE, ast.Assign(targets=[target]):
            return f"{ast.unparse(target)} = $VALUE.probe_()"
        case Action.INSERT_BEFORE | Action.INSERT_AFTER, ast.stmt():
            return BLOCK
        case Action.ADD_ARGUMENT, ast.Call():
            return "probe_=1"
        case Action.ADD_ITEM, ast.Dict():
            return "probe_: 1"
        case Action.ADD_ITEM, ast.List() | ast.Set() | ast.Tuple():
            return None if any(isinstance(e, ast.Slice) for e in node.elts) else "probe_"
    return None


def rule_for(action, node, keys):
    if action == Action.REPLACE:
        return edit(keys[action].removesuffix(".probe_()"), **keys)
    return edit(node and ast.unparse(node), **keys)


def assert_only_added(before, after, node):
    """All old bytes are there in order, and the lines outside the node are untouched."""
    rest = iter(after)
    assert all(byte in rest for byte in before)
    if node and not getattr(node, "decorator_list", None):
        lines = before.splitlines(keepends=True)
        assert after.endswith(b"".join(lines[node.end_lineno :]))
        assert isinstance(node, ast.stmt) or after.startswith(b"".join(lines[: node.lineno - 1]))


def sources(rng):
    paths = sorted((release("0.24.0") / "vllm").rglob("*.py"))
    for path in rng.sample([p for p in paths if 0 < p.stat().st_size < 40_000], FILES):
        yield path.read_bytes().replace(b"\n", rng.choice([b"\n", b"\r\n"]))


@pytest.mark.parametrize("action", Action)
def test_twice_equals_once_and_nothing_else_changes(action):
    rng, applied = random.Random(action.value), 0
    for before in sources(rng):
        found = list(candidates(action, ast.parse(before)))
        for node, keys in rng.sample(found, min(len(found), 3)):
            rule = rule_for(action, node, keys)
            rewrite.validate(rule)
            try:
                after = rewrite.apply(rule, before)
            except ConflictError as error:
                assert any(reason in str(error) for reason in NOT_UNIQUE), rule
                continue
            applied += 1
            compile(after, "edited", "exec", dont_inherit=True)
            assert b"probe_" in after
            assert b"\r" not in before or after.count(b"\r\n") == after.count(b"\n")
            assert_only_added(before, after, node)
            leaves_alone(rule, after)
    assert applied >= FILES // 2

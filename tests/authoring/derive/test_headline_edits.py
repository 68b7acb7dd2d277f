"""The two edits of the shipped catalog, as a hand-written script makes them on 0.24.0."""

import ast

import pytest

from tests.authoring.derive.helpers import derived, replayed
from tests.support.releases import release

WORKSPACE = "vllm/distributed/device_communicators/flashinfer_all_reduce.py"
ATTENTION = "vllm/models/minimax_m3/nvidia/sparse_attention_msa.py"
INDENT = " " * 12
GROUP = f"{INDENT}group=group,\n"
KEYWORD = f'{INDENT}force_oneshot_support=backend == "mnnvl",\n'
COMMENT = f"{INDENT}# Room for one-shot.\n"
SLICE = "topk[:, nd:num_tokens, :]"
ASSIGNMENT = f"{INDENT}prefill_topk = {SLICE}"


def read(path):
    return (release("0.24.0") / path).read_text()


def swapped(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


def outlives(path, change, drift):
    (edit,) = derived(read(path), swapped(read(path), *change), path)
    drifted = swapped(read(path), *drift)
    edited = replayed([edit], drifted.encode())
    assert edited != drifted.encode()
    assert replayed([edit], edited) == edited
    return drifted, edited.decode()


@pytest.mark.parametrize(
    "new",
    [GROUP + KEYWORD, KEYWORD + GROUP, GROUP + COMMENT + KEYWORD, COMMENT + KEYWORD + GROUP],
    ids=["last", "before group", "last, commented", "before group, commented"],
)
@pytest.mark.parametrize(
    "drift",
    [
        (GROUP, f"{INDENT}group=group.cpu,\n"),
        (GROUP, f"{GROUP}{INDENT}strict=True,\n"),
        (GROUP, f"{INDENT}strict=True,  # why\n{GROUP}"),
        (f"{INDENT}comm_backend=comm_backend,\n", f"{INDENT}comm_backend=None,\n"),
        (f"{INDENT}comm_backend=comm_backend,\n", ""),
    ],
)
def test_the_keyword_outlives_other_arguments(new, drift):
    drifted, edited = outlives(WORKSPACE, (GROUP, new), drift)
    assert swapped(edited, KEYWORD, "").replace(COMMENT, "") == drifted


@pytest.mark.parametrize("comment", ["", COMMENT])
@pytest.mark.parametrize(
    "drift", [f"{INDENT}nd += 0\n{ASSIGNMENT}", f"{ASSIGNMENT}\n{INDENT}del topk"]
)
def test_contiguous_outlives_other_statements(comment, drift):
    change = ASSIGNMENT, f"{comment}{ASSIGNMENT}.contiguous()"
    drifted, edited = outlives(ATTENTION, change, (ASSIGNMENT, drift))
    assert edited == swapped(drifted, *change)


def test_contiguous_with_a_comment_beside_it():
    change = ASSIGNMENT, f"{ASSIGNMENT}.contiguous()  # for the kernel"
    drifted, edited = outlives(ATTENTION, change, (ASSIGNMENT, f"{INDENT}nd += 0\n{ASSIGNMENT}"))
    assert ast.dump(ast.parse(edited)) == ast.dump(ast.parse(swapped(drifted, *change)))

"""Runs the patched functions' own source. Their modules need a GPU, so all around them is fake."""

import __future__

import ast
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy
import pytest

import vllm_patchkit
from tests.support.sites import MNNVL, MSA


class Surroundings(dict):
    """Globals in which every name that is not given is a mock."""

    def __missing__(self, name):
        return __builtins__[name] if name in __builtins__ else self.setdefault(name, MagicMock())


def function_from(source, name, **given):
    [node] = [n for n in ast.walk(ast.parse(source)) if getattr(n, "name", None) == name]
    code = compile(ast.Module([node], []), name, "exec", __future__.annotations.compiler_flag)
    surroundings = Surroundings(given)
    exec(code, surroundings)
    return surroundings[name]


def forces_oneshot(source, backend):
    comm = MagicMock()
    create = function_from(source, "_create_workspace", flashinfer_comm=comm)
    workspace = create(backend, 8, 0, 1024, 6144, "bf16", "group")
    assert workspace is comm.create_allreduce_fusion_workspace.return_value
    return comm.create_allreduce_fusion_workspace.call_args.kwargs.get("force_oneshot_support")


class Tensor(numpy.ndarray):
    """numpy slices with the same strides as torch."""

    def contiguous(self):
        return numpy.ascontiguousarray(self)


def topk_given_to_the_kernel(source, monkeypatch, topk):
    class Metadata:
        num_decode_tokens, num_actual_tokens, num_decodes, num_prefills = 3, 10, 0, 1
        prefill = MagicMock()

    kernel = MagicMock(**{"build_k2q_csr.return_value": (1, 2, 3)})
    monkeypatch.setitem(sys.modules, "vllm.third_party.fmha_sm100.sparse", kernel)
    context = SimpleNamespace(attn_metadata={"layer": Metadata()})
    forward = function_from(
        source, "forward", get_forward_context=lambda: context, MiniMaxM3SparseMetadata=Metadata
    )
    layer = SimpleNamespace(layer_name="layer", topk_indices_buffer=topk)
    forward(MagicMock(), layer, MagicMock(), MagicMock(), MagicMock())
    return kernel.build_k2q_csr.call_args.args[0]


@pytest.fixture
def sources(vllm_024):
    """Each file's source, unpatched and patched."""
    before = {path: vllm_024.read(path) for path in (MNNVL, MSA)}
    vllm_patchkit.apply(vllm_patchkit.Options(target=vllm_024, ignore_fixed=True))
    return {path: (source, vllm_024.read(path)) for path, source in before.items()}


def test_oneshot_support_is_forced_for_mnnvl_alone(sources):
    unpatched, patched = sources[MNNVL]
    assert forces_oneshot(unpatched, "mnnvl") is None
    assert [forces_oneshot(patched, b) for b in ("mnnvl", "trtllm", "auto")] == [True, False, False]


def test_the_topk_slice_is_contiguous_with_several_kv_heads(sources, monkeypatch):
    topk = numpy.arange(4 * 16 * 8).reshape(4, 16, 8).view(Tensor)
    unpatched, patched = (topk_given_to_the_kernel(s, monkeypatch, topk) for s in sources[MSA])
    assert not unpatched.flags.c_contiguous
    assert patched.flags.c_contiguous
    assert numpy.array_equal(patched, topk[:, 3:10, :])

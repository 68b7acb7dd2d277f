"""Runs a tiny model through vLLM's own compiler on the CPU, and prints what happened as JSON."""

import json

import torch
from vllm.compilation.counter import compilation_counter
from vllm.compilation.decorators import support_torch_compile
from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
from vllm.config import CompilationMode, VllmConfig, set_current_vllm_config
from vllm.forward_context import set_forward_context


@support_torch_compile
class Model(torch.nn.Module):
    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cumsum(x, 0)  # torch has a kernel for it, so no C++ is compiled


FixFunctionalizationPass.__call__ = lambda self, graph: None  # it names ops of the CUDA build
config = VllmConfig()
# The CPU platform picks plain torch.compile, and a GPU this mode.
config.compilation_config.mode = CompilationMode.VLLM_COMPILE
config.compilation_config.backend = "inductor"
config.compilation_config.compile_sizes = []
with set_current_vllm_config(config), set_forward_context(None, config), torch.inference_mode():
    result = Model(vllm_config=config)(torch.tensor([2.0, 3.0, 4.0]))
is_warm = compilation_counter.num_inductor_compiles == 0
print(json.dumps({"result": result.tolist(), "is_warm": is_warm}))

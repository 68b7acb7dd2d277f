"""Stands in for vLLM's server on a machine that has neither torch nor a GPU."""

import importlib.util

# The first half of `import vllm`, in which the guard makes its check. The second half needs torch.
spec = importlib.util.find_spec("vllm")
importlib.util.module_from_spec(spec)
print("serving from", spec.origin)

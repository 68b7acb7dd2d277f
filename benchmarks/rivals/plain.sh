#!/usr/bin/env bash
# The kind of script that patchkit replaces: two str.replace calls, skipped when already made.
set -euo pipefail
python3 - <<'PY'
from importlib.util import find_spec
from pathlib import Path

root = Path(find_spec("vllm").origin).parent
edits = {
    "distributed/device_communicators/flashinfer_all_reduce.py": (
        "group=group,\n        )\n    except",
        'group=group,\n            force_oneshot_support=backend == "mnnvl",\n        )\n    except',
    ),
    "models/minimax_m3/nvidia/sparse_attention_msa.py": (
        "prefill_topk = topk[:, nd:num_tokens, :]\n",
        "prefill_topk = topk[:, nd:num_tokens, :].contiguous()\n",
    ),
}
for name, (old, new) in edits.items():
    source = (root / name).read_text()
    if new not in source:
        assert source.count(old) == 1, name
        (root / name).write_text(source.replace(old, new))
PY

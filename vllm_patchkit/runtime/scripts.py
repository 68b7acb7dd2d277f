"""Runs a script that was chained with --before or --after."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.scratch import scratch_folder


def is_python(name: str, text: bytes) -> bool:
    """Any other script runs with bash, as srtctl would have run it."""
    first_line = text.partition(b"\n")[0]
    return name.endswith(".py") or (first_line.startswith(b"#!") and b"python" in first_line)


def run_script(flag: str, name: str, text: bytes) -> None:
    with scratch_folder() as folder:
        with open(script := os.path.join(folder, name), "wb") as stream:
            stream.write(text)
        bash = os.environ.get("VLLM_PATCHKIT_BASH", "bash")
        code = subprocess.run(
            [sys.executable if is_python(name, text) else bash, script]
        ).returncode
    importlib.invalidate_caches()  # the script may have installed vLLM
    if code:
        ending = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
        message = f"the {flag} script {name} {ending}"
        raise SystemFailureError(
            Problem(message, "read its output above; mend it and bundle again")
        )

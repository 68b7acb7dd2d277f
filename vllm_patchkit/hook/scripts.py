"""Runs a script that was chained with --before or --after."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys

from vllm_patchkit.errors import Problem, SystemFailureError
from vllm_patchkit.hook.scratch import scratch_folder


def run_script(flag: str, name: str, text: bytes) -> None:
    """With bash, as srtctl would have run it, unless its first line asks for Python."""
    is_python = text.startswith(b"#!") and b"python" in text.partition(b"\n")[0]
    with scratch_folder() as folder:
        with open(script := os.path.join(folder, name), "wb") as stream:
            stream.write(text)
        bash = os.environ.get("VLLM_PATCHKIT_BASH", "bash")
        code = subprocess.run([sys.executable if is_python else bash, script]).returncode
    importlib.invalidate_caches()  # the script may have installed vLLM
    if code:
        ending = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
        message = f"the {flag} script {name} {ending}"
        raise SystemFailureError(
            Problem(message, "read its output above; mend it and bundle again")
        )

"""Reads a user's own script, for `bundle --before` and for `new --from-script`."""

from __future__ import annotations

from pathlib import Path

from vllm_patchkit.model.file_io import read_bytes
from vllm_patchkit.model.steps import LARGEST_SCRIPT, runnable
from vllm_patchkit.runtime.errors import Problem, UsageError


def read_script(path: Path) -> bytes:
    """The script as bash can run it: without a byte order mark, and without CRLF line ends."""
    try:
        return runnable(read_bytes(path, LARGEST_SCRIPT))
    except ValueError as error:
        remedy = "name a shell or Python script, saved as UTF-8"
        raise UsageError(Problem(f"this script {error}", remedy, file=str(path))) from None

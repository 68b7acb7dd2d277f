"""A user's setup script, as bash can run it."""

from __future__ import annotations

from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.file_io import read_bytes

_LARGEST_SCRIPT = 16 << 20


def read_script(path: Path) -> bytes:
    try:
        text = read_bytes(path, _LARGEST_SCRIPT).removeprefix(b"\xef\xbb\xbf")
        if text.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ValueError("is saved as UTF-16, which bash cannot read")
    except ValueError as error:
        remedy = "name a shell or Python script, saved as UTF-8"
        raise UsageError(Problem(f"this script {error}", remedy, file=str(path))) from None
    # bash would fail at the first CR, and only once the job has left the queue.
    return text.replace(b"\r\n", b"\n") if text.partition(b"\n")[0].endswith(b"\r") else text

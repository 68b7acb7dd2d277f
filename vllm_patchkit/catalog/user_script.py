"""Reads a user's own script, for `bundle --before` and for `new --from-script`."""

from __future__ import annotations

from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.file_io import read_bytes

_LARGEST_SCRIPT = 16 << 20


def read_script(path: Path) -> bytes:
    """The script as bash can run it: without a byte order mark, and without CRLF line ends."""
    try:
        text = read_bytes(path, _LARGEST_SCRIPT).removeprefix(b"\xef\xbb\xbf")
        if text.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise ValueError("is saved as UTF-16, which bash cannot read")
    except ValueError as error:
        remedy = "name a shell or Python script, saved as UTF-8"
        raise UsageError(Problem(f"this script {error}", remedy, file=str(path))) from None
    # bash would fail at the first CR, and only once the job has left the queue.
    first_line = text.partition(b"\n")[0]
    if first_line.endswith(b"\r"):
        return text.replace(b"\r\n", b"\n")
    return text

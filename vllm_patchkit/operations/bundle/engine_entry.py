"""The entry of an engine bundle. It keeps the compiled modules in a temporary file for reruns.

What this module imports at its top is compiled on every run, so the job itself is imported late.
"""

from __future__ import annotations

import marshal
import os
import sys
from contextlib import suppress
from types import CodeType
from typing import TYPE_CHECKING

from vllm_patchkit.download.cache import add_checksum, strip_checksum
from vllm_patchkit.runtime.file_io import atomic_write
from vllm_patchkit.runtime.files import digest

if TYPE_CHECKING:
    from vllm_patchkit.runtime.loader import Importer


def main(importer: Importer) -> int:
    """Runs the bundle, and returns its exit code."""
    path = _bytecode_path(importer.payload.checksum)
    kept = _load_bytecode(path)
    importer.bytecode.update(kept)

    from vllm_patchkit.operations.bundle.engine_job import EngineJob

    exit_code = EngineJob(importer.payload).run()
    if len(importer.bytecode) > len(kept):
        with suppress(OSError), atomic_write(path, 0o600) as stream:
            stream.write(add_checksum(marshal.dumps(importer.bytecode)))
    return exit_code


def _bytecode_path(bundle_checksum: str) -> str:
    """The file for this bundle, this Python and this user."""
    key = digest(f"{bundle_checksum} {sys.version} {sys.flags.optimize}".encode())
    name = f"vllm-patchkit-{os.geteuid()}-{key[:24]}.bytecode"
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", name)


def _load_bytecode(path: str) -> dict[str, CodeType]:
    """The kept modules by name; none unless the file is whole and only this user can write it."""
    try:
        # Others can write to /tmp, and may have put a link or a FIFO there.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            status = os.fstat(stream.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return {}
            data = strip_checksum(stream.read())
    except OSError:
        return {}
    return marshal.loads(data) if data else {}

"""Keeps an engine bundle's compiled modules in one temporary file. Without it, a run is slower."""

from __future__ import annotations

import marshal
import os
import sys

from vllm_patchkit.runtime.files import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.runtime.loader import Importer


def load_bytecode(importer: Importer) -> int:
    """Returns how many modules were kept. Others can write to /tmp, so only our own file counts."""
    try:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(_location(importer), flags), "rb") as stream:
            status = os.fstat(stream.fileno())
            trusted = status.st_uid == os.geteuid() and not status.st_mode & 0o022
            checksum, _, data = (stream.read() if trusted else b"").partition(b"\n")
    except OSError:
        return 0
    kept = marshal.loads(data) if checksum == digest(data).encode() else {}
    importer.bytecode.update(kept)
    return len(kept)


def save_bytecode(importer: Importer) -> None:
    data = marshal.dumps(importer.bytecode)
    partial = f"{_location(importer)}.{os.urandom(6).hex()}"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
            stream.write(digest(data).encode() + b"\n" + data)
        os.replace(partial, _location(importer))
    except OSError:
        if os.path.exists(partial):
            os.unlink(partial)


def _location(importer: Importer) -> str:
    key = digest(f"{importer.payload.checksum} {sys.version} {sys.flags.optimize}".encode())
    name = f"vllm-patchkit-{os.geteuid()}-{key[:24]}.bytecode"
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", name)

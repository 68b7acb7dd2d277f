"""A file as a value, and the rule for paths within site-packages."""

from __future__ import annotations

import sys

STATE_FOLDER = ".vllm-patchkit"


class File:
    """Bytes with their permissions. `owner` is (uid, gid), or None where the tree has no owners."""

    __slots__ = ("data", "mode", "owner")

    def __init__(self, data: bytes, mode: int = 0o644, owner: tuple[int, int] | None = None):
        self.data = data
        self.mode = mode
        self.owner = owner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (self.data, self.mode) == (other.data, other.mode)

    def __repr__(self) -> str:
        return f"File({len(self.data)} bytes, {self.mode:o})"

    def with_data(self, data: bytes) -> File:
        return File(data, self.mode, self.owner)


def digest(data: bytes) -> str:
    """Loading OpenSSL takes longer than Python's own SHA-256 does on a few small files."""
    if len(data) < 1 << 18 and "hashlib" not in sys.modules:
        try:
            own = __import__("_sha2" if sys.version_info >= (3, 12) else "_sha256")
            return str(own.sha256(data).hexdigest())
        except ImportError:
            pass
    import hashlib

    return hashlib.sha256(data).hexdigest()


def digest_of(file: File | None) -> str | None:
    return None if file is None else digest(file.data)


def path_fault(path: str) -> str | None:
    """Why a patch may not name `path`, or None if it may."""
    parts = path.split("/")
    if path.startswith("/"):
        return "is absolute"
    if ".." in parts:
        return "leaves site-packages"
    if "" in parts or "." in parts or not path.isprintable():
        return "is not a file's path"
    if parts[0] == STATE_FOLDER or parts[0].endswith(".dist-info"):
        return "belongs to the installer or to patchkit"
    return None

"""A file as a value, its hash, and the rule for paths within site-packages."""

from __future__ import annotations

import hashlib

STATE_FOLDER = ".vllm-patchkit"
STEP_LOG = f"{STATE_FOLDER}/steps.json"
ONLY_VLLM = ("vllm",)  # the servers that a target may hold, unless a catalog names others
GUARD_MODULE = "_vllm_patchkit_guard.py"
GUARD_PTH = "vllm_patchkit_guard.pth"
GUARD_FILES = (GUARD_MODULE, GUARD_PTH)
CACHES_ONLY = b"# It checks nothing, and only keeps caches apart.\n"  # a line of such a GUARD_PTH
SITECUSTOMIZE = "sitecustomize.py"


class File:
    """Bytes with their permissions. `owner` is (uid, gid), or None where the tree has no owners."""

    __slots__ = ("_sha256", "data", "mode", "owner")

    def __init__(self, data: bytes, mode: int = 0o644, owner: tuple[int, int] | None = None):
        self.data = data
        self.mode = mode
        self.owner = owner
        self._sha256: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and (self.data, self.mode) == (other.data, other.mode)

    def __repr__(self) -> str:
        return f"File({len(self.data)} bytes, {self.mode:o})"

    def sha256(self) -> str:
        """The hash of its bytes, which is worked out once."""
        if self._sha256 is None:
            self._sha256 = hash_bytes(self.data)
        return self._sha256

    def with_data(self, data: bytes) -> File:
        """A file with these bytes, and with this one's mode and owner."""
        return File(data, self.mode, self.owner)


def hash_bytes(data: bytes) -> str:
    """The SHA-256 of the data, in hex."""
    return hashlib.sha256(data).hexdigest()


def hash_file(file: File | None) -> str | None:
    """The SHA-256 of a file's bytes, or None for an absent file."""
    if file is None:
        return None
    return file.sha256()


def version_file(server: str) -> str:
    """The file in which the package of a server, such as vllm, says which build it is."""
    return f"{server}/_version.py"


def package_of(path: str) -> str:
    """The top-level folder or module that a path within site-packages belongs to."""
    return path.partition("/")[0]


def path_fault(path: str) -> str | None:
    """Why a patch may not name `path`, or None if it may. The text completes "the path ..."."""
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

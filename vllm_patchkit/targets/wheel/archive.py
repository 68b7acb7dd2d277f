"""A wheel as a tree. Nothing is unpacked to disk, so no member's path can lead anywhere."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Collection, Iterable
from typing import IO

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import File, hash_bytes
from vllm_patchkit.runtime.trees import LARGEST_FILE, not_a_file, too_large
from vllm_patchkit.targets.base import Target

_LARGEST_KEPT = 1 << 20
_DAMAGE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    ValueError,
)


class DamagedWheelError(SystemFailureError):
    """The bytes are not a zip, or fail its checks."""


class PathIndex:
    """Folder listings, made from the paths of files."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._folders: dict[str, set[str]] = {}
        for path in paths:
            folder, _, name = path.rpartition("/")
            self._add(folder, name)
            while folder:
                folder, _, name = folder.rpartition("/")
                self._add(folder, f"{name}/")

    def _add(self, folder: str, name: str) -> None:
        self._folders.setdefault(folder, set()).add(name)

    def names(self, folder: str) -> list[str]:
        """The sorted names in the folder. Those of folders end in a slash."""
        return sorted(self._folders.get(folder, ()))


class Wheel:
    """The files of a wheel, read from a seekable stream. `label` names it in errors."""

    def __init__(self, stream: IO[bytes], label: str) -> None:
        self._label = label
        try:
            self._archive = zipfile.ZipFile(stream)
        except _DAMAGE_ERRORS as error:
            raise self._damaged(error) from error
        self._members = {
            member.filename: member for member in self._archive.infolist() if not member.is_dir()
        }
        self._index = PathIndex(self._members)
        # The Python files that have been read. The link check may search them all, many times.
        self._unpacked: dict[str, File] = {}

    def read(self, path: str) -> File | None:
        """The file at `path`, checked against its CRC, or None if there is none."""
        if path in self._unpacked:
            return self._unpacked[path]
        member = self._members.get(path)
        if member is None:
            if self._index.names(path):
                raise not_a_file(path, "a folder")
            return None
        if member.file_size > LARGEST_FILE:
            raise too_large(path)
        try:
            data = self._archive.read(member)
        except _DAMAGE_ERRORS as error:
            raise self._damaged(error) from error
        # Installers keep the execute bit and nothing else.
        is_executable = (member.external_attr >> 16) & 0o111
        file = File(data, 0o755 if is_executable else 0o644)
        if path.endswith(".py") and len(data) <= _LARGEST_KEPT:
            self._unpacked[path] = file
        return file

    def names(self, folder: str) -> list[str]:
        """The sorted names in the folder. Those of folders end in a slash."""
        return self._index.names(folder)

    def fingerprint(self) -> str:
        """A hash of each file's path, CRC, size and mode. That covers RECORD and its hashes too."""
        rows = [
            (path, member.CRC, member.file_size, member.external_attr)
            for path, member in self._members.items()
        ]
        return hash_bytes(ascii(rows).encode())

    def expect_reads(self, paths: Collection[str]) -> None:
        """Notes that these files may be read, which matters only to a wheel on a server."""

    def as_target(self) -> Target:
        """The wheel as a target, for as long as its stream is open."""
        return Target(
            self,
            holds_other_packages=False,
            fingerprint=self.fingerprint(),
            expect_reads=self.expect_reads,
        )

    def _damaged(self, error: Exception) -> DamagedWheelError:
        message = f"is not a whole wheel: {error}"
        return DamagedWheelError(Problem(message, "download it again", file=self._label))

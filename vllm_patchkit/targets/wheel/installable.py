"""A wheel that a step installs, as the files that it will put into site-packages."""

from __future__ import annotations

import hashlib
import re
from abc import ABC, abstractmethod
from email.message import Message
from email.parser import BytesHeaderParser
from functools import cached_property
from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import File, package_of
from vllm_patchkit.runtime.trees import walk
from vllm_patchkit.targets.wheel.archive import PathIndex, Wheel

# An installer moves these two folders' files into site-packages, and the rest of .data/ elsewhere.
_LIBRARY_FOLDER = r"^[^/\n]+\.data/(?:purelib|platlib)/"


def installed_path(member: str) -> str | None:
    """Where in site-packages a file of a wheel goes; None if it goes elsewhere."""
    path = re.sub(_LIBRARY_FOLDER, "", member)
    return None if package_of(path).endswith(".data") else path


def sha256_of_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class InstallableWheel(ABC):
    """A tree of the wheel's files once they are installed. Only those that are read are fetched."""

    def __init__(self, filename: str, archive: Wheel) -> None:
        self.filename = filename
        self.fingerprint = archive.fingerprint()
        self._archive = archive
        self._members = {
            path: member for member in walk(archive, "") if (path := installed_path(member))
        }
        self._index = PathIndex(self._members)

    @abstractmethod
    def fetch(self, folder: Path) -> tuple[Path, str]:
        """The whole file with its SHA-256, checked. If it has to be saved, it goes in `folder`."""

    def __contains__(self, path: str) -> bool:
        return path in self._members

    def read(self, path: str) -> File | None:
        file = self._archive.read(self._members[path]) if path in self._members else None
        if file and path.endswith(".dist-info/RECORD"):
            return file.with_data(re.sub(_LIBRARY_FOLDER.encode(), b"", file.data, flags=re.M))
        return file

    def names(self, folder: str) -> list[str]:
        return self._index.names(folder)

    @cached_property
    def metadata(self) -> Message:
        """The fields of its METADATA."""
        for name in self.names(""):
            if name.endswith(".dist-info/") and (file := self.read(f"{name}METADATA")):
                return BytesHeaderParser().parsebytes(file.data)
        problem = Problem(
            "has no METADATA", "name a wheel that pip can install", file=self.filename
        )
        raise SystemFailureError(problem)

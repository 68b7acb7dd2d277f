"""The throw-away copy of the target's packages, and what a script has changed in it."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from vllm_patchkit.authoring.change import is_library
from vllm_patchkit.authoring.convert.inside.channel import LONG_AGO
from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.record import dist_infos, project_of
from vllm_patchkit.runtime.trees import Directory, Tree, walk

# A library is large, and a script has no use for its bytes. Its copy holds this, and its path.
PLACEHOLDER = b"\0vllm-patchkit left out the bytes of "
_NEVER_COPIED = ("pip", "uv", "__pycache__")  # The real installers must not run.


class Copy:
    """The folder `site`, which gains packages of the baseline as a script turns out to need them.

    `packages` maps the import name of each package in the baseline to its folder or file.
    """

    def __init__(self, site: Path, baseline: Tree) -> None:
        self.site = site
        self.packages = _importable(baseline)
        self.copied: set[str] = set()
        self._baseline = baseline
        self._statuses: dict[str, os.stat_result] = {}  # of each file, as it was copied
        self._folder_mode = 0  # of each folder, as it was made

    def add_metadata(self) -> None:
        """Copies each installed project's METADATA, which gives its name and version."""
        self.site.mkdir(parents=True, exist_ok=True)
        self._folder_mode = self._folder_mode or self.site.stat().st_mode
        for name in self._baseline.names(""):
            if project := project_of(name):
                version = name.removesuffix(".dist-info/").rpartition("-")[2]
                minimal = File(f"Name: {project}\nVersion: {version}\n".encode())
                self._write(f"{name}METADATA", self._baseline.read(f"{name}METADATA") or minimal)

    def add(self, package: str, *, unless_compiled: bool = False) -> None:
        """Copies a package with its dist-info folders, if the baseline has it."""
        if package in self.copied or package not in self.packages:
            return
        entry = self.packages[package]
        paths = [entry]
        if entry.endswith("/"):
            paths = list(walk(self._baseline, package))
        if unless_compiled and any(is_library(path) for path in paths):
            return
        self.copied.add(package)
        for folder in dist_infos(self._baseline, package):
            paths += walk(self._baseline, folder)
        for path in paths:
            if is_library(path):
                self._write(path, File(PLACEHOLDER + os.fsencode(path)))
            elif file := self._baseline.read(path):
                self._write(path, file)

    def replace_baseline(self, baseline: Tree, paths: Collection[str]) -> None:
        """Follows an install, which has given `baseline` by writing or deleting these paths.

        As with pip, an earlier edit of one of them is lost.
        """
        for path in paths:
            self._statuses.pop(path, None)
            file = self.site / path
            if self._holds(file) and file.is_file():
                file.unlink()
                with suppress(OSError):
                    os.removedirs(file.parent)
        self._baseline = baseline
        self.packages = _importable(baseline)
        self.add_metadata()
        touched = {path.partition("/")[0].removesuffix(".py") for path in paths}
        again = self.copied & touched
        self.copied -= again
        for package in again:
            self.add(package)

    def changed_folders(self) -> list[str]:
        """The folders that the script has given another mode, or has made and left empty."""
        found = []
        for folder, folders, files in os.walk(self.site):
            path = os.path.relpath(folder, self.site)
            is_new = not (folders or files or self._baseline.names(path))
            if "__pycache__" not in path and (
                is_new or os.stat(folder).st_mode != self._folder_mode
            ):
                found.append(f"{path}/")
        return sorted(found)

    def written_files(self) -> dict[str, File | None]:
        """The files that the script has made, written to or given another mode; None if deleted."""
        copy = Directory(str(self.site))
        present = set(walk(copy, ""))
        written: dict[str, File | None] = dict.fromkeys(self._statuses.keys() - present)
        for path in present:
            if not self.has_copied(path) or self._was_written(path):
                written[path] = copy.read(path)
        return dict(sorted(written.items()))

    def has_copied(self, path: str) -> bool:
        """Whether the script was given the baseline's file."""
        return path in self._statuses

    def never_copied(self) -> list[str]:
        """The baseline's top-level entries that the copy cannot have, such as `.pth` files."""
        packages = set(self.packages.values())
        names = []
        for entry in self._baseline.names(""):
            name = entry.removesuffix("/")
            if entry not in packages and name not in _NEVER_COPIED and not project_of(entry):
                names.append(name)
        return names

    def _was_written(self, path: str) -> bool:
        """Whether a copied file was written to, replaced, or given another mode."""
        then, now = self._statuses[path], (self.site / path).lstat()
        if (now.st_mtime, now.st_mode) != (LONG_AGO, then.st_mode):
            return True
        # `cp -p` and `mv` keep the modification time.
        if is_library(path):
            return (self.site / path).read_bytes() != PLACEHOLDER + os.fsencode(path)
        return (now.st_ctime_ns, now.st_ino) != (then.st_ctime_ns, then.st_ino)

    def _holds(self, file: Path) -> bool:
        """Whether the file is in the copy. A link may lead to where only we can write."""
        return Path(os.path.realpath(file)).is_relative_to(self.site)

    def _write(self, path: str, file: File) -> None:
        """Writes a file, unless it was copied before or the script has put its own there."""
        copy = self.site / path
        if path in self._statuses or os.path.lexists(copy):
            return
        if not self._holds(copy):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.data)
        copy.chmod(file.mode)
        os.utime(copy, (LONG_AGO, LONG_AGO))  # so that any write changes the time
        self._statuses[path] = copy.stat()


def _importable(baseline: Tree) -> dict[str, str]:
    """The folder or file of each package that may be copied, by its import name."""
    found = {}
    for entry in baseline.names(""):
        name = entry.removesuffix("/").removesuffix(".py")
        if name != entry and name.isidentifier() and name not in _NEVER_COPIED:
            found[name] = entry
    return found

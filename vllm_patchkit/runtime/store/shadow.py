"""Patched copies of packages, for a target that cannot be written."""

from __future__ import annotations

import fcntl
import json
import os
import shutil
from contextlib import ExitStack

from vllm_patchkit.runtime.caches import date_sources, kernel_sources
from vllm_patchkit.runtime.errors import ConflictError, Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.files import STATE_FOLDER, File, hash_bytes, hash_file, package_of
from vllm_patchkit.runtime.store.disk import (
    discard,
    make_folder,
    prune,
    remove_bytecode,
    write_by_rename,
    write_new,
)
from vllm_patchkit.runtime.store.mutex import Mutex
from vllm_patchkit.runtime.trees import Directory, walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any, BinaryIO

    Changes = Mapping[str, File | None]

INDEX = f"{STATE_FOLDER}/shadow.json"
_FORMAT = 1
_USERS = f"{STATE_FOLDER}/users"  # each process that runs on the shadow holds a shared flock on it
_STAGING = f"{STATE_FOLDER}/copying"
_SMALLEST_LINKED_BINARY = 4 << 20


def source_of(folder: str) -> str:
    """The target that `folder` shadows; `folder` itself if it is no shadow."""
    source: str = _read_index(folder).get("source", folder)
    return source


def make_shadow_folder(root: str, folder: str) -> None:
    """Makes the folder for a shadow of `root`, unless it is no place for one."""
    _Shadow(root, folder, {}).check_place({})
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise _cannot_write(folder, error) from error


def _cannot_write(folder: str, error: OSError) -> SystemFailureError:
    remedy = "give --shadow a folder that this user can write, with room for the packages"
    message = f"cannot write the shadow: {error.strerror or error}"
    return SystemFailureError(Problem(message, remedy, file=error.filename or folder))


def write_shadow(
    root: str,
    folder: str,
    changes: Changes,
    timeout: float,
    elsewhere: Mapping[str, str],
    *,
    may_move: bool,
    installed: Iterable[str] = (),
) -> tuple[str, BinaryIO]:
    """Makes `folder` hold exactly the packages that `changes` touch, and the `installed` ones.

    A package is copied from `root`, unless `elsewhere` has another folder for it. If a server is
    using other copies there, these go into a folder within it, where `may_move` allows that.
    Returns the folder, and a file that keeps it as it is while any process has that open.
    """
    by_package: dict[str, dict[str, File | None]] = {name: {} for name in installed}
    for path, file in changes.items():
        by_package.setdefault(package_of(path), {})[path] = file
    _Shadow(root, folder, elsewhere).check_place(by_package)
    try:
        while True:
            shadow = _Shadow(root, folder, elsewhere)
            keys = {name: shadow.key(name, files) for name, files in by_package.items()}
            os.makedirs(folder, exist_ok=True)
            with Mutex(folder, timeout):
                if hold := shadow.update(by_package, keys):
                    return folder, hold
            if not may_move:
                message = (
                    "is in use by a server with other patches or options, which keeps its code"
                )
                remedy = "name another folder, or give the server's command after --"
                raise SystemFailureError(Problem(message, remedy, file=folder))
            name = hash_bytes(json.dumps(keys, sort_keys=True).encode())[:16]
            folder = os.path.join(folder, STATE_FOLDER, f"shadow-{name}")
    except OSError as error:
        raise _cannot_write(folder, error) from error


class _Shadow:
    """A shadow folder and its index.

    The index claims a package before it is made, so a kill leaves nothing unaccounted for.
    """

    def __init__(self, root: str, folder: str, elsewhere: Mapping[str, str]) -> None:
        self.root = root
        self.folder = folder
        self.elsewhere = elsewhere
        self.packages: dict[str, Any] = {}
        self.once_patched: set[str] = set()  # each path that any run has patched here

    def check_place(self, by_package: Mapping[str, Changes]) -> None:
        """Refuses a folder, or a change, with which a shadow could not work."""
        real_root = os.path.realpath(self.root)
        remedy = "name another folder, such as /tmp/vllm-shadow"
        if os.path.commonpath([real_root, os.path.realpath(self.folder)]) == real_root:
            raise UsageError(Problem(f"--shadow {self.folder} lies within the target", remedy))
        if ":" in self.folder:
            message = f"--shadow {self.folder} has a colon, so it cannot be put on PYTHONPATH"
            raise UsageError(Problem(message, remedy))
        for package, changes in by_package.items():
            deleted = [path for path, file in changes.items() if file is None]
            init = f"{package}/__init__.py"
            # Only a package with an __init__.py hides the original that lies later on the path.
            if deleted and changes.get(init, Directory(self._source(package)).read(init)) is None:
                message = "cannot be removed by a shadow: Python would still find the original"
                remedy = "patch a writable root instead"
                raise ConflictError(Problem(message, remedy, file=deleted[0]))

    def update(self, by_package: Mapping[str, Changes], keys: Mapping[str, str]) -> BinaryIO | None:
        """Makes the shadow current, and returns the file that holds it so. None if it is in use.

        The caller holds the writer's mutex.
        """
        index = _read_index(self.folder)
        self.packages = index.get("packages", {})
        self.once_patched = set(index.get("once_patched", ()))
        names = sorted({*self.packages, *keys})
        outdated = [name for name in names if not self._is_current(name, keys.get(name))]
        with ExitStack() as on_failure:
            users = on_failure.enter_context(open(self._at(_USERS), "a+b"))
            if outdated:
                try:
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return None
            self._rebuild(outdated, by_package, keys)
            fcntl.flock(users, fcntl.LOCK_SH)
            on_failure.pop_all()
        return users

    def _rebuild(
        self, outdated: list[str], by_package: Mapping[str, Changes], keys: Mapping[str, str]
    ) -> None:
        """Builds each of these packages again, or drops it if it is not wanted."""
        for name in outdated:
            self.once_patched |= {*by_package.get(name, ()), *self._differing_from_source(name)}
            self._claim(name)
            if name in keys:
                self._build(name, by_package[name], keys[name])
            else:
                del self.packages[name]
            self._save()
        _delete(self._at(_STAGING))

    def _source(self, package: str) -> str:
        """The folder that holds the package's original."""
        return self.elsewhere.get(package, self.root)

    def key(self, package: str, changes: Changes) -> str:
        """A hash of all that the copy of a package is made from."""
        source = self._source(package)
        patched = [
            (path, hash_file(file), file.mode if file else None)
            for path, file in sorted(changes.items())
        ]
        originals = _signatures(source, _files(source, package))
        dated = kernel_sources(sorted(changes))  # an earlier release did not date them
        return hash_bytes(json.dumps([source, patched, originals, *dated]).encode())

    def _is_current(self, name: str, key: str | None) -> bool:
        """Whether the copy is whole and current. Refuses rather than lose a user's file."""
        if name not in self.packages and os.path.lexists(self._at(name)):
            message = "is in the way of the shadow, and patchkit did not put it there"
            raise ConflictError(Problem(message, "name an empty folder", file=self._at(name)))
        stored = self.packages.get(name)
        if stored is None:
            return False
        found = _signatures(self.folder, {*stored["files"], *walk(Directory(self.folder), name)})
        for path, signature in sorted(found.items()):
            if path not in stored["files"]:
                raise self._would_lose(path, "added")
            if signature != stored["files"][path] and not os.path.islink(self._at(path)):
                raise self._would_lose(path, "edited")
        return bool(stored["key"] == key and found == stored["files"])

    def _would_lose(self, path: str, verb: str) -> ConflictError:
        message = f"was {verb} after the shadow was made; going on would lose that change"
        remedy = f"save the change elsewhere, and delete {self.folder}"
        return ConflictError(Problem(message, remedy, file=self._at(path)))

    def _differing_from_source(self, name: str) -> list[str]:
        """The files of the present copy that are not plain copies.

        They stand in for `once_patched`, which an index from an earlier release lacks.
        """
        stored = (self.packages.get(name) or {}).get("files", {})
        originals = _signatures(self._source(name), stored)
        return [path for path, signature in originals.items() if signature != stored[path]]

    def _claim(self, name: str) -> None:
        """Marks the package as unfinished in the index, and moves any old copy aside."""
        self.packages[name] = None
        self._save()
        _delete(self._at(_STAGING))
        make_folder(self._at(_STAGING))
        remove_bytecode(self._at(name))  # of a top-level module
        if os.path.lexists(self._at(name)):
            os.replace(self._at(name), self._at(f"{_STAGING}/.old"))

    def _build(self, name: str, changes: Changes, key: str) -> None:
        """Copies the package, makes the changes, and renames the copy into place."""
        staging = self._at(_STAGING)
        _copy(os.path.join(self._source(name), name), os.path.join(staging, name))
        # ninja goes by mtime: a restored source needs a new one, or its patched object stays.
        for path in self.once_patched:
            location = os.path.join(staging, path)
            if os.path.isfile(location) and not os.path.islink(location):
                os.utime(location)
        for path, file in changes.items():
            location = os.path.join(staging, path)
            remove_bytecode(location)
            discard(location)
            if file is None:
                prune(staging, os.path.dirname(path))
            else:
                make_folder(os.path.dirname(location))
                write_new(location, File(file.data, file.mode))
        date_sources(staging, changes, has_own_cache=True)
        files = _signatures(staging, _files(staging, name))
        os.replace(os.path.join(staging, name), self._at(name))
        self._link_bundled_libraries(name)
        self.packages[name] = {"key": key, "files": files}

    def _link_bundled_libraries(self, name: str) -> None:
        """Links the package's `.libs` folder, which extension modules look for beside it."""
        libraries = os.path.join(self._source(name), f"{name}.libs")
        if os.path.islink(self._at(f"{name}.libs")):  # it may lead to another version's
            os.unlink(self._at(f"{name}.libs"))
        if os.path.isdir(libraries) and not os.path.lexists(self._at(f"{name}.libs")):
            os.symlink(libraries, self._at(f"{name}.libs"))

    def _save(self) -> None:
        index = {
            "format": _FORMAT,
            "source": self.root,
            "packages": self.packages,
            "once_patched": sorted(self.once_patched),
        }
        write_by_rename(self._at(INDEX), File(json.dumps(index).encode()))

    def _at(self, path: str) -> str:
        return os.path.join(self.folder, path)


def _read_index(folder: str) -> dict[str, Any]:
    """The shadow's index; empty if the folder is no shadow."""
    file = Directory(folder).read(INDEX)
    try:
        index: dict[str, Any] = json.loads(file.data) if file else {}
        if not file or index["format"] == _FORMAT:
            return index
    except (ValueError, LookupError, TypeError):
        pass
    message = "is damaged, or from a newer vllm-patchkit"
    raise SystemFailureError(Problem(message, f"delete {folder}", file=f"{folder}/{INDEX}"))


def _files(root: str, name: str) -> list[str]:
    """The paths of a package's files. A top-level module is its only file."""
    return list(walk(Directory(root), name)) or [name]


def _signatures(root: str, paths: Iterable[str]) -> dict[str, list[int]]:
    """The size and time of each of the files that exists."""
    found = {}
    for path in paths:
        try:
            status = os.stat(os.path.join(root, path))
        except FileNotFoundError:
            continue
        found[path] = [status.st_size, status.st_mtime_ns]
    return found


def _copy(source: str, copy: str) -> None:
    """Copies a file or a folder, and links large binaries.

    Sources must be real files, since vLLM resolves `__file__`. Their times stay, so bytecode holds.
    """
    if os.path.isdir(source):
        os.mkdir(copy)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(copy, name))
    elif os.path.isfile(source):
        if os.path.getsize(source) >= _SMALLEST_LINKED_BINARY and _is_binary(source):
            os.symlink(source, copy)
        else:
            shutil.copy2(source, copy)


def _is_binary(location: str) -> bool:
    with open(location, "rb") as stream:
        return b"\0" in stream.read(4096)


def _delete(folder: str) -> None:
    if os.path.isdir(folder):
        shutil.rmtree(folder)

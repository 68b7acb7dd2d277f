"""Lets one command at a time write a catalog, and makes its writes all or nothing.

The catalog's journal is also its mutex (flock), which a command takes before it reads the catalog.
It notes there what it will write, writes it, and deletes the journal. So a journal with content is
that of a run that died: the same job rolls that run back and starts anew, and any other job
finishes it first. A journal names its own inode, so a copy of one is ignored.
"""

from __future__ import annotations

import fcntl
import json
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from vllm_patchkit.runtime.console import warn
from vllm_patchkit.runtime.errors import Problem, SystemFailureError

JOURNAL = ".patchkit-journal"
_FORMAT = 1

# A file's bytes, a folder's files by their paths, or None for nothing. Each byte is one character.
_Content = str | dict[str, str] | None


class _Write(NamedTuple):
    """What stands at a path, which is relative to the catalog, before the command and after it."""

    path: str
    before: _Content
    after: _Content


class Transaction:
    """One command's writes. `job` names what it makes, such as "pin NAME".

    Nothing is written until `commit`, which is called at most once.
    """

    def __init__(self, catalog: Path, job: str) -> None:
        self._catalog = Path(os.path.realpath(catalog))
        self._journal = self._catalog / JOURNAL
        self._job = job
        self._planned: dict[Path, _Content] = {}
        self._new_folders: list[Path] = []
        self._descriptor = -1
        self._mutex_error: OSError | None = None

    def __enter__(self) -> Self:
        try:
            self._take_mutex()
        except OSError as error:  # A command that has nothing to write needs no mutex.
            self._mutex_error = error
            return self
        try:
            self._recover()
        except BaseException:
            os.close(self._descriptor)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._descriptor >= 0:
            with suppress(OSError):
                if self._holds_journal() and not os.fstat(self._descriptor).st_size:
                    self._journal.unlink()
            os.close(self._descriptor)
        with suppress(OSError):
            for folder in self._new_folders:
                folder.rmdir()

    def save(self, path: Path, data: bytes) -> None:
        """Plans to write a file. One that is there keeps its mode, and a link stays a link."""
        self._planned[Path(os.path.realpath(path))] = data.decode("latin-1")

    def save_folder(self, path: Path, files: Mapping[str, bytes]) -> None:
        """Plans to make a new folder, which appears whole."""
        content = {name: data.decode("latin-1") for name, data in files.items()}
        self._planned[Path(os.path.realpath(path))] = content

    def delete(self, path: Path) -> None:
        """Plans to delete a file. A link is deleted, and not what it points to."""
        self._planned[Path(os.path.realpath(path.parent), path.name)] = None

    def commit(self) -> None:
        """Makes the planned writes, in their order. Raises SystemFailureError."""
        writes = []
        for path, after in self._planned.items():
            before = _read(path)
            if before != after:
                writes.append(_Write(os.path.relpath(path, self._catalog), before, after))
        if not writes:
            return
        try:
            if self._mutex_error:
                raise self._mutex_error
            self._write_journal(writes)
            self._finish(writes)
            self._journal.unlink()
        except BaseException as error:
            with suppress(OSError):  # If this fails too, the journal stays for the next run.
                self._roll_back(writes)
                os.ftruncate(self._descriptor, 0)
            if isinstance(error, OSError):
                raise self._cannot_write(error) from error
            raise

    def _take_mutex(self) -> None:
        """Waits for the mutex. The kernel frees that of a command that is killed."""
        while True:
            folders = [self._catalog, *self._catalog.parents]
            self._new_folders = [each for each in folders if not each.exists()] or self._new_folders
            self._catalog.mkdir(parents=True, exist_ok=True)
            try:
                flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
                self._descriptor = os.open(self._journal, flags, 0o666)
            except FileNotFoundError:  # The last holder has just removed the folder that it made.
                if self._catalog.exists():
                    raise
                continue
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                warn(f"waiting for another command that writes {self._catalog}")
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            if self._holds_journal():
                return
            os.close(self._descriptor)
            self._descriptor = -1

    def _holds_journal(self) -> bool:
        """Whether the open file is still the journal. Holding a deleted one keeps nobody out."""
        try:
            return os.path.samestat(os.fstat(self._descriptor), self._journal.stat())
        except FileNotFoundError:
            return False

    def _write_journal(self, writes: list[_Write]) -> None:
        inode = os.fstat(self._descriptor).st_ino
        journal = {"format": _FORMAT, "inode": inode, "job": self._job, "writes": writes}
        with open(self._descriptor, "wb", closefd=False) as stream:
            stream.seek(0)
            stream.write(json.dumps(journal).encode())
        os.fsync(self._descriptor)

    def _recover(self) -> None:
        """Rolls back or finishes the run that has left its journal, if one has."""
        with open(self._descriptor, "rb", closefd=False) as stream:
            data = stream.read()
        if not data:
            return
        job, writes = self._parse_journal(data)
        changed = [
            write for write in writes if _read(self._at(write)) not in (write.before, write.after)
        ]
        try:
            if changed:
                warn(f"`{job}` was cut short, and is left so, since {changed[0].path} has changed")
            elif job == self._job:
                self._roll_back(writes)
            elif writes:
                self._finish(writes)
                warn(f"`{job}` was cut short, and is now finished")
            os.ftruncate(self._descriptor, 0)
        except OSError as error:
            raise self._cannot_write(error) from error

    def _parse_journal(self, data: bytes) -> tuple[str, list[_Write]]:
        """The job and the writes of a journal."""
        # If the journal itself is cut short, nothing was written.
        with suppress(ValueError, LookupError, TypeError):
            journal = json.loads(data)
            if journal["format"] != _FORMAT:
                message = "is from a newer vllm-patchkit, whose command was cut short"
                problem = Problem(message, "run that command again", file=str(self._journal))
                raise SystemFailureError(problem)
            # One that came with a copy or a clone of the catalog is about other files.
            if journal["inode"] == os.fstat(self._descriptor).st_ino:
                return journal["job"], [_Write(*each) for each in journal["writes"]]
        return "", []

    def _finish(self, writes: list[_Write]) -> None:
        for write in writes:
            _put(self._at(write), write.after)

    def _roll_back(self, writes: list[_Write]) -> None:
        for write in reversed(writes):
            _put(self._at(write), write.before)

    def _at(self, write: _Write) -> Path:
        return Path(os.path.normpath(self._catalog / write.path))

    def _cannot_write(self, error: OSError) -> SystemFailureError:
        remedy = (
            "see that the folder can be written, has room and supports flock; then run the same "
            "command again"
        )
        place = os.fspath(error.filename or self._catalog)
        return SystemFailureError(Problem(f"cannot write: {error.strerror}", remedy, file=place))


def _read(path: Path) -> _Content:
    if path.is_dir():
        files = (each for each in path.rglob("*") if each.is_file())
        return {str(each.relative_to(path)): each.read_bytes().decode("latin-1") for each in files}
    if path.exists():
        return path.read_bytes().decode("latin-1")
    return None


def _put(path: Path, content: _Content) -> None:
    """Gives a path this content in one rename, so that a reader never sees a part of it."""
    partial = path.with_name(f".{path.name[:200]}.partial")
    _remove(partial)
    if _read(path) == content:
        return
    if content is None:
        path.rename(partial)
        _remove(partial)
        return
    if isinstance(content, dict):
        for name, text in content.items():
            _write_file(partial / name, text)
    else:
        _write_file(partial, content)
        if path.exists():
            status = path.stat()
            with suppress(PermissionError):  # Only its members may give a file to a group.
                os.chown(partial, -1, status.st_gid)
            partial.chmod(stat.S_IMODE(status.st_mode))
    partial.rename(path)


def _write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as stream:
        stream.write(text.encode("latin-1"))
        stream.flush()
        os.fsync(stream.fileno())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()

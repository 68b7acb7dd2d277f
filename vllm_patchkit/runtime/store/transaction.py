"""Writes an update: all of it, or none. A run with nothing to do never loads this module."""

from __future__ import annotations

import errno
import os

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import STATE_FOLDER, File, hash_bytes
from vllm_patchkit.runtime.store.disk import (
    cannot_write,
    make_folder,
    remove_bytecode,
    sync_folder,
    write_by_rename,
    write_new,
)
from vllm_patchkit.runtime.store.formats import (
    BASELINES,
    FORMAT,
    JOURNAL,
    NEXT_STATE,
    STAGING,
    STATE,
    encode,
)
from vllm_patchkit.runtime.store.mutex import Mutex
from vllm_patchkit.runtime.store.recovery import recover, spare_names, sync_folders_of
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from vllm_patchkit.runtime.store.baseline import Update
    from vllm_patchkit.runtime.store.formats import Journal


def write_exclusively(root: str, plan: Callable[[], Update], timeout: float) -> Update:
    """Takes the mutex, ends any interrupted transaction, and writes what `plan` then gives."""
    with Mutex(root, timeout):
        try:
            recover(root)
        except OSError as error:
            raise cannot_write(error.filename or root, error) from error
        update = plan()
        if update.files or update.state_is_outdated:
            _commit(root, update)
        return update


def _commit(root: str, update: Update) -> None:
    """Runs one transaction, and rolls it back if it fails."""
    for path in update.files:
        _refuse_linked_folder(root, path)
    transaction = _StagedUpdate(root, update)
    try:
        transaction.stage()
        transaction.swap()
    except OSError as error:
        failure = cannot_write(transaction.place, error)
        if not _clean_up(root):
            remedy = "repair the file system and run again: the next run rolls back first"
            unfinished = Problem("the write could not be rolled back", remedy, file=root)
            failure = SystemFailureError(*failure.problems, unfinished)
        raise failure from error
    except BaseException:
        _clean_up(root)
        raise
    _clean_up(root)  # committed: if this fails, the next run removes the spare files


def _clean_up(root: str) -> bool:
    """Recovers, with a second try in case the fault is temporary. Returns whether that worked."""
    for _ in range(2):
        try:
            recover(root)
        except OSError:
            continue
        return True
    return False


class _StagedUpdate:
    """One update on its way to disk: first staged beside the files, then swapped in."""

    def __init__(self, root: str, update: Update) -> None:
        self.root = root
        self.update = update
        self.place = root  # what is being written, for the error
        self.id = os.urandom(8).hex()
        self.journal: Journal = {
            "format": FORMAT,
            "transaction": self.id,
            "files": update.journal_rows,
        }
        self.spares = spare_names(root, self.journal)

    def stage(self) -> None:
        """Does everything that takes space, and touches none of the target's files."""
        write_new(self._at(STAGING), encode(self.journal))
        for original in self.update.baselines:
            self._store_baseline(original)
        for path, file in self.update.files.items():
            self._stage_file(path, file)
        files, memo = self.update.entries, self.update.memo
        state = encode({"format": FORMAT, "transaction": self.id, "files": files, "memo": memo})
        write_new(self._at(NEXT_STATE), state)
        if self.update.baselines:
            sync_folder(self._at(BASELINES))
        sync_folders_of(self.root, self.journal)

    def swap(self) -> None:
        """Renames the staged files into place, and then the state, which is the commit."""
        os.replace(self._at(STAGING), self._at(JOURNAL))
        sync_folder(self._at(STATE_FOLDER))
        self._remove_bytecode()
        for path, file in self.update.files.items():
            self._swap_file(path, file)
        self._remove_bytecode()  # a process may have imported the old source meanwhile
        sync_folders_of(self.root, self.journal)
        os.replace(self._at(NEXT_STATE), self._at(STATE))  # the commit

    def _at(self, path: str) -> str:
        """The full location of a path, noted as the place that an error would be about."""
        self.place = os.path.join(self.root, path)
        return self.place

    def _store_baseline(self, original: File) -> None:
        location = self._at(f"{BASELINES}/{hash_bytes(original.data)}")
        if not os.path.exists(location):
            make_folder(os.path.dirname(location))
            mode = original.mode & 0o644 | 0o400  # no more open than the original, and no program
            write_by_rename(location, File(original.data, mode))

    def _stage_file(self, path: str, file: File | None) -> None:
        location = self._at(path)
        new, old = self.spares[path]
        if self.update.journal_rows[path]["before"] is not None:
            self._keep(path, old)
        if file is not None:
            make_folder(os.path.dirname(location))
            write_new(new, file)

    def _keep(self, path: str, old: str) -> None:
        """Gives the current file a second name, which a rollback renames into place."""
        try:
            os.link(self._at(path), old, follow_symlinks=False)
        except OSError as error:
            if error.errno == errno.EXDEV:
                raise _mounted(self.place) from error
            if error.errno not in (errno.EPERM, errno.EMLINK, errno.ENOTSUP, errno.ENOSYS):
                raise
            if current := Directory(self.root).read(path):
                write_new(old, current)

    def _swap_file(self, path: str, file: File | None) -> None:
        new, _ = self.spares[path]
        try:
            if file is None:
                os.unlink(self._at(path))
            else:
                os.replace(new, self._at(path))
        except OSError as error:
            if error.errno == errno.EBUSY:
                raise _mounted(self.place) from error
            raise

    def _remove_bytecode(self) -> None:
        for path in self.update.files:
            remove_bytecode(self._at(path))


def _mounted(location: str) -> SystemFailureError:
    remedy = "take this mount off the container, or make the change in the mount's source"
    message = "is a bind mount, so it cannot be replaced"
    return SystemFailureError(Problem(message, remedy, file=location))


def _refuse_linked_folder(root: str, path: str) -> None:
    """Refuses a folder that links out of the target: it may be a package cache."""
    real_root = os.path.realpath(root)
    folder = os.path.realpath(os.path.join(root, os.path.dirname(path)))
    if os.path.commonpath([real_root, folder]) != real_root:
        message = f"lies in a linked folder outside the target: {folder}"
        remedy = "name the real place with --target, or patch a copy with `apply --shadow`"
        raise SystemFailureError(Problem(message, remedy, file=path))

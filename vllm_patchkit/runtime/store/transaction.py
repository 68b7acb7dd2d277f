"""Writes an update: all of it, or none. The caller holds the lock."""

from __future__ import annotations

import errno
import os

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import STATE_FOLDER, File, digest
from vllm_patchkit.runtime.store.disk import (
    cannot_write,
    make_folder,
    remove_bytecode,
    sync_folder,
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
from vllm_patchkit.runtime.store.recovery import settle, spare_names, sync_folders_of
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.runtime.store.baseline import Update
    from vllm_patchkit.runtime.store.formats import Journal


def commit(root: str, update: Update) -> None:
    for path in update.files:
        _refuse_linked_folder(root, path)
    transaction = _Transaction(root, update)
    try:
        transaction.stage()
        transaction.swap()
    except OSError as error:
        failure = cannot_write(transaction.place, error)
        if not _tidy(root):
            remedy = "mend the file system and run again: the next run rolls back first"
            unfinished = Problem("the write could not be rolled back", remedy, file=root)
            failure = SystemFailureError(*failure.problems, unfinished)
        raise failure from error
    except BaseException:
        _tidy(root)
        raise
    _tidy(root)  # committed: if this fails, the next run removes the litter


def _tidy(root: str) -> bool:
    for _ in range(2):
        try:
            settle(root)
        except OSError:
            continue
        return True
    return False


class _Transaction:
    def __init__(self, root: str, update: Update) -> None:
        self.root, self.update = root, update
        self.place = root  # what is being written, for the error
        self.id = os.urandom(8).hex()
        self.journal: Journal = {"format": FORMAT, "transaction": self.id, "files": update.steps}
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
        os.replace(self._at(STAGING), self._at(JOURNAL))
        sync_folder(self._at(STATE_FOLDER))
        self._remove_bytecode()
        for path, file in self.update.files.items():
            self._swap_file(path, file)
        self._remove_bytecode()  # a process may have imported the old source meanwhile
        sync_folders_of(self.root, self.journal)
        os.replace(self._at(NEXT_STATE), self._at(STATE))  # the commit

    def _at(self, path: str) -> str:
        self.place = os.path.join(self.root, path)
        return self.place

    def _store_baseline(self, original: File) -> None:
        location = self._at(f"{BASELINES}/{digest(original.data)}")
        if not os.path.exists(location):
            make_folder(os.path.dirname(location))
            write_new(f"{location}.new", File(original.data, original.mode & 0o644 | 0o400))
            os.replace(f"{location}.new", location)

    def _stage_file(self, path: str, file: File | None) -> None:
        location, (new, old) = self._at(path), self.spares[path]
        if self.update.steps[path]["before"] is not None:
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
        try:
            if file is None:
                os.unlink(self._at(path))
            else:
                os.replace(self.spares[path][0], self._at(path))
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
    """A folder that links out of the target may be a package cache, which must keep its bytes."""
    real_root = os.path.realpath(root)
    folder = os.path.realpath(os.path.join(root, os.path.dirname(path)))
    if os.path.commonpath([real_root, folder]) != real_root:
        message = f"lies in a linked folder outside the target: {folder}"
        remedy = "name the real place with --target, or patch a copy with `apply --shadow`"
        raise SystemFailureError(Problem(message, remedy, file=path))

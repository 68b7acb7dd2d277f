"""The target as it was before patchkit wrote to it, and the update that leads to another state."""

from __future__ import annotations

from vllm_patchkit.runtime.errors import ConflictError, Problem
from vllm_patchkit.runtime.files import (
    CACHES_ONLY,
    GUARD_FILES,
    GUARD_PTH,
    File,
    hash_bytes,
    hash_file,
)
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.formats import BASELINES, damaged, read_state, sha256_of, stamp
from vllm_patchkit.runtime.trees import amend_names, root_among

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from vllm_patchkit.runtime.store.formats import JournalRow, StoredFile
    from vllm_patchkit.runtime.trees import Tree


class Update:
    """All that one transaction writes. A new one writes nothing."""

    def __init__(self) -> None:
        self.files: dict[str, File | None] = {}  # the new content; None deletes the file
        self.journal_rows: dict[str, JournalRow] = {}  # the journal's row for each of `files`
        self.baselines: list[File] = []  # the originals to keep
        self.entries: dict[str, StoredFile] = {}  # the stored state afterwards
        self.memo: Any = None
        self.removed: list[str] = []  # the ids of the patches that are taken out
        self.state_is_outdated = False
        self.guard: str | None = None  # "added", "in place" or "removed"
        # For the guard: other packages' files on which the plan rests, with the patches' ids.
        self.preconditions: Mapping[str, list[str]] = {}
        # What Python loads from other folders, each with its folder, and the changes that are
        # planned there. No transaction writes those.
        self.elsewhere: Mapping[str, str] = {}
        self.files_elsewhere: dict[str, File | None] = {}
        self.installed: Sequence[str] = ()  # the top-level names that `install` gives a shadow

    def copy(self) -> Update:
        """An equal update, whose files, rows and entries can be changed without changing these."""
        copy = Update()
        vars(copy).update(vars(self))
        copy.files = dict(self.files)
        copy.journal_rows = dict(self.journal_rows)
        copy.entries = dict(self.entries)
        return copy

    def root_elsewhere(self, path: str) -> str | None:
        """The other folder from which Python loads this path, or None if it is the target."""
        return root_among(self.elsewhere, path)


class Baseline:
    """A tree: the current one, with the stored original in place of each patched file.

    Raises ConflictError if someone has edited a patched file, since any write would lose that.
    With `allow_edited`, it can be read all the same, and only `update_to` raises.
    """

    def __init__(self, current: Tree, *, allow_edited: bool = False) -> None:
        self.current = current
        self.record = Record(current)
        self.stored = read_state(current)
        # The stored entries whose patched file is in place, or has been edited since.
        self.entries: dict[str, StoredFile] = {}
        self.edited: dict[str, Problem] = {}
        self._adopted_originals: dict[str, bytes] = {}  # by hash; they are not stored yet
        for path, entry in self.stored["files"].items():
            file = current.read(path)
            if self._is_in_place(path, entry, file):
                self.entries[path] = entry
            elif not self._is_original(path, entry, file):
                self.entries[path] = entry
                self.edited[path] = _edited(path, entry, file)
        if self.edited and not allow_edited:
            raise ConflictError(*self.edited.values())
        self.has_guard = GUARD_PTH in self.entries and _is_whole_guard(current.read(GUARD_PTH))

    @property
    def patched_entries(self) -> dict[str, StoredFile]:
        """The entries of the patches' files, without those of the guard."""
        return {path: entry for path, entry in self.entries.items() if path not in GUARD_FILES}

    def read(self, path: str) -> File | None:
        current = self.current.read(path)
        if path not in self.entries:
            return current
        baseline = self.entries[path]["baseline"]
        patched = self.entries[path]["patched"]
        if baseline is None:
            return None
        data = self._stored_bytes(path, baseline["sha256"])
        if current is None or patched is None:
            owner = baseline["owner"]
            return File(data, baseline["mode"], (owner[0], owner[1]) if owner else None)
        # A chmod or chown since the patch went in is the user's, and stays.
        mode = baseline["mode"] if current.mode == patched["mode"] else current.mode
        return File(data, mode, current.owner)

    def names(self, folder: str) -> list[str]:
        originals = {path: entry["baseline"] for path, entry in self.entries.items()}
        return amend_names(self.current.names(folder), folder, originals)

    @property
    def is_as_stored(self) -> bool:
        """Whether every file that patchkit wrote is still in place."""
        return not self.edited and self.entries == self.stored["files"]

    def adopting(
        self, patches: Mapping[str, list[str]], originals: Mapping[str, File | None]
    ) -> Baseline:
        """A copy in which files that were edited by hand count as written by these patches.

        `originals` has the baseline of each such file that patchkit has not written before.
        """
        adopted = Baseline(self.current, allow_edited=True)
        for path, ids in patches.items():
            original = originals.get(path, self.read(path))
            if original:
                adopted._adopted_originals[original.sha256()] = original.data
            adopted.edited.pop(path, None)
            adopted.entries[path] = {
                "baseline": stamp(original),
                "patched": stamp(self.current.read(path)),
                "shipped": self.record.shipped(path),
                "patches": ids,
            }
        return adopted

    def update_to(
        self,
        files: Mapping[str, File | None],
        patches: Mapping[str, Sequence[str]],
        memo: Any,
        elsewhere: Mapping[str, str] | None = None,
    ) -> Update:
        """The update that gives the target these `files`, and its baseline everywhere else.

        `patches` has the ids of the patches that change each file, and `elsewhere` the packages
        that Python loads from other folders. The guard stays as it is.
        """
        if self.edited:
            raise ConflictError(*self.edited.values())
        update = Update()
        if elsewhere:
            update.elsewhere = elsewhere
            outside = [path for path in files if update.root_elsewhere(path)]
            update.files_elsewhere = {path: files[path] for path in outside}
            files = {path: file for path, file in files.items() if not update.root_elsewhere(path)}
            memo = None  # it can vouch for the target's own files alone
        for path in sorted({*files, *self.patched_entries}):
            original = self.read(path)
            wanted = files.get(path, original)
            self._add(update, path, original, wanted, list(patches.get(path, ())))
        update.memo = memo if update.entries else None
        update.removed = sorted(_patch_ids(self.entries) - _patch_ids(update.entries))
        update.entries |= {path: self.entries[path] for path in GUARD_FILES if path in self.entries}
        update.guard = "in place" if self.has_guard else None
        update.state_is_outdated = self._is_outdated_by(update)
        return update

    def without_guard(self) -> Update:
        """The update that takes the guard out, if there is one, and leaves all else as it is."""
        if GUARD_PTH not in self.entries:
            return Update()
        kept = Update()
        kept.entries = self.entries
        return self.with_guard(kept, {})

    def with_guard(self, planned: Update, files: Mapping[str, File]) -> Update:
        """A copy of the update that also makes these the guard's files. With none, it goes."""
        update = planned.copy()
        for path in GUARD_FILES:
            update.entries.pop(path, None)
            # These never have an original, not even once the state folder was deleted.
            self._add(update, path, None, files.get(path), [])
        changes = update.files.keys() & GUARD_FILES
        if _is_whole_guard(files.get(GUARD_PTH)):
            update.guard = "added" if changes else "in place"
        elif changes and _is_whole_guard(self.current.read(GUARD_PTH)):
            update.guard = "removed"
        else:
            update.guard = None
        update.state_is_outdated = self._is_outdated_by(update)
        return update

    def _is_outdated_by(self, update: Update) -> bool:
        return (update.entries, update.memo) != (self.stored["files"], self.stored.get("memo"))

    def _add(
        self, update: Update, path: str, original: File | None, wanted: File | None, ids: list[str]
    ) -> None:
        """Adds to the update what makes `wanted` the file at `path`."""
        current = self.current.read(path)
        shipped = self.record.shipped(path)
        if wanted != current:
            update.files[path] = wanted
            before, after = hash_file(current), hash_file(wanted)
            update.journal_rows[path] = {"before": before, "after": after, "shipped": shipped}
        if wanted != original:
            if original:
                update.baselines.append(original)
            update.entries[path] = {
                "baseline": stamp(original),
                "patched": stamp(wanted),
                "shipped": shipped,
                "patches": ids,
            }

    def _is_in_place(self, path: str, entry: StoredFile, file: File | None) -> bool:
        """Whether the file is as patchkit left it. A newer release may ship those very bytes."""
        if hash_file(file) != sha256_of(entry["patched"]):
            return False
        return not (self._is_other_release(path, entry) and self._is_as_shipped(path, entry, file))

    def _is_original(self, path: str, entry: StoredFile, file: File | None) -> bool:
        """Whether the file is its baseline again, or what an installer left."""
        is_baseline = hash_file(file) == sha256_of(entry["baseline"])
        return is_baseline or self._is_as_shipped(path, entry, file)

    def _is_as_shipped(self, path: str, entry: StoredFile, file: File | None) -> bool:
        """Whether the file agrees with RECORD, or went when its package was uninstalled."""
        if self.record.covers(path):
            return self.record.agrees(path, file)
        return file is None and self._is_other_release(path, entry)

    def _is_other_release(self, path: str, entry: StoredFile) -> bool:
        return self.record.shipped(path) != entry["shipped"]

    def _stored_bytes(self, path: str, sha256: str) -> bytes:
        if sha256 in self._adopted_originals:
            return self._adopted_originals[sha256]
        stored = self.current.read(f"{BASELINES}/{sha256}")
        if stored is None or hash_bytes(stored.data) != sha256:
            raise damaged(f"{BASELINES}/{sha256}", f"the original of {path} is lost or changed")
        return stored.data


def _is_whole_guard(pth: File | None) -> bool:
    """Whether this .pth file starts a guard that checks the loads."""
    return pth is not None and CACHES_ONLY not in pth.data


def _patch_ids(entries: Mapping[str, StoredFile]) -> set[str]:
    return {patch for entry in entries.values() for patch in entry["patches"]}


def _edited(path: str, entry: StoredFile, file: File | None) -> Problem:
    """The problem of a patched file that someone has changed since."""
    original = sha256_of(entry["baseline"])
    way_back = f"copy {BASELINES}/{original} over it" if original else "delete it"
    return Problem(
        f"was {'edited' if file else 'deleted'} after patchkit applied "
        f"{', '.join(entry['patches']) or 'its guard'}; going on would lose that change",
        "save it with `new ID --from-edits`, and give that --catalog to `apply` or `revert`; or "
        f"undo it, reinstall the package, or {way_back}",
        file=path,
    )

"""Ends a transaction, whether it was committed, failed or was killed.

It only renames and unlinks, so it needs no free space, and it may itself be killed at any point.
The caller holds the mutex.
"""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import SystemFailureError
from vllm_patchkit.runtime.files import STATE_FOLDER, hash_file
from vllm_patchkit.runtime.record import Record
from vllm_patchkit.runtime.store.disk import discard, entries, prune, remove_bytecode, sync_folder
from vllm_patchkit.runtime.store.formats import (
    BASELINES,
    JOURNAL,
    NEXT_STATE,
    STAGING,
    STATE,
    read_journal,
    read_state,
    sha256_of,
)
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.runtime.store.formats import Journal, StoredState


def spare_names(root: str, journal: Journal) -> dict[str, tuple[str, str]]:
    """Where each file's new and old versions wait: beside it, so on its own file system."""
    names = {}
    for number, path in enumerate(sorted(journal["files"])):
        name = f".patchkit-{journal['transaction']}-{number}"
        stem = os.path.join(root, os.path.dirname(path), name)
        names[path] = f"{stem}.new", f"{stem}.old"
    return names


def sync_folders_of(root: str, journal: Journal, *, even_if_full: bool = False) -> None:
    """Flushes each folder that holds one of the journal's files."""
    for folder in {os.path.dirname(os.path.join(root, path)) for path in journal["files"]}:
        if os.path.isdir(folder):
            sync_folder(folder, even_if_full=even_if_full)


def recover(root: str) -> None:
    """Rolls back a transaction that was not committed, and removes its spare files either way."""
    tree = Directory(root)
    state = read_state(tree)
    if journal := read_journal(tree, JOURNAL):
        if journal["transaction"] == state["transaction"]:
            sync_folder(os.path.join(root, STATE_FOLDER), even_if_full=True)
        else:
            _roll_back(tree, journal)
    if journal := journal or _staging_list(tree):
        _remove_spares(root, journal)
    _remove_unused_baselines(root, state)
    for path in (NEXT_STATE, STAGING, JOURNAL):
        discard(os.path.join(root, path))
    # An empty state goes last: while the journal stands, it is the proof of the commit.
    if not state["files"]:
        discard(os.path.join(root, STATE))


def _staging_list(tree: Directory) -> Journal | None:
    """The journal of a transaction that had not begun to swap files."""
    try:
        return read_journal(tree, STAGING)
    except SystemFailureError:
        return None  # cut short, so nothing had been staged yet


def _roll_back(tree: Directory, journal: Journal) -> None:
    """Puts each old file back where the new one stands."""
    record = Record(tree)
    for path, (_, old) in spare_names(tree.root, journal).items():
        row = journal["files"][path]
        location = os.path.join(tree.root, path)
        # A reinstall or an edit since the kill is not this transaction's to undo.
        if hash_file(tree.read(path)) == row["after"] and record.shipped(path) == row["shipped"]:
            if row["before"] is None:
                discard(location)
            elif os.path.lexists(old):
                os.replace(old, location)
        remove_bytecode(location)
    sync_folders_of(tree.root, journal, even_if_full=True)


def _remove_spares(root: str, journal: Journal) -> None:
    """Removes the spare files, and the folders that the transaction has emptied."""
    for spares in spare_names(root, journal).values():
        for spare in spares:
            discard(spare)
    for path, row in journal["files"].items():
        if row["before"] is None or row["after"] is None:
            prune(root, os.path.dirname(path))


def _remove_unused_baselines(root: str, state: StoredState) -> None:
    folder = os.path.join(root, BASELINES)
    used = {sha256_of(entry["baseline"]) for entry in state["files"].values()}
    for name in entries(folder):
        if name not in used:
            discard(os.path.join(folder, name))
    if os.path.isdir(folder) and not entries(folder):
        os.rmdir(folder)

"""The state folder's files, and how they are read. Every later release must open format 1."""

from __future__ import annotations

import json

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.files import STATE_FOLDER, File, hash_bytes, path_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypedDict

    from vllm_patchkit.runtime.trees import Tree

    class Stamp(TypedDict):
        sha256: str
        mode: int
        owner: list[int] | None

    class StoredFile(TypedDict):
        baseline: Stamp | None
        patched: Stamp | None
        shipped: str | None
        patches: list[str]

    class StoredState(TypedDict):
        format: int
        transaction: str
        files: dict[str, StoredFile]
        memo: Any

    class JournalRow(TypedDict):
        before: str | None
        after: str | None
        shipped: str | None

    class Journal(TypedDict):
        format: int
        transaction: str
        files: dict[str, JournalRow]


FORMAT = 1
STATE = f"{STATE_FOLDER}/state.json"
NEXT_STATE = f"{STATE_FOLDER}/state.new"
STAGING = f"{STATE_FOLDER}/staging.json"
JOURNAL = f"{STATE_FOLDER}/journal.json"
BASELINES = f"{STATE_FOLDER}/baselines"
MUTEX = f"{STATE_FOLDER}/lock"


def stamp(file: File | None) -> Stamp | None:
    """What the state keeps of a file; None for an absent one."""
    if file is None:
        return None
    owner = list(file.owner) if file.owner else None
    return {"sha256": hash_bytes(file.data), "mode": file.mode, "owner": owner}


def sha256_of(stamp: Stamp | None) -> str | None:
    return stamp["sha256"] if stamp else None


def encode(document: StoredState | Journal) -> File:
    """A state or a journal as its file."""
    return File(json.dumps(document, sort_keys=True).encode() + b"\n")


def has_journal(tree: Tree) -> bool:
    """Whether a write is under way, or was cut short."""
    # Both are read, so that `Directory.unchanged` watches both.
    staging = tree.read(STAGING)
    journal = tree.read(JOURNAL)
    return staging is not None or journal is not None


def read_state(tree: Tree) -> StoredState:
    """The stored state, which is empty if nothing is patched."""
    empty: StoredState = {"format": FORMAT, "transaction": "", "files": {}, "memo": None}
    return _read(tree, STATE, _is_entry) or empty


def read_journal(tree: Tree, path: str) -> Journal | None:
    """The journal at STAGING or JOURNAL, if there is one."""
    journal: Journal | None = _read(tree, path, _is_step)
    return journal


def damaged(path: str, why: str) -> SystemFailureError:
    """The error for a file of the state folder that makes no sense."""
    remedy = f"reinstall the patched packages (or start a fresh container), delete {STATE_FOLDER}"
    message = f"patchkit's stored state is damaged: {why}"
    return SystemFailureError(Problem(message, f"{remedy}, and apply again", file=path))


def _read(tree: Tree, path: str, is_valid: Callable[[Any], bool]) -> Any:
    """A state or a journal, with `is_valid` true of each of its rows; None if it is absent."""
    file = tree.read(path)
    if file is None:
        return None
    try:
        document = json.loads(file.data)
        if document["format"] > FORMAT:
            message = f"has format {document['format']}, from a newer vllm-patchkit"
            raise SystemFailureError(Problem(message, "upgrade vllm-patchkit", file=path))
        rows = document["files"].items()
        valid = all(path_fault(name) is None and is_valid(row) for name, row in rows)
        if valid and document["transaction"].isalnum():
            return document
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(path, f"{type(error).__name__}: {error}") from error
    raise damaged(path, "an entry is not valid")


def _is_entry(row: Any) -> bool:
    stamps = [row[key] for key in ("baseline", "patched") if row[key] is not None]
    return all(map(_is_stamp, stamps)) and "shipped" in row and isinstance(row["patches"], list)


def _is_stamp(value: Any) -> bool:
    return bool(value["sha256"].isalnum() and value["mode"] >= 0 and "owner" in value)


def _is_step(row: Any) -> bool:
    return all(key in row for key in ("before", "after", "shipped"))

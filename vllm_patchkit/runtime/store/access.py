"""How a run reads and writes a target that other runs share."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import ConflictError, PatchkitError, Problem, SystemFailureError
from vllm_patchkit.runtime.files import STATE_FOLDER
from vllm_patchkit.runtime.store.baseline import Baseline, Update
from vllm_patchkit.runtime.store.formats import has_journal, read_state
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Planner = Callable[[Baseline], Update]

_READ_ATTEMPTS = 20


def preview(root: str, plan: Planner, timeout: float) -> Update:
    """Plans on a steady view of the target. It never writes, and so never recovers."""
    from vllm_patchkit.runtime.store.mutex import wait_for_writer

    for _ in range(_READ_ATTEMPTS):
        if (update := _plan_without_mutex(Directory(root), plan)) is not None:
            return update
        journal = Directory(root)
        if has_journal(journal):
            wait_for_writer(root, timeout)
            if journal.unchanged():
                raise interrupted(root)
    message = "its files keep changing while they are read"
    raise SystemFailureError(Problem(message, "run again when the other writer ends", file=root))


def converge(root: str, plan: Planner, timeout: float) -> Update:
    """Plans and writes. With nothing to do, it needs neither the mutex nor write access.

    `plan` is called again if another run wrote meanwhile; its last result is what is written.
    """
    tree = Directory(root)
    update = _plan_without_mutex(tree, plan)
    files_are_right = update is not None and not update.files
    if update and files_are_right and not _needs_housekeeping(tree, update):
        return update
    from vllm_patchkit.runtime.store.transaction import write_exclusively

    def plan_with_mutex() -> Update:
        nonlocal files_are_right
        if update and tree.unchanged():
            return update
        files_are_right = False
        return plan(Baseline(Directory(root), allow_edited=True))

    try:
        return write_exclusively(root, plan_with_mutex, 0 if files_are_right else timeout)
    except SystemFailureError:
        if update and files_are_right:  # only the stored notes about them are out of date
            return update
        raise


def interrupted(place: str) -> ConflictError:
    """The error for a target whose last write was cut short."""
    message = "an earlier run was interrupted while it wrote, so the files may be half patched"
    remedy = "run `vllm-patchkit apply` or `vllm-patchkit revert`: each rolls it back first"
    return ConflictError(Problem(message, remedy, file=place))


def _plan_without_mutex(tree: Directory, plan: Planner) -> Update | None:
    """The plan, or None if a writer may have spoilt what it read."""
    if has_journal(tree):
        return None
    try:
        update = plan(Baseline(tree, allow_edited=True))
    except PatchkitError:
        if tree.unchanged():
            raise
        return None
    return update if tree.unchanged() else None


def _needs_housekeeping(tree: Directory, update: Update) -> bool:
    """Whether the state folder can be written, and is out of date or left over with no entry."""
    if not os.access(os.path.join(tree.root, STATE_FOLDER), os.W_OK):
        return False
    return update.state_is_outdated or not read_state(tree)["files"]

"""The part of a run that holds the lock. A run with nothing to do never loads it."""

from __future__ import annotations

from vllm_patchkit.runtime.store.disk import cannot_write
from vllm_patchkit.runtime.store.lock import Lock
from vllm_patchkit.runtime.store.recovery import settle
from vllm_patchkit.runtime.store.transaction import commit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from vllm_patchkit.runtime.store.baseline import Update


def write_locked(root: str, plan: Callable[[], Update], timeout: float) -> Update:
    with Lock(root, timeout):
        try:
            settle(root)
        except OSError as error:
            raise cannot_write(error.filename or root, error) from error
        update = plan()
        if update.files or update.state_is_outdated:
            commit(root, update)
        return update

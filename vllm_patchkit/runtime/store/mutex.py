"""One writer at a time. The kernel frees a killed holder's flock, so none blocks the next run."""

from __future__ import annotations

import errno
import fcntl
import os
import time

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.runtime.store.disk import cannot_write, entries, make_folder
from vllm_patchkit.runtime.store.formats import MUTEX

_POLL_SECONDS = 0.02
# What flock gives on a file system that has none. NFS gives ENOLCK, which may be temporary.
_NO_FLOCK = (errno.ENOSYS, errno.EOPNOTSUPP)


class Mutex:
    """The writer's mutex. On release it takes the state folder away if that holds nothing else."""

    path = MUTEX

    def __init__(self, root: str, timeout: float) -> None:
        self._location = os.path.join(root, self.path)
        self._folder = os.path.dirname(self._location)
        self._timeout = timeout

    def __enter__(self) -> None:
        deadline = time.monotonic() + self._timeout
        try:
            while not self._try_to_acquire():
                _pause(self._location, deadline, self._timeout)
        except OSError as error:
            if error.filename != self._folder:
                self._remove_if_empty()
            raise cannot_write(os.path.dirname(self._folder), error) from error

    def __exit__(self, *_: object) -> None:
        try:
            self._remove_if_only_mutex()
        finally:
            os.close(self._descriptor)

    def _try_to_acquire(self) -> bool:
        try:
            make_folder(self._folder)
            descriptor = os.open(self._location, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:  # the last holder has just removed the folder
            return False
        held = False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A flock on a file that the last holder unlinked keeps nobody out.
            held = os.path.samestat(os.fstat(descriptor), os.stat(self._location))
        except (BlockingIOError, FileNotFoundError):
            pass
        except OSError as error:
            if error.errno in _NO_FLOCK:  # so nobody holds it
                self._remove_if_only_mutex()
            elif error.errno != errno.ENOLCK:
                raise
            raise _cannot_lock(self._location, error) from error
        finally:
            if not held:
                os.close(descriptor)
        self._descriptor = descriptor
        return held

    def _remove_if_only_mutex(self) -> None:
        try:
            if entries(self._folder) == [os.path.basename(self.path)]:
                os.unlink(self._location)
                self._remove_if_empty()
        except OSError:
            pass  # the next run removes the folder

    def _remove_if_empty(self) -> None:
        try:
            os.rmdir(self._folder)
        except OSError:
            pass  # it holds state, or the next writer's mutex


def wait_for_writer(root: str, timeout: float) -> None:
    """Returns once nobody holds the mutex. It needs no write access."""
    location = os.path.join(root, MUTEX)
    deadline = time.monotonic() + timeout
    while _is_held(location):
        _pause(location, deadline, timeout)


def _is_held(location: str) -> bool:
    try:
        with open(location, "rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _cannot_lock(location: str, error: OSError) -> SystemFailureError:
    message = f"cannot be locked, since flock does not work on this file system ({error.strerror})"
    remedy = (
        "keep the container's root (ENROOT_DATA_PATH) on the node's own disk, or patch a copy "
        "there with `apply --shadow DIR -- CMD`; Lustre needs the mount option `flock`, and NFS "
        "its lock service"
    )
    return SystemFailureError(Problem(message, remedy, file=location))


def _pause(location: str, deadline: float, timeout: float) -> None:
    """Sleeps for a moment, or raises if the deadline has passed."""
    if time.monotonic() >= deadline:
        message = f"another vllm-patchkit run has been writing here for over {timeout:g} s"
        remedy = "wait for that run or stop it, or raise --lock-timeout"
        raise SystemFailureError(Problem(message, remedy, file=location))
    time.sleep(_POLL_SECONDS)

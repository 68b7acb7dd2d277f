"""Small, durable file operations, and what their failures mean to the user."""

from __future__ import annotations

import errno
import os
import stat

from vllm_patchkit.runtime.errors import Problem, SystemFailureError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from vllm_patchkit.runtime.files import File

_MAKE_WRITABLE = (
    "make the root writable (srun --container-writable, or ENROOT_ROOTFS_WRITABLE=y), run as the "
    "files' owner, or patch a copy with `apply --shadow DIR -- CMD`"
)
_MAKE_ROOM = "free some space on that file system, and run again"
_REMEDIES = {
    errno.EROFS: _MAKE_WRITABLE,
    errno.EACCES: _MAKE_WRITABLE,
    errno.EPERM: _MAKE_WRITABLE,
    errno.ENOSPC: _MAKE_ROOM,
    errno.EDQUOT: _MAKE_ROOM,
    errno.EFBIG: "raise the limit on file size (ulimit -f), and run again",
}


def cannot_write(place: str, error: OSError) -> SystemFailureError:
    """The error for a failed write, with the remedy for its cause."""
    remedy = _REMEDIES.get(error.errno or 0, "check that file system, and run again")
    return SystemFailureError(Problem(f"cannot write: {error.strerror}", remedy, file=place))


def write_new(location: str, file: File) -> None:
    """Creates a file and flushes it to disk. It never writes through an existing name."""
    discard(location)
    with open(location, "xb") as stream:
        stream.write(file.data)
        stream.flush()
        status = os.fstat(stream.fileno())
        if status.st_size != len(file.data):
            raise OSError(errno.EIO, "the file system lost part of the file")
        if file.owner and file.owner != (status.st_uid, status.st_gid):
            os.fchown(stream.fileno(), *file.owner)
        os.fchmod(stream.fileno(), file.mode)
        os.fsync(stream.fileno())


def write_by_rename(location: str, file: File) -> None:
    """Replaces one of the store's own files: flushed to disk, then renamed into place.

    The caller holds the mutex, so one spare name is enough, and a kill leaves no other.
    """
    write_new(f"{location}.new", file)
    os.replace(f"{location}.new", location)


def make_folder(location: str) -> None:
    """Creates missing folders with their parent's mode, so that the umask hides nothing."""
    if os.path.isdir(location):
        return
    parent = os.path.dirname(location)
    make_folder(parent)
    umask = os.umask(0)
    try:
        os.mkdir(location, stat.S_IMODE(os.stat(parent).st_mode) | 0o700)
    except FileExistsError:
        if os.path.lexists(location) and not os.path.isdir(location):
            raise
    finally:
        os.umask(umask)


def discard(location: str) -> None:
    """Removes a file, if it is there."""
    # Looks first: on a read-only mount, unlink fails even for a name that is not there.
    if os.path.lexists(location):
        os.unlink(location)


def entries(folder: str) -> list[str]:
    """The names in a folder; none if it is absent."""
    return os.listdir(folder) if os.path.isdir(folder) else []


def prune(root: str, folder: str) -> None:
    """Removes `folder` and its parents below `root`, as far as they are empty."""
    while folder:
        for location in (os.path.join(root, folder, "__pycache__"), os.path.join(root, folder)):
            if os.path.isdir(location) and not os.path.islink(location) and not entries(location):
                os.rmdir(location)
        folder = os.path.dirname(folder)


def sync_folder(location: str, *, even_if_full: bool = False) -> None:
    """Flushes a folder's entries to disk. With `even_if_full`, a full disk is no error."""
    # Some network file systems cannot sync a folder at all.
    ignored = [errno.EINVAL]
    if even_if_full:
        ignored += [errno.ENOSPC, errno.EDQUOT]
    descriptor = os.open(location, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in ignored:
            raise
    finally:
        os.close(descriptor)


def remove_bytecode(location: str) -> None:
    """Removes a source file's cached bytecode, for every Python version and optimisation level."""
    folder, name = os.path.split(location)
    if not name.endswith(".py"):
        return
    caches = [os.path.join(folder, "__pycache__")]
    if prefix := os.environ.get("PYTHONPYCACHEPREFIX"):
        caches.append(os.path.join(prefix, folder.lstrip("/")))
    for cache in caches:
        for cached in entries(cache):
            if cached.startswith(name.removesuffix("py")) and cached.endswith(".pyc"):
                discard(os.path.join(cache, cached))

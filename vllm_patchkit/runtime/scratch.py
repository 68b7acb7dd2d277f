"""Short-lived files, for a container that may have no home and a read-only root."""

from __future__ import annotations

import os
import tempfile

from vllm_patchkit.runtime.errors import Problem, SystemFailureError


def scratch_folder(*, for_a_library: bool = False) -> tempfile.TemporaryDirectory[str]:
    """A library cannot be loaded from a noexec mount, which /tmp is on some clusters."""
    for folder in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/var/tmp", "/dev/shm")):
        writable = os.path.isdir(folder) and os.access(folder, os.W_OK)
        if writable and not (for_a_library and os.statvfs(folder).f_flag & os.ST_NOEXEC):
            return tempfile.TemporaryDirectory(prefix="vllm-patchkit-", dir=folder)
    message = "no temporary folder can be written" + " and allows programs" * for_a_library
    remedy = "make the root writable (--container-writable, ENROOT_ROOTFS_WRITABLE=y) or set TMPDIR"
    raise SystemFailureError(Problem(message, remedy))

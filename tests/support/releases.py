"""Real vLLM releases, downloaded once with pip and kept in the user's cache."""

import fcntl
import os
import zipfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.network import needs_network, pip

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vllm-patchkit-tests"
LARGEST_UNPACKED = 1_000_000


@contextmanager
def one_worker_at_a_time(name):
    """Holds the lock of that name, which all test processes of this user share."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def wheel(version):
    """The release's x86_64 wheel."""
    needs_network()
    folder, pattern = CACHE / "wheels", f"vllm-{version}-*x86_64.whl"
    with one_worker_at_a_time(f"wheel-{version}"):
        if not any(folder.glob(pattern)):
            platforms = [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in range(24, 40)]
            options = ["--no-deps", "--only-binary=:all:", *platforms, "--dest", folder]
            pip("download", *options, f"vllm=={version}")
    return max(folder.glob(pattern))


def release(version):
    """A site-packages with the release, less its large binaries. Tests must not write to it."""
    needs_network()
    folder = CACHE / "unpacked" / version
    with one_worker_at_a_time(f"unpack-{version}"):
        if not folder.exists():
            partial = folder.with_name(f"{version}.partial")
            with zipfile.ZipFile(wheel(version)) as archive:
                for member in archive.infolist():
                    if member.file_size <= LARGEST_UNPACKED:
                        archive.extract(member, partial)
            partial.rename(folder)
    return folder

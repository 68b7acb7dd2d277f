"""Real vLLM releases, downloaded once with pip and kept in the user's cache."""

import fcntl
import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vllm-patchkit-tests"
LARGEST_UNPACKED = 1_000_000


@contextmanager
def one_worker_at_a_time(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def wheel(version):
    """The release's x86_64 wheel."""
    folder, pattern = CACHE / "wheels", f"vllm-{version}-*x86_64.whl"
    with one_worker_at_a_time(f"wheel-{version}"):
        if not any(folder.glob(pattern)):
            platforms = [f"--platform=manylinux_2_{glibc}_x86_64" for glibc in range(24, 40)]
            options = ["-q", "--no-deps", "--only-binary=:all:", *platforms, "-d", folder]
            command = [sys.executable, "-m", "pip", "download", *options, f"vllm=={version}"]
            subprocess.run(command, check=True)
    return max(folder.glob(pattern))


def release(version):
    """A site-packages with the release, less its large binaries. Tests must not write to it."""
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

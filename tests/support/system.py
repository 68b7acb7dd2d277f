"""What tests need of the machine. They skip without it; CI installs it and fails on a skip."""

import functools
import os
import platform
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.network import needs_network
from tests.support.releases import CACHE, one_worker_at_a_time

# The capability lets the user reach a Python under root's home. It grants no write access.
AS_UID_2000 = ["setpriv", "--reuid", "2000", "--regid", "2000", "--clear-groups"]
AS_UID_2000 += ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
READ_ONLY = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev"]
ARM64_ROOT = "/usr/aarch64-linux-gnu"

# A program can be installed and still not work. For each such need: what else it takes, and a
# line of shell that does in small what the tests do. $1 is an empty folder.
_TRIALS = {
    "root": ("the right to give a file away", 'touch "$1/file" && chown 2000:3000 "$1/file"'),
    "bwrap": (
        "the right to make namespaces",
        "bwrap --unshare-net --ro-bind / / --dev /dev --tmpfs /tmp true",
    ),
    "unshare": ("the right to mount", 'unshare --mount mount -t tmpfs none "$1"'),
    "nsenter": ("the right to enter a namespace", "unshare --mount sh -c 'nsenter -m -t $$ true'"),
    "setpriv": ("the right to change user", " ".join([*AS_UID_2000, "true"])),
    "strace": ("ptrace and fault injection", "strace -e inject=/^rename:error=EIO true"),
    "perl": ("bcrypt", """perl -e 'exit(crypt("a", q($2y$04$) . "." x 22) !~ /^.2y/)'"""),
    "mksquashfs": ("a compressor", 'mkdir "$1/root" && mksquashfs "$1/root" "$1/image"'),
    "docker-registry": ("its libraries", "docker-registry --version"),
    "qemu-aarch64-static": (
        f"the ARM64 C library and libgcc in {ARM64_ROOT}",
        f"test -e {ARM64_ROOT}/lib/libgcc_s.so.1 && "
        f"qemu-aarch64-static -L {ARM64_ROOT} {ARM64_ROOT}/lib/libc.so.6",
    ),
}


def needs(*programs, root=False):
    """A mark that skips a test unless each of these programs is installed, and works."""
    if root:
        return pytest.mark.needs("root", *programs)
    return pytest.mark.needs(*programs)


def first_missing(names):
    """Words for the first of these programs (or "root") that cannot be used here, or None."""
    for name in names:
        if name == "root":
            is_there = os.geteuid() == 0
        else:
            is_there = shutil.which(name) is not None
        if not is_there:
            return name
        if name in _TRIALS:
            what_else, script = _TRIALS[name]
            if not _succeeds(script):
                return f"{name} with {what_else}"
    return None


@functools.cache
def _succeeds(script):
    with tempfile.TemporaryDirectory() as folder:
        command = ["sh", "-c", script, "trial", folder]
        return subprocess.run(command, capture_output=True, timeout=120).returncode == 0


@contextmanager
def small_disk(folder, options):
    """A real tmpfs in a private namespace. Gives its path from here, and a prefix to enter it."""
    folder.mkdir()
    script = f'mount -t tmpfs -o {options} none "$0" && echo ready && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Path(f"/proc/{holder.pid}/root{folder}"), ["nsenter", "-m", "-t", str(holder.pid)]


def bare_python(version, conda_platform=None):
    """The bin folder of a Python from conda-forge, which has none of patchkit's libraries."""
    needs_network()
    conda_platform = conda_platform or _this_conda_platform()
    prefix = CACHE / "pythons" / f"{version}-{conda_platform}"
    with one_worker_at_a_time("micromamba"):
        if not (prefix / "ready").exists():
            if not shutil.which("micromamba"):
                pytest.skip("needs micromamba")
            shutil.rmtree(prefix, ignore_errors=True)
            where = ["--prefix", prefix, "--platform", conda_platform, "--channel", "conda-forge"]
            command = ["micromamba", "create", "-qy", *where, f"python={version}"]
            created = subprocess.run(command, capture_output=True, text=True)
            if created.returncode != 0:
                pytest.skip(f"needs Python {version} from conda-forge: {created.stderr[-300:]}")
            (prefix / "ready").touch()
    return prefix / "bin"


def _this_conda_platform():
    if platform.machine() == "aarch64":
        return "linux-aarch64"
    return "linux-64"

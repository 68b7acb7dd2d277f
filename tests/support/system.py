"""What tests need of the machine. They skip without it; CI installs it and fails on a skip."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.releases import CACHE, one_worker_at_a_time

# The capability lets the user reach a Python under root's home. It grants no write access.
AS_UID_2000 = [
    *("setpriv", "--reuid", "2000", "--regid", "2000", "--clear-groups"),
    *("--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"),
]
READ_ONLY = ["bwrap", "--ro-bind", "/", "/", "--dev", "/dev"]


def needs(*programs, root=False):
    missing = [program for program in programs if not shutil.which(program)]
    missing += ["root"] * (root and os.geteuid() != 0)
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


@contextmanager
def small_disk(folder, options):
    """A real tmpfs in a private namespace. Gives its path from here, and a prefix to enter it."""
    folder.mkdir()
    script = f'mount -t tmpfs -o {options} none "$0" && echo ready && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Path(f"/proc/{holder.pid}/root{folder}"), ["nsenter", "-m", "-t", str(holder.pid)]


def bare_python(version, platform="linux-64"):
    """The bin folder of a Python from conda-forge, which has none of patchkit's libraries."""
    prefix = CACHE / "pythons" / f"{version}-{platform}"
    with one_worker_at_a_time("micromamba"):
        if not (prefix / "ready").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            where = ["--prefix", prefix, "--platform", platform, "--channel", "conda-forge"]
            subprocess.run(["micromamba", "create", "-qy", *where, f"python={version}"], check=True)
            (prefix / "ready").touch()
    return prefix / "bin"

"""What tests download. Such a test skips under --quick, and where the index cannot be reached."""

import functools
import os
import subprocess
import sys
import tempfile

import pytest

from tests.support import quick

# Tests change pip's variables. These are the user's own.
_USERS_ENVIRONMENT = dict(os.environ)


def needs_network():
    """Call this before a download, even if the cache has it: --quick must run alike everywhere."""
    quick.leave_out("it downloads")


def pip(*arguments, python=sys.executable):
    """Runs pip to fetch something that a test needs."""
    needs_network()
    if subprocess.run([python, "-m", "pip", "--quiet", *arguments]).returncode != 0:
        skip_if_offline()
        pytest.fail(f"pip failed, although its index can be reached: {arguments}")


def skip_if_offline():
    """Call this after a download has failed. It returns if the network is not to blame."""
    if not _index_answers():
        pytest.skip("needs pip's package index", allow_module_level=True)


@functools.cache
def _index_answers():
    with tempfile.TemporaryDirectory() as folder:
        options = ["--no-deps", "--no-cache-dir", "--retries=1", "--dest", folder]
        command = [sys.executable, "-m", "pip", "download", *options, "libcst"]
        return subprocess.run(command, capture_output=True, env=_USERS_ENVIRONMENT).returncode == 0

"""A real one-node Slurm, in namespaces of its own."""

import functools
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.cli import run
from tests.support.system import needs

needs_slurm = needs(
    "srun",
    "sbatch",
    "sinfo",
    "slurmd",
    "slurmctld",
    "munged",
    "unshare",
    "hostname",
    "ip",
    root=True,
)


def in_a_cluster(*command, **options):
    """Starts a private Slurm, and runs the command against it."""
    if complaint := _why_no_job_runs():
        pytest.skip(f"needs a Slurm that can run a job here: {complaint}")
    with tempfile.TemporaryDirectory() as short:  # a socket's path has 107 bytes at most
        return run(*_with_a_cluster(short), *command, **options)


def _with_a_cluster(folder):
    private = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return [*private, "bash", Path(__file__).with_name("slurm.sh"), folder]


@functools.cache
def _why_no_job_runs():
    """Slurm's daemons ask much of the kernel. Only a job shows that they get it."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*_with_a_cluster(folder), "srun", "--immediate=30", "true"]
        trial = subprocess.run(command, capture_output=True, text=True, timeout=300)
    return f"exit {trial.returncode}: {trial.stderr[-300:]}" if trial.returncode else None

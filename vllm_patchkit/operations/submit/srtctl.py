"""Runs `srtctl apply`, and reads from its output which jobs it has submitted."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.variables import SKIP_VARIABLE
from vllm_patchkit.targets.recipe.cluster import CLUSTER_VARIABLE, Cluster

# srtctl's options with which the job would not get its bundle, and why.
_REFUSED = {
    "--setup-script": "it would take the bundle's place; name your script in the recipe",
    "--file": "it would submit another recipe; give that one to submit's own -f",
    "--bash": "srtctl leaves the bundle out of the script that it prints",
}
_SUBMITTED = re.compile(r'Job (\d+) submitted|"slurm_job_id": *"?(\d+)|Submitted batch job (\d+)')


def check_options(words: Sequence[str]) -> None:
    """Refuses the options that would undo `submit`. srtctl takes any start of a name for it."""
    for word in words:
        name = "--file" if re.match("-y*f", word) else word.partition("=")[0]
        for refused, reason in _REFUSED.items():
            if len(name) > 2 and refused.startswith(name):
                raise UsageError(
                    Problem(f"srtctl cannot be given {word}: {reason}", "leave it out")
                )


def output_folder(words: Sequence[str]) -> str | None:
    """The folder that srtctl's own -o or --output names."""
    folder = None
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if match := re.fullmatch(r"(?:--output|-o)=?(.*)", word):
            folder = os.path.abspath(match[1] or following)
    return folder


def environment_for(cluster: Cluster) -> dict[str, str]:
    """The variables for srtctl, which Slurm hands on to every container, the frontend's too."""
    environment = {"ENROOT_ROOTFS_WRITABLE": "y"}
    if cluster.file:  # so that srtctl resolves the aliases that were planned on
        environment[CLUSTER_VARIABLE] = str(cluster.file)
    return environment


def run(command: Sequence[str], variables: Mapping[str, str], to_stderr: bool) -> tuple[int, str]:
    """Runs srtctl, and gives its exit code and its output, which the user sees as it comes."""
    environment = {**os.environ, **variables}
    environment.pop(SKIP_VARIABLE, None)
    try:
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, bufsize=0)
    except OSError as error:
        message = f"the bundle is written, but srtctl did not start: {error.strerror}"
        remedy = "put srtctl on PATH, as by activating its venv, and run again"
        raise SystemFailureError(Problem(message, remedy)) from error
    output = b""
    with process:
        assert process.stdout
        # Not by lines, so that a prompt or a progress bar shows too.
        while piece := process.stdout.read(1 << 16):
            output += piece
            with suppress(OSError, AttributeError):  # a lost log must not stop the submitting
                stream = sys.stderr if to_stderr else sys.stdout
                stream.write(piece.decode(errors="replace"))
                stream.flush()
    code = process.returncode
    return code if code >= 0 else 128 - code, output.decode(errors="replace")


def log_folders(output: str, outputs: str) -> list[str]:
    """The log folder of each job that srtctl says it has submitted."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", output)
    jobs = dict.fromkeys("".join(groups) for groups in _SUBMITTED.findall(plain))
    return [os.path.join(outputs, job, "logs") for job in jobs]

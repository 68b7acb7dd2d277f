"""Runs `srtctl apply`, and reads from its output which jobs it has submitted."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.variables import SKIP_VARIABLE
from vllm_patchkit.srtctl.cluster import CLUSTER_VARIABLE, Cluster
from vllm_patchkit.srtctl.logs import LOG_FOLDER

# srtctl's options with which the job would not get its bundle, and why.
_REFUSED = {
    "--setup-script": "it would take the bundle's place; name your script in the recipe",
    "--file": "it would submit another recipe; give that one to submit's own -f",
    "--bash": "srtctl leaves the bundle out of the script that it prints",
}
# The switch -y may share a word with the option after it, as in -yf.
_SHORT_OPTION = re.compile(r"-y*(?P<letter>[fo])=?(?P<value>.*)", re.DOTALL)
_LONG_NAMES = {"f": "--file", "o": "--output"}
_SUBMITTED = re.compile(r'Job (\d+) submitted|"slurm_job_id": *"?(\d+)|Submitted batch job (\d+)')
_FAILED_RECIPES = re.compile(r"Submitted \d+ job\(s\) \((\d+) failed\)")


def check_options(words: Sequence[str]) -> None:
    """Refuses those of srtctl's options with which the job would not get its bundle."""
    for word in words:
        name, _ = _split_option(word)
        for refused, reason in _REFUSED.items():
            if _stands_for(name, refused):
                message = f"srtctl cannot be given {word}: {reason}"
                raise UsageError(Problem(message, "leave it out"))


def apply_command(recipe: str, script: Path, words: Sequence[str]) -> tuple[str, ...]:
    """The command that submits a recipe with a setup script from the configs folder."""
    return ("srtctl", "apply", "-f", recipe, "--setup-script", script.name, *words)


def output_folder(words: Sequence[str], cluster: Cluster) -> str:
    """Where each job's output folder goes: as -o or --output says, or else as the cluster does."""
    folder = None
    for word, next_word in pairwise([*words, ""]):
        name, value = _split_option(word)
        if _stands_for(name, "--output"):
            folder = os.path.abspath(value or next_word)
    return folder or str(cluster.outputs)


def log_folder(outputs: str, job: str) -> str:
    """A job's log folder, given what `output_folder` has returned."""
    return os.path.join(outputs, job, LOG_FOLDER)


def _split_option(word: str) -> tuple[str, str]:
    """An option's name, with -f and -o in their long form, and any value in the same word."""
    if match := _SHORT_OPTION.fullmatch(word):
        return _LONG_NAMES[match["letter"]], match["value"]
    name, _, value = word.partition("=")
    return name, value


def _stands_for(name: str, option: str) -> bool:
    """Whether srtctl reads `name` as this long option. It accepts abbreviations."""
    return len(name) > len("--") and option.startswith(name)


def environment_for(cluster: Cluster) -> dict[str, str]:
    """The variables for srtctl, which Slurm hands on to every container, the frontend's too."""
    environment = {"ENROOT_ROOTFS_WRITABLE": "y"}
    if cluster.file:  # so that srtctl resolves the aliases that were planned on
        environment[CLUSTER_VARIABLE] = str(cluster.file)
    return environment


def run(
    command: Sequence[str], variables: Mapping[str, str], *, to_stderr: bool
) -> tuple[int, str]:
    """Runs srtctl, shows its output as it comes, and returns its exit code and that output."""
    environment = {**os.environ, **variables}
    environment.pop(SKIP_VARIABLE, None)
    try:
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, bufsize=0)
    except OSError as error:
        message = f"the bundle is written, but srtctl did not start: {error.strerror}"
        remedy = "put srtctl on PATH, for example by activating its venv, and run again"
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
    exit_code = process.returncode
    if exit_code < 0:  # killed by a signal, which a shell reports as 128 plus its number
        exit_code = 128 - exit_code
    return exit_code, output.decode(errors="replace")


def job_ids(output: str) -> list[str]:
    """The id of each job that srtctl says it has submitted."""
    found = _SUBMITTED.findall(_without_colours(output))
    return list(dict.fromkeys("".join(groups) for groups in found))


def failed_recipes(output: str) -> int:
    """How many recipes of a folder srtctl could not submit. It exits 0 all the same."""
    return sum(map(int, _FAILED_RECIPES.findall(_without_colours(output))))


def _without_colours(output: str) -> str:
    return re.sub(r"\x1b\[[\d;]*m", "", output)

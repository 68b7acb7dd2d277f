"""Reads the options for `srtctl apply`, runs it, and finds the jobs in its output."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.runtime.choices import refuse_empty
from vllm_patchkit.runtime.errors import Problem, SystemFailureError, UsageError
from vllm_patchkit.runtime.variables import SKIP_VARIABLE
from vllm_patchkit.srtctl.changes import RecipeChange, setting
from vllm_patchkit.srtctl.cluster import CLUSTER_VARIABLE, Cluster
from vllm_patchkit.srtctl.logs import LOG_FOLDER

# srtctl's options with which the job would not get its bundle, and why.
_REFUSED = {
    "--file": "it would submit another recipe; give that one to submit's own -f",
    "--bash": "srtctl leaves the bundle out of the script that it prints",
}
# Those that take a value which matters here. `--set` is first, as it is no abbreviation.
_READ = ("--set", "--unset", "--setup-script", "--output")
# The ones that a user may give to `submit` itself by mistake.
COMMON_OPTIONS = (*_READ, "--tags", "--sweep", "--yes", "--no-preflight", "-o", "-y")
# The switch -y may share a word with the option after it, as in -yf.
_SHORT_OPTION = re.compile(r"-y*(?P<letter>[fo])=?(?P<value>.*)", re.DOTALL)
_LONG_NAMES = {"f": "--file", "o": "--output"}
_SUBMITTED = re.compile(r'Job (\d+) submitted|"slurm_job_id": *"?(\d+)|Submitted batch job (\d+)')
_FAILED_RECIPES = re.compile(r"Submitted \d+ job\(s\) \((\d+) failed\)")


@dataclass(frozen=True)
class SrtctlOptions:
    """What the user's options for srtctl mean for the job.

    `words` are handed on. They lack `--setup-script`, whose script is chained as the recipe's own.
    `changes` are in the order in which they take effect.
    """

    words: tuple[str, ...]
    changes: tuple[RecipeChange, ...]
    output: str | None
    has_set: bool


def read_options(given: Sequence[str]) -> SrtctlOptions:
    """Reads srtctl's options. Refuses those with which the job would not get its bundle."""
    words = []
    values: dict[str, list[str]] = {option: [] for option in _READ}
    rest = iter(given)
    for word in rest:
        name, value = _split_option(word)
        option = _option_named(name, word)
        taken = [word]
        if option:
            if value is None:
                value = next(rest, "")
                taken.append(value)
                if value.startswith("-"):
                    value = ""
            refuse_empty(f"srtctl's {option}", value)
            values[option].append(value)
        if option != "--setup-script":
            words += taken
    changes = [setting(assignment) for assignment in values["--set"]]
    changes += [RecipeChange(key.strip(), removes=True) for key in values["--unset"]]
    changes += [RecipeChange("setup_script", name) for name in values["--setup-script"]]
    output = values["--output"][-1] if values["--output"] else None
    return SrtctlOptions(tuple(words), tuple(changes), output, bool(values["--set"]))


def _option_named(name: str, word: str) -> str | None:
    """The option that a name stands for, if its value is read here. Raises for a refused one."""
    for refused, reason in _REFUSED.items():
        if _stands_for(name, refused):
            raise UsageError(Problem(f"srtctl cannot be given {word}: {reason}", "leave it out"))
    if name != "--set" and _stands_for(name, "--set"):
        message = f"srtctl cannot be given {name}: it may mean --set or --setup-script"
        raise UsageError(Problem(message, "spell it out"))
    return next((option for option in _READ if _stands_for(name, option)), None)


def check_version(options: SrtctlOptions) -> None:
    """Refuses `--set` for an srtctl before 2.0, which takes it for `--setup-script`."""
    if not options.has_set:
        return
    try:
        usage = subprocess.run(
            ["srtctl", "apply", "--help"], stdin=subprocess.DEVNULL, capture_output=True
        ).stdout
    except OSError:
        return  # a dry run needs no srtctl, and a real one says that it is missing
    if b"--setup-script" in usage and not re.search(rb"--set\b", usage):
        message = "this srtctl has no --set, and would run its value in place of the bundle"
        raise UsageError(Problem(message, "change the recipe itself, or use srtctl 2"))


def apply_command(recipe: str, script: Path, options: SrtctlOptions) -> tuple[str, ...]:
    """The command that submits a recipe with a setup script from the configs folder."""
    if recipe.startswith("-"):
        recipe = f"./{recipe}"
    return ("srtctl", "apply", "-f", recipe, "--setup-script", script.name, *options.words)


def output_folder(options: SrtctlOptions, cluster: Cluster) -> str:
    """Where each job's output folder goes: as -o or --output says, or else as the cluster does."""
    return os.path.abspath(options.output or cluster.outputs)


def log_folder(outputs: str, job: str) -> str:
    """A job's log folder, given what `output_folder` has returned."""
    return os.path.join(outputs, job, LOG_FOLDER)


def _split_option(word: str) -> tuple[str, str | None]:
    """An option's name, with -f and -o in their long form, and any value in the same word."""
    if match := _SHORT_OPTION.fullmatch(word):
        return _LONG_NAMES[match["letter"]], match["value"] or None
    name, equals, value = word.partition("=")
    return name, value if equals else None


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

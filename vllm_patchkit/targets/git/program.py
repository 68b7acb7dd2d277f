"""Starts git, for reading a clone and for merging."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, SystemFailureError


def plain_environment() -> dict[str, str]:
    """This process's variables without git's. A git hook, for one, has GIT_DIR set."""
    return {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}


def without_settings(empty_folder: str | Path) -> dict[str, str]:
    """An environment in which git finds none of the user's or the system's settings."""
    return plain_environment() | {
        "HOME": str(empty_folder),
        "XDG_CONFIG_HOME": str(empty_folder),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
    }


def run_git(
    arguments: Sequence[str], folder: str | Path, environment: Mapping[str, str]
) -> subprocess.CompletedProcess[bytes]:
    """Runs git in a folder. Raises SystemFailureError only if it cannot be started."""
    command = ["git", "-C", os.fspath(folder), *arguments]
    try:
        return subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        message = f"a merge or a `git:` target needs git, which cannot be run: {error.strerror}"
        raise SystemFailureError(Problem(message, "install git, and put it on PATH")) from error


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """What git said of its failure, on one line."""
    text = " ".join(done.stderr.decode(errors="replace").split())
    return text.removeprefix("fatal: ") or f"exit {done.returncode}"

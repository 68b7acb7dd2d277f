"""Reads a command of pip's or uv's."""

from __future__ import annotations

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from packaging.requirements import InvalidRequirement, Requirement

# These options, and the variables of the same names, do not change what is installed.
_IDLE_FLAGS = (
    "break-system-packages disable-pip-version-check no-cache no-cache-dir no-color no-compile "
    "compile-bytecode no-input no-progress no-warn-conflicts no-warn-script-location "
    "prefer-binary quiet system system-python verbose yes"
)
_IDLE_OPTIONS = (
    "cache-dir default-timeout http-timeout link-mode only-binary progress-bar retries "
    "root-user-action timeout"
)
_INDEX_OPTIONS = ("index-url", "extra-index-url", "find-links")


@dataclass(frozen=True)
class PipCommand:
    """An `install` or `uninstall`. `requirements` has each by the word that gave it.

    It `is_plain` if they and the other fields say all that it does.
    """

    installs: bool
    requirements: Mapping[str, Requirement]
    is_plain: bool
    no_deps: bool
    upgrade: bool
    reinstall: bool
    pre: bool
    no_index: bool
    index_url: list[str]
    extra_index_url: list[str]
    find_links: list[str]


class _QuietParser(argparse.ArgumentParser):
    """A parser that raises ValueError, where another would exit."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def read_pip_command(words: Sequence[str], variables: Mapping[str, str]) -> PipCommand | None:
    """The command with the variables that the script has set. None if it is any other command."""
    found = re.match(
        r"(python3 -m pip|pip3?|uv( -\S+)* pip)( -\S+)* (un)?install ", " ".join(words)
    )
    if found is None:
        return None
    start = found[0].split()
    arguments = [word for word in start if word.startswith("-") and word != "-m"]
    arguments += words[len(start) :]
    is_plain = True
    for name, value in variables.items():
        tool, _, option = name.lower().replace("_", "-").partition("-")
        if tool != ("uv" if words[0] == "uv" else "pip"):
            continue
        if option in _INDEX_OPTIONS:
            arguments += [f"--{option}={address}" for address in value.split()]
        elif option not in f"{_IDLE_FLAGS} {_IDLE_OPTIONS}".split():
            is_plain = False
    try:
        options, unknown = _parser().parse_known_intermixed_args(arguments)
    except ValueError:
        return None

    values = vars(options)
    del values["idle"]
    named = values.pop("named")
    requirements = {word: each for word in named if (each := _requirement(word))}
    is_plain &= not unknown and all(word in requirements for word in named)
    is_plain &= values.pop("python") in ("python", "python3")
    return PipCommand(start[-1] == "install", requirements, is_plain, **values)


def _parser() -> _QuietParser:
    parser = _QuietParser(add_help=False, allow_abbrev=False)
    parser.add_argument("named", nargs="*")
    parser.add_argument("--no-deps", "--no-dependencies", action="store_true")
    parser.add_argument("--upgrade", "-U", action="store_true")
    parser.add_argument("--reinstall", "--force-reinstall", action="store_true")
    parser.add_argument("--pre", action="store_true")
    parser.add_argument("--no-index", action="store_true")
    parser.add_argument("--python", default="python3")
    parser.add_argument("--index-url", "-i", action="append", default=[])
    parser.add_argument("--extra-index-url", action="append", default=[])
    parser.add_argument("--find-links", "-f", action="append", default=[])
    flags = [f"--{name}" for name in _IDLE_FLAGS.split()]
    parser.add_argument("-q", "-v", "-y", *flags, dest="idle", action="store_true")
    parser.add_argument(*(f"--{name}" for name in _IDLE_OPTIONS.split()), dest="idle")
    return parser


def _requirement(word: str) -> Requirement | None:
    """The requirement, if the word names a project of an index, and no file or address."""
    try:
        requirement = Requirement(word)
    except InvalidRequirement:
        return None
    if requirement.url or word.endswith((".whl", ".tar.gz", ".zip", ".txt")):
        return None
    return requirement

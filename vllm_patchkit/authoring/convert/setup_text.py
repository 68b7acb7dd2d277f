"""Writes the commands that a script has run as the lines of a `setup` script, without secrets."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_patchkit.authoring.convert.workspace import Workspace
from vllm_patchkit.authoring.masking import SECRET_NAME, masked_addresses
from vllm_patchkit.runtime.files import hash_bytes

BUILD_VARIABLE = re.compile(
    r"(PIP|UV|DEBIAN|CMAKE|NVCC|CUDA|TORCH)_\w+|\w*(FLAGS|_ARCHS?|_ARCH_LIST|PATH)|CC|CXX"
)

_HEAD = """\
#!/usr/bin/env bash
# The commands of one run of the old script, without the conditions around them.
set -euo pipefail

"""
_SECRET_OPTIONS = ("--password", "--token")
_SECRET_OPTION_VALUE = re.compile(r"(?<=--password=).+|(?<=--token=).+|[^\s=:/]+:[^\s/]+(?=@)")
_LOGIN_NAME = rf"{SECRET_NAME}|\w*(USER|USERNAME|LOGIN)"
_LIKE_A_PASSWORD = r"(?=.*\d)(?=.*[a-zA-Z]{3})[^\s/.;]{6,}"


@dataclass(frozen=True)
class LoggedCommand:
    """A command that is to run in the job. Its paths are still those of the workspace."""

    words: Sequence[str]
    folder: str
    variables: Mapping[str, str]


def setup_script(lines: Sequence[str]) -> bytes:
    """The text of the script that runs these lines."""
    return os.fsencode(_HEAD + "".join(f"{line}\n" for line in lines))


def hash_check(path: str, script: Path) -> str:
    """A line that fails unless the container's `path` is this script as it is now."""
    return f"sha256sum --check <<< {shlex.quote(f'{hash_bytes(script.read_bytes())}  {path}')}"


class CommandWriter:
    """Writes commands as they would be in the container. A secret becomes a variable.

    `secrets` has the names of the variables whose values are known to be secret, by value.
    """

    def __init__(self, workspace: Workspace, secrets: Mapping[str, str]) -> None:
        self._workspace = workspace
        self._variables = dict(secrets)
        known = [_SECRET_OPTION_VALUE.pattern, *map(re.escape, secrets)]
        self._known_secret = re.compile("|".join([r"\0\w+\0", *known]))
        self._unnamed_count = 0

    def line(self, command: LoggedCommand) -> str:
        """One command, with its variables and its folder."""
        words = []
        for name, value in command.variables.items():
            if re.fullmatch(_LOGIN_NAME, name) or _may_be_password(name, value):
                self._variables.setdefault(value, name)
                words.append(f"{name}={_quoted(self._placeholder(value))}")
                continue
            if name.endswith("PATH") and (ours := self._workspace.environment().get(name)):
                value = value.replace(ours, f"\0{name}\0")
            words.append(f"{name}={self._word(value)}")
        previous = ""
        for word in command.words:
            if previous in _SECRET_OPTIONS:
                words.append(_quoted(self._placeholder(word)))
            else:
                words.append(self._word(word))
            previous = word
        line = " ".join(words)
        relative = [word for word in command.words if re.match(r"\.|[\w-]+[./]", word)]
        names_a_file = any(os.path.exists(f"{command.folder}/{word}") for word in relative)
        if command.folder == str(self._workspace.script.parent) and not names_a_file:
            return line
        return f"(cd {self._word(command.folder)} && {line})"

    def _word(self, word: str) -> str:
        """The word quoted for bash, with a variable in place of each secret in it."""
        word = masked_addresses(self._workspace.in_container(word), self._placeholder)
        return _quoted(self._known_secret.sub(lambda match: self._placeholder(match[0]), word))

    def _placeholder(self, secret: str) -> str:
        """The name of a secret's variable, between two NULs, which no word of a command has."""
        if secret.startswith("\0"):
            return secret
        if secret not in self._variables:
            self._unnamed_count += 1
            self._variables[secret] = f"INSTALL_SECRET_{self._unnamed_count}"
        return f"\0{self._variables[secret]}\0"


def _may_be_password(name: str, value: str) -> bool:
    """Whether a variable that no installer or compiler is known to read holds such a word."""
    return not BUILD_VARIABLE.fullmatch(name) and bool(re.fullmatch(_LIKE_A_PASSWORD, value))


def _quoted(word: str) -> str:
    """The word for bash, which reads each placeholder's variable and fails if that is not set."""
    quoted = ""
    for index, part in enumerate(word.split("\0")):
        if index % 2:
            quoted += f'"${{{part}:?}}"'
        elif part:
            quoted += shlex.quote(part)
    return quoted or "''"

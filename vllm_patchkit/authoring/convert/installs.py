"""The package installs that a script asked for, as a script for `--before`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from vllm_patchkit.authoring.convert.workspace import Workspace
from vllm_patchkit.authoring.masking import SECRET_NAME, masked_addresses

BEFORE_FILE = "before.sh"

_HEAD = """\
#!/usr/bin/env bash
# The package installs of the old script, for `vllm-patchkit bundle --before`.
# They are those of one run, without the conditions around them.
set -euo pipefail

"""
_SECRET_OPTIONS = ("--password", "--token")
_SECRET_OPTION_VALUE = re.compile(r"(?<=--password=).+|(?<=--token=).+")


def install_commands(
    installs: Sequence[Mapping[str, Any]], workspace: Workspace, secrets: Mapping[str, str]
) -> list[str]:
    """A line of bash for each logged install. A secret becomes a variable that must be set.

    `secrets` has the names of the variables whose values are known to be secret, by value.
    """
    writer = _CommandWriter(workspace, secrets)
    return [writer.command(install) for install in installs]


def before_script(commands: Sequence[str]) -> bytes:
    """The text of the script that runs these commands."""
    return os.fsencode(_HEAD + "".join(f"{command}\n" for command in commands))


class _CommandWriter:
    """Writes commands as they would be in the container. A secret keeps its variable's name."""

    def __init__(self, workspace: Workspace, secrets: Mapping[str, str]) -> None:
        self._workspace = workspace
        self._variables = dict(secrets)
        known = [_SECRET_OPTION_VALUE.pattern, *map(re.escape, secrets)]
        self._known_secret = re.compile("|".join([r"\0\w+\0", *known]))
        self._unnamed_count = 0

    def command(self, install: Mapping[str, Any]) -> str:
        """One install, with the variables and the folder that the script gave it."""
        words = []
        for name, value in install["variables"].items():
            if os.environ.get(name) == value:
                continue  # The script did not set it.
            if re.fullmatch(SECRET_NAME, name):
                words.append(f"{name}={_quoted(self._placeholder(value))}")
            else:
                words.append(f"{name}={self._word(value)}")
        previous = ""
        for word in install["words"]:
            if previous in _SECRET_OPTIONS:
                words.append(_quoted(self._placeholder(word)))
            else:
                words.append(self._word(word))
            previous = word
        command = " ".join(words)
        if install["folder"] == str(self._workspace.script.parent):
            return command
        return f"(cd {self._word(install['folder'])} && {command})"

    def _word(self, word: str) -> str:
        """The word quoted for bash, with a variable in place of each secret in it."""
        word = masked_addresses(self._in_container(word), self._placeholder)
        return _quoted(self._known_secret.sub(lambda match: self._placeholder(match[0]), word))

    def _placeholder(self, secret: str) -> str:
        """The name of a secret's variable, between two NULs, which no word of a command has."""
        if secret.startswith("\0"):
            return secret
        if secret not in self._variables:
            self._unnamed_count += 1
            self._variables[secret] = f"INSTALL_SECRET_{self._unnamed_count}"
        return f"\0{self._variables[secret]}\0"

    def _in_container(self, word: str) -> str:
        """The word with the container's paths in place of the workspace's."""
        word = os.fsdecode(self._workspace.redirects.undo(os.fsencode(word)))
        word = word.replace(str(self._workspace.python.parent) + "/", "")
        return word.replace(str(self._workspace.folder), "")


def _quoted(word: str) -> str:
    """The word for bash, which reads each placeholder's variable and fails if that is not set."""
    quoted = ""
    for index, part in enumerate(word.split("\0")):
        if index % 2:
            quoted += f'"${{{part}:?}}"'
        elif part:
            quoted += shlex.quote(part)
    return quoted or "''"

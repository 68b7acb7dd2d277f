"""The package installs that a script asked for, as a script for `--before`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from vllm_patchkit.operations.new.from_script.workspace import Workspace
from vllm_patchkit.operations.new.masking import SECRET_NAME

BEFORE_FILE = "before.sh"

_HEAD = """\
#!/usr/bin/env bash
# The package installs of the old script, for `vllm-patchkit bundle --before`.
# They are those of one run, without the conditions around them.
set -euo pipefail

"""
# The login or the query of an address, and the value of an option such as --password.
_SECRET_PART = r"(?<=://)[^/\s]+(?=@)|(?<=\?)[\w.-]+=[^\s#]*|(?<=--password=).+|(?<=--token=).+"
_SECRET_OPTIONS = ("--password", "--token")
_SHORTEST_SECRET = 4


def install_commands(installs: Sequence[Mapping[str, Any]], workspace: Workspace) -> list[str]:
    """A line of bash for each recorded install. A secret becomes a variable that must be set."""
    writer = _CommandWriter(workspace)
    return [writer.command(install) for install in installs]


def before_script(commands: Sequence[str]) -> bytes:
    """The text of the script that runs these commands."""
    return os.fsencode(_HEAD + "".join(f"{command}\n" for command in commands))


class _CommandWriter:
    """Writes commands as they would be in the container. A secret keeps its variable's name."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._variables = {  # by secret
            value: name
            for name, value in os.environ.items()
            if re.fullmatch(SECRET_NAME, name) and len(value) >= _SHORTEST_SECRET
        }
        known = sorted(self._variables, key=len, reverse=True)
        self._secret = re.compile(f"({'|'.join([_SECRET_PART, *map(re.escape, known)])})")
        self._unnamed_count = 0

    def command(self, install: Mapping[str, Any]) -> str:
        """One install, with the variables and the folder that the script gave it."""
        words = []
        for name, value in install["variables"].items():
            if os.environ.get(name) == value:
                continue  # The script did not set it.
            if re.fullmatch(SECRET_NAME, name):
                words.append(f"{name}={self._variable(value)}")
            else:
                words.append(f"{name}={self._word(value)}")
        previous = ""
        for word in install["words"]:
            if previous in _SECRET_OPTIONS:
                words.append(self._variable(word))
            else:
                words.append(self._word(word))
            previous = word
        command = " ".join(words)
        if install["folder"] == str(self._workspace.script.parent):
            return command
        return f"(cd {self._word(install['folder'])} && {command})"

    def _word(self, word: str) -> str:
        """The word quoted for bash, with a variable in place of each secret in it."""
        parts = self._secret.split(self._in_container(word))
        quoted = ""
        for index, part in enumerate(parts):
            if index % 2:  # `split` puts the matches at the odd places.
                quoted += self._variable(part)
            elif part:
                quoted += shlex.quote(part)
        return quoted or "''"

    def _variable(self, secret: str) -> str:
        """The bash that reads a secret from its variable, and fails if that is not set."""
        if secret not in self._variables:
            self._unnamed_count += 1
            self._variables[secret] = f"INSTALL_SECRET_{self._unnamed_count}"
        return f'"${{{self._variables[secret]}:?}}"'

    def _in_container(self, word: str) -> str:
        """The word with the container's paths in place of the workspace's."""
        word = os.fsdecode(self._workspace.redirects.undo(os.fsencode(word)))
        word = word.replace(str(self._workspace.python.parent) + "/", "")
        return word.replace(str(self._workspace.folder), "")

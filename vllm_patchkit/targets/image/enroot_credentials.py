"""Reads enroot's `.credentials`: a netrc file in which a password may come from the shell.

The `netrc` module does not fit. It refuses the whole file for one `$(command with words)`, drops
backslashes, keeps one login for each machine, and quotes passwords in its errors.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from string import Template

# A comment, a macro up to the next empty line, a keyword with its value, or any other word.
_ITEM = re.compile(
    r"""
      \#.*
    | macdef\s (?s:.*?) (?:\n[ \t]*\n|\Z)
    | password \s+ (?P<shell>\$.*)
    | (?P<keyword>machine|login|password|account) \s+ (?!machine\s)
      (?: "(?P<quoted>(?:\\.|[^"\\\n])*)" | (?P<bare>\S+) )
    | (?P<word>\S+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Variables and plain characters, with nothing else that a shell would act on, and any comment.
_ONLY_VARIABLES = re.compile(r"([\w${}:.,@/+=%-]+)(\s+#.*|\s*)")


class UnusableEntryError(Exception):
    """An entry gives no login. The arguments are a message and a remedy."""


@dataclass
class CredentialsEntry:
    """What the file has for one machine. `from_shell` is set if the password starts with `$`."""

    machine: str
    line: int
    login: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    from_shell: bool = False

    def secret(self) -> str:
        """The login as `user:password`. A `$` in the user, as in `$oauthtoken`, is plain text."""
        if not self.login or not self.password:
            remedy = "write `machine HOST login USER password PASSWORD` on one line"
            raise UnusableEntryError("the entry lacks a login or a password", remedy)
        if self.from_shell:
            return f"{self.login}:{_expand(self.password)}"
        return f"{self.login}:{self.password}"


def entries(text: str) -> Iterator[CredentialsEntry]:
    """The entries that name a machine. A `default` entry is for no registry in particular."""
    text = re.sub(r"\r\n?", "\n", text)
    entry = None
    for item in _ITEM.finditer(text):
        keyword = (item["keyword"] or "").lower()
        value = item["bare"] or re.sub(r"\\(.)", r"\1", item["quoted"] or "")
        # Any other word, such as `default`, ends an entry too: what follows is not its login.
        if keyword == "machine" or item["word"]:
            if entry:
                yield entry
            entry = None
        if keyword == "machine":
            entry = CredentialsEntry(value, line=text.count("\n", 0, item.start()) + 1)
        # Only the first of each counts: a later one belongs to a machine that is commented out.
        elif entry and keyword == "login" and not entry.login:
            entry.login = value
        elif entry and keyword == "password" and not entry.password:
            entry.password = value
        elif entry and item["shell"] and not entry.password:
            entry.password = item["shell"]
            entry.from_shell = True
    if entry:
        yield entry


def _expand(words: str) -> str:
    """The text with `$NAME` and `${NAME}` taken from the environment. Nothing is ever run."""
    plain = _ONLY_VARIABLES.fullmatch(words)
    if plain is None or not Template(plain[1]).is_valid():
        message = "the password is a shell substitution, which patchkit never runs"
        remedy = "export its result in a variable, and write `password $VARIABLE`"
        raise UnusableEntryError(message, remedy)
    template = Template(plain[1])
    if not all(os.environ.get(name) for name in template.get_identifiers()):
        # The variable is not named: it may be a real password that happens to start with `$`.
        message = "the password names a variable that is empty or not exported"
        raise UnusableEntryError(message, "export that variable")
    return template.substitute(os.environ).strip()

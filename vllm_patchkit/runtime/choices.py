"""Reads the values of options, for the command and for bundles alike."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.variables import (
    is_ours,
    setting,
    variable_for,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

LOCK_TIMEOUT = 300.0
SWITCHES = (
    "json",
    "ignore_fixed",
    "allow_unmatched",
    "no_link_check",
    "no_builtin_catalog",
    "guard",
    "no_guard",
    "allow_no_vllm",
)
_YES = ("1", "true", "t", "yes", "y", "on")
_NO = ("", "0", "false", "f", "no", "n", "off")


class Choices:
    """The user's options, by their flags' names with `_` for `-`, such as "lock_timeout".

    `given` has those from the command line, or those baked into a bundle. Any other option is
    read from its variable. A value that makes no sense is a UsageError.
    """

    def __init__(self, given: Mapping[str, Any], variables: Mapping[str, str] = os.environ) -> None:
        self.given = given
        self._variables = variables

    def check(self) -> None:
        """Raises for any name or value that makes no sense, whether or not this run reads it."""
        if any(map(is_ours, self._variables)):
            from vllm_patchkit.runtime.misspellings import refuse_unknown_variables

            refuse_unknown_variables(self._variables)
        for name in SWITCHES:
            self.flag(name)
        self.guard()
        self.lock_timeout()

    def text(self, name: str) -> str | None:
        """The value of an option that takes one, or None."""
        if self.given.get(name) is not None:
            return str(self.given[name])
        value = self._variable(name)
        return value if value.strip() else None

    def flag(self, name: str) -> bool:
        """Whether an option that takes no value is on."""
        if self.given.get(name):
            return True
        word = self._variable(name).strip()
        if word.lower() not in (*_YES, *_NO):
            message = f"{variable_for(name)} is {word!r}, which is neither true nor false"
            raise UsageError(Problem(message, "set it to 1 or 0"))
        return word.lower() in _YES

    def guard(self) -> bool | None:
        """Whether the guard was asked for or given up, or None if neither. An option wins."""
        on, off = self.given.get("guard"), self.given.get("no_guard")
        if not (on or off):
            on, off = self.flag("guard"), self.flag("no_guard")
            if not on and self._variable("guard").strip():
                off = True
        if on and off:
            raise UsageError(Problem("--guard and --no-guard are both given", "drop one of them"))
        if on or off:
            return bool(on)
        return None

    def names(self, name: str) -> tuple[str, ...]:
        """The values of a repeatable option. Its variable separates them by commas or spaces."""
        return tuple(self.given.get(name) or self._variable(name).replace(",", " ").split())

    def folders(self, name: str) -> tuple[str, ...]:
        """The values of a repeatable option. Its variable separates them by colons."""
        return tuple(self.given.get(name) or filter(None, self._variable(name).split(os.pathsep)))

    def lock_timeout(self) -> float:
        """How many seconds to wait for another run. `inf` waits for ever."""
        text = self.text("lock_timeout")
        if text is None:
            return LOCK_TIMEOUT
        try:
            if float(text) >= 0:  # which NaN is not
                return float(text)
        except ValueError:
            pass
        message = f"the lock time-out {text!r} is not a number of seconds"
        raise UsageError(Problem(message, "give 0 or more, or inf to wait for ever"))

    def _variable(self, name: str) -> str:
        return setting(name, self._variables)


def refuse_empty(option: str, *values: object) -> None:
    """Refuses an empty value, which is what a shell makes of a variable that was never set."""
    if any(isinstance(value, str) and not value.strip() for value in values):
        remedy = "give it a value or leave it out; in a script, check the variable that fills it"
        raise UsageError(Problem(f"{option} is empty", remedy))

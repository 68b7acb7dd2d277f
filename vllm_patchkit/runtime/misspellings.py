"""Refuses a variable that is meant for patchkit, but is misspelt."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.variables import PREFIX, SETTINGS, is_ours, variable_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping


def refuse_unknown_variables(variables: Mapping[str, str] = os.environ) -> None:
    """Refuses each variable that is meant for patchkit, but that nothing would read."""
    known = [variable_for(name) for name in SETTINGS]
    unknown = [name for name in variables if is_ours(name) and name not in known]
    problems = [
        Problem(f"{name} is not a variable of vllm-patchkit", _right_spelling(name))
        for name in sorted(unknown)
        if variables[name]
    ]
    if problems:
        raise UsageError(*problems)


def _right_spelling(variable: str) -> str:
    from difflib import get_close_matches

    # Without the prefix, which would make every name look like every other.
    name = variable.lower().partition("kit")[2].strip("_")
    if matches := get_close_matches(name, SETTINGS, n=1):
        return f"did you mean {variable_for(matches[0])}?"
    return f"unset it, or give it a name without {PREFIX}; `COMMAND --help` shows the variables"

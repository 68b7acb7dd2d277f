"""Reads patchkit's environment variables, each of which has two spellings.

vLLM warns about `VLLM_*` variables that it does not know, so `PATCHKIT_*` is the one to use. The
older `VLLM_PATCHKIT_*` counts where that one is unset or empty.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

SKIP_VARIABLE = "PATCHKIT_SKIP_GUARD"  # with 1, the guard lets a process pass


def is_ours(variable: str) -> bool:
    """Whether a variable's name is one of patchkit's, in either spelling."""
    return variable.startswith(("PATCHKIT_", "VLLM_PATCHKIT_"))


def variable_for(name: str, variables: Mapping[str, str] = os.environ) -> str:
    """The variable that holds a setting such as "lock_timeout", in the spelling that is in use."""
    variable = f"PATCHKIT_{name.upper()}"
    if not variables.get(variable) and variables.get(f"VLLM_{variable}"):
        return f"VLLM_{variable}"
    return variable


def setting(name: str, variables: Mapping[str, str] = os.environ) -> str:
    """The value of a setting's variable, or "" if it is not set."""
    return variables.get(variable_for(name, variables), "")

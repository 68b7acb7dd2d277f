"""The names of patchkit's environment variables. `choices` reads the values of the options'."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

PREFIX = "PATCHKIT_"
SKIP_VARIABLE = "PATCHKIT_SKIP_GUARD"  # with 1, the guard lets a process pass

# Each setting that has a variable. That of "lock_timeout" is PATCHKIT_LOCK_TIMEOUT.
CATALOG_SETTINGS = ("catalog", "no_builtin_catalog")
SELECTING_SETTINGS = (
    "image",
    "arch",
    "manifest",
    "profile",
    "with",
    "without",
    "patch",
    "ignore_fixed",
    "allow_unmatched",
    "no_link_check",
)
DEPLOYMENT_SETTINGS = ("target", "shadow", "receipts", "guard", "no_guard", "allow_no_vllm")
SETTINGS = (
    *CATALOG_SETTINGS,
    *SELECTING_SETTINGS,
    *DEPLOYMENT_SETTINGS,
    "lock_timeout",
    "json",
    "cache",
    "cache_limit",
    "github_raw",
    "github_api",
    "wheels_url",
    "debug",
    "skip_guard",
)

_NAMES_WITHOUT_UNDERSCORES = {f"patchkit{name}".replace("_", "") for name in SETTINGS}


def is_ours(variable: str) -> bool:
    """Whether a variable is meant for patchkit, however it is spelt."""
    name = variable.removeprefix("VLLM_")
    return name.startswith(PREFIX) or name.lower().replace("_", "") in _NAMES_WITHOUT_UNDERSCORES


def variable_for(name: str) -> str:
    """The variable that holds a setting."""
    return PREFIX + name.upper()


def setting(name: str, variables: Mapping[str, str] = os.environ) -> str:
    """The value of a setting's variable, or "" if it is not set."""
    return variables.get(variable_for(name), "")

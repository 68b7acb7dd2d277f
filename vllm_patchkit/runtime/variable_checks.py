"""Refuses a variable that is meant for patchkit, but that a bundle would not obey."""

from __future__ import annotations

import os

from vllm_patchkit.runtime.choices import SWITCHES, Choices
from vllm_patchkit.runtime.errors import Problem, UsageError
from vllm_patchkit.runtime.files import hash_bytes
from vllm_patchkit.runtime.variables import (
    CATALOG_SETTINGS,
    SELECTING_SETTINGS,
    setting,
    variable_for,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def refuse_unobeyed_variables(bundle: Mapping[str, Any], variables: Mapping[str, str]) -> None:
    """Refuses each variable that asks for other patches than a bundle with these settings gives."""
    baked, asked = Choices(bundle["options"], {}), Choices({}, variables)
    problems = []
    for name in (*CATALOG_SETTINGS, *SELECTING_SETTINGS):
        value = setting(name, variables)
        if not value or variable_hash(name, value) in bundle.get("made_with", ()):
            continue
        is_open = name in SELECTING_SETTINGS and name not in baked.given
        if bundle["form"] == "engine" and "pins" not in bundle and is_open:
            continue
        if _meaning(asked, name) != _meaning(baked, name):
            message = f"{variable_for(name)} is {value!r}, but the bundle was not made with that"
            remedy = "unset it, or make the bundle again with it set and without its option"
            problems.append(Problem(message, remedy))
    if problems:
        raise UsageError(*problems)


def variable_hash(name: str, value: str) -> str:
    """How a bundle stores a variable that it was made with, whose value may be a private path."""
    return hash_bytes(os.fsencode(f"{variable_for(name)}={value}"))


def _meaning(choices: Choices, name: str) -> object:
    """An option's value, in a form that is equal for all ways to write it."""
    if name in SWITCHES:
        return choices.flag(name)
    if name in ("profile", "with", "without", "patch"):
        return set(choices.names(name))
    return choices.text(name)

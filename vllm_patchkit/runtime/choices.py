"""How the VLLM_PATCHKIT_* variables are read, by the command and by bundles alike."""

from __future__ import annotations

from vllm_patchkit.runtime.errors import Problem, UsageError


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "t", "yes", "y", "on")


def names_in(value: str) -> list[str]:
    return value.replace(",", " ").split()


def seconds_in(value: str) -> float:
    if not value.strip().replace(".", "", 1).isdecimal():
        raise UsageError(Problem(f"the lock time-out {value!r} is not a number", "give seconds"))
    return float(value)

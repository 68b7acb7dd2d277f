"""How the VLLM_PATCHKIT_* variables are read, by the command and by bundles alike."""

from __future__ import annotations


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "t", "yes", "y", "on")


def names_in(value: str) -> list[str]:
    return value.replace(",", " ").split()

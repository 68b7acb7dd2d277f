"""Suggests what a misspelt name was meant to be."""

from __future__ import annotations

from collections.abc import Iterable


def nearest(name: str, known: Iterable[str]) -> str:
    """A remedy that offers the known name most like `name`."""
    from difflib import get_close_matches

    match = get_close_matches(name.lower(), sorted(known), n=1, cutoff=0)
    return f"did you mean {match[0]!r}?" if match else "there is none to choose from"

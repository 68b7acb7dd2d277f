"""Proposes rewrites with a `count`, for places that change in the same way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from vllm_patchkit.authoring.derive.candidates import repeatable_forms
from vllm_patchkit.authoring.derive.comparison import Comparison
from vllm_patchkit.authoring.derive.places import Place, Versions
from vllm_patchkit.edits.python.refusal import RefusalError
from vllm_patchkit.edits.python.source import load
from vllm_patchkit.edits.rewrite import Rewrite


class Repeat(NamedTuple):
    """A rewrite with a `count`, and the places that it is meant to change."""

    edit: Rewrite
    places: list[Place]


def counted_forms(change: Versions, places: list[Place]) -> list[Repeat]:
    """The forms that several places have in common. Those with the most places come first."""
    if len(places) < 2:
        return []
    # For each form without its `inside`, the places that have it, each with its own `inside`.
    scopes_by_form: dict[Rewrite, dict[Place, str | None]] = defaultdict(dict)
    for place in places:
        for edit in _forms_at(change, place):
            scopes_by_form[replace(edit, inside=None)][place] = edit.inside
    found = []
    for form, scopes in scopes_by_form.items():
        if len(scopes) > 1:
            edit = replace(form, inside=_common_scope(list(scopes.values())), count=len(scopes))
            found.append(Repeat(edit, list(scopes)))
    return sorted(found, key=lambda repeat: -repeat.edit.count)


def _forms_at(change: Versions, place: Place) -> Iterator[Rewrite]:
    """The forms for one place alone. It has none if the file does not parse without the others."""
    try:
        comparison = Comparison(change.path, load(change.before), load(change.made_at([place])))
        yield from repeatable_forms(comparison)
    except RefusalError:
        return


def _common_scope(scopes: list[str | None]) -> str | None:
    """The innermost definition that holds all of these, or None for the module."""
    paths = [(scope or "").split(".") for scope in scopes]
    common = []
    for names in zip(*paths, strict=False):
        if len(set(names)) > 1:
            break
        common.append(names[0])
    return ".".join(common) or None

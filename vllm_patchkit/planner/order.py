"""The order in which patches are made."""

from __future__ import annotations

from collections.abc import Sequence

from vllm_patchkit.edits.naming import named_files
from vllm_patchkit.model.patches import Overlay, Patch


def all_required(patches: Sequence[Patch]) -> dict[str, set[str]]:
    """Each patch's requirements, indirect ones too. `patches` come after what they require."""
    required: dict[str, set[str]] = {}
    for patch in patches:
        required[patch.id] = set(patch.requires).union(*(required[r] for r in patch.requires))
    return required


def in_working_order(patches: Sequence[Patch]) -> list[Patch]:
    """As selected, but with an overlay before the other edits of its file, so that both hold."""
    overlaid: dict[str, set[str]] = {}
    for patch in patches:
        for edit in patch.edits:
            if isinstance(edit, Overlay):
                overlaid.setdefault(edit.file, set()).add(patch.id)
    pending = [(patch, _overlays_under(patch, overlaid)) for patch in patches]
    ordered: list[Patch] = []
    done: set[str] = set()
    while pending:
        ready = (n for n, (p, under) in enumerate(pending) if done >= {*p.requires, *under})
        # In a deadlock the selection's order stands, and `survival` reports what is lost.
        patch, _ = pending.pop(next(ready, 0))
        ordered.append(patch)
        done.add(patch.id)
    return ordered


def _overlays_under(patch: Patch, overlaid: dict[str, set[str]]) -> set[str]:
    edits = (edit for edit in patch.edits if not isinstance(edit, Overlay))
    paths = (path for edit in edits for path in named_files(edit))
    return {owner for path in paths for owner in overlaid.get(path, ())} - {patch.id}

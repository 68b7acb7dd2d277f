"""The kinds of edit, and how an [[edit]] section says which one it is."""

from __future__ import annotations

from collections.abc import Callable

from vllm_patchkit.edits.overlay import Overlay
from vllm_patchkit.edits.removal import Removal
from vllm_patchkit.edits.rewrite import Action, Rewrite
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.keys import keys_of
from vllm_patchkit.model.table import Table


def _diff() -> type[Edit]:
    from vllm_patchkit.edits.diff import Diff  # late, so that `apply` loads it only for a diff

    return Diff


# By the key that names a kind: a function that gives its class.
KINDS: dict[str, Callable[[], type[Edit]]] = {
    **{action.value: lambda: Rewrite for action in Action},
    "overlay": lambda: Overlay,
    "diff": _diff,
    "remove": lambda: Removal,
}


def read_edit(table: Table) -> Edit | None:
    """One [[edit]] section, or None if too much is wrong with it to make an edit."""
    kinds = [kind for kind in KINDS if kind in table]
    if len(kinds) == 1:
        [kind] = kinds
        if foreign_keys := table.values.keys() - keys_of_kind(kind):
            table.allow(_all_keys())
            for key in sorted(foreign_keys & _all_keys()):
                table.fail(f"{key} does not go with {kind}", f"remove {key}")
        return KINDS[kind]().read(table)
    table.allow(_all_keys())
    remedy = f"give each [[edit]] one of: {', '.join(KINDS)}"
    if kinds:
        table.fail(f"has {len(kinds)} actions ({', '.join(kinds)})", remedy)
    else:
        table.fail("has no action", remedy)
    return None


def keys_of_kind(kind: str) -> set[str]:
    """The keys that a section of this kind may have."""
    return {kind, *keys_of(KINDS[kind]())}


def _all_keys() -> set[str]:
    return {key for kind in KINDS for key in keys_of_kind(kind)}

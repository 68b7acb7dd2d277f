"""The kinds of edit, and how an [[edit]] section says which one it is."""

from __future__ import annotations

from importlib import import_module

from vllm_patchkit.edits.rewrite import Action
from vllm_patchkit.model.edit import Edit
from vllm_patchkit.model.keys import keys_of
from vllm_patchkit.model.table import Table

# By the key that names a kind: its module in this folder, and its class.
KINDS = {
    **{action.value: ("rewrite", "Rewrite") for action in Action},
    "overlay": ("overlay", "Overlay"),
    "diff": ("diff", "Diff"),
    "remove": ("removal", "Removal"),
}


def class_of(kind: str) -> type[Edit]:
    """A kind's class. It is imported now, so that `apply` loads only what its catalogs use."""
    module, name = KINDS[kind]
    edit_class: type[Edit] = getattr(import_module(f"vllm_patchkit.edits.{module}"), name)
    return edit_class


def read_edit(table: Table) -> Edit | None:
    """One [[edit]] section, or None if too much is wrong with it to make an edit."""
    kinds = [kind for kind in KINDS if kind in table]
    if len(kinds) == 1:
        [kind] = kinds
        if foreign_keys := table.values.keys() - keys_of_kind(kind):
            table.allow(_all_keys())
            for key in sorted(foreign_keys & _all_keys()):
                table.fail(f"{key} does not go with {kind}", f"remove {key}")
        return class_of(kind).read(table)
    table.allow(_all_keys())
    remedy = f"give each [[edit]] one of: {', '.join(KINDS)}"
    if kinds:
        table.fail(f"has {len(kinds)} actions ({', '.join(kinds)})", remedy)
    else:
        table.fail("has no action", remedy)
    return None


def keys_of_kind(kind: str) -> set[str]:
    """The keys that a section of this kind may have."""
    return {kind, *keys_of(class_of(kind))}


def _all_keys() -> set[str]:
    return {key for kind in KINDS for key in keys_of_kind(kind)}

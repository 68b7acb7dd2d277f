"""The patch digest, format 1: a SHA-256 of a patch's content, wherever its catalog lies.

Bundles and the state folder store these digests, so the text that is hashed must never change.
Every name in it is therefore written out here, and none is taken from a class. docs/formats.md
describes the text.
"""

from __future__ import annotations

from collections.abc import Mapping

from vllm_patchkit.model.patches import Action, Diff, Overlay, Patch, Probe, Removal, Rewrite
from vllm_patchkit.runtime.files import digest

# For each kind of value: its label in the text, and the keys that are always written.
_RECORDS: Mapping[type, tuple[str, str]] = {
    Patch: (
        "Patch",
        "id summary edits origin why removal upstream symptoms requires conflicts needs fixed_when",
    ),
    Rewrite: ("Rewrite", "file action code find inside count base_sha256"),
    Overlay: ("Overlay", "file source sha256 payload base_sha256"),
    Diff: ("Diff", "source text exclude base_sha256"),
    Removal: ("Removal", "patterns"),
    Probe: ("Probe", "file find inside text"),
}

# A key that a later release adds goes here. It is written only where a patch sets it, so that the
# digests of the patches that do not use it stay as they are.
_OPTIONAL_KEYS: Mapping[type, str] = {
    Patch: "link_check_allows fixed allow_prebuilt",
    Rewrite: "repeats",
    Overlay: "creates",
    Diff: "root strip repeats",
}


def patch_digest(patch: Patch) -> str:
    """The digest of everything that the patch says. Each variant's form has one of its own."""
    return digest(as_text(patch.portable()).encode())


def edits_digest(patch: Patch) -> str:
    """The digest of the patch's edits alone."""
    return digest(as_text(patch.portable().edits).encode())


def effect_digest(patch: Patch) -> str:
    """The digest of all that decides which bytes a patch's form gives, for the lock."""
    effect: tuple[object, ...] = (patch.portable().edits, patch.fixed_when)
    if patch.needs:
        effect += (patch.needs,)
    if patch.allow_prebuilt:
        effect += ("allow_prebuilt",)
    return digest(as_text(effect).encode())


def as_text(value: object) -> str:
    """The ASCII text that stands for a patch, or for a part of one."""
    if isinstance(value, Action):
        return f"<Action.{value.value.upper()}: '{value.value}'>"
    if isinstance(value, tuple):
        items = [as_text(item) for item in value]
        if len(items) == 1:
            return f"({items[0]},)"
        return f"({', '.join(items)})"
    if value is None or isinstance(value, str | bytes | int):
        return ascii(value)
    label, required = _RECORDS[type(value)]
    keys = required.split()
    optional = _OPTIONAL_KEYS.get(type(value), "").split()
    keys += [key for key in optional if _is_set(getattr(value, key))]
    fields = ", ".join(f"{key}={as_text(getattr(value, key))}" for key in keys)
    return f"{label}({fields})"


def _is_set(value: object) -> bool:
    """Whether an optional key was given. The number 0 counts, as in `strip = 0`."""
    return bool(value) or type(value) is int

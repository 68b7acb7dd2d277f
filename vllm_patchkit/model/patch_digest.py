"""The patch digest, format 1: a SHA-256 of a patch's content, wherever its catalog lies.

Bundles and the state folder store these digests, so the text that is hashed must never change.
It is made of the names of classes and fields, in their order, and tests/model/ holds those still.
docs/formats.md describes the text.
"""

from __future__ import annotations

from dataclasses import fields, replace
from enum import Enum
from typing import Any

from vllm_patchkit.model.keys import given_keys, keys_of
from vllm_patchkit.model.patches import Patch
from vllm_patchkit.runtime.files import hash_bytes

# A field is written only where it differs from its default, so a new key changes no stored digest.
# The first release wrote these even at their defaults. Nothing is ever added here.
_ALWAYS_WRITTEN = {
    "Patch": "why removal upstream symptoms requires conflicts needs fixed_when",
    "Rewrite": "find inside count base_sha256",
    "Overlay": "sha256 payload base_sha256",
    "Diff": "exclude base_sha256",
    "Probe": "find inside text",
}


def patch_digest(patch: Patch) -> str:
    """The digest of everything that the patch says. Each variant's form has one of its own."""
    form = replace(patch, variants=(), variant=None)
    return hash_bytes(as_text(form.portable()).encode())


def edits_digest(patch: Patch) -> str:
    """The digest of the patch's edits alone."""
    return hash_bytes(as_text(patch.portable().edits).encode())


def effect_digest(patch: Patch) -> str:
    """The digest of all that decides which bytes a patch's form gives, for the lock."""
    effect: tuple[object, ...] = (patch.portable().edits, patch.fixed_when)
    keys = keys_of(patch)
    for name, value in given_keys(patch).items():
        if not keys[name].metadata["in_lock"]:
            continue
        if name == "needs":  # locks hold it without its name
            effect += (value,)
        elif value is True:
            effect += (name,)
        else:
            effect += ((name, value),)
    return hash_bytes(as_text(effect).encode())


def as_text(value: Any) -> str:
    """The ASCII text that stands for a patch, or for a part of one."""
    label = type(value).__name__
    if isinstance(value, Enum):
        return f"<{label}.{value.name}: '{value.value}'>"
    if isinstance(value, tuple):
        items = [as_text(item) for item in value]
        if len(items) == 1:
            return f"({items[0]},)"
        return f"({', '.join(items)})"
    if value is None or isinstance(value, str | bytes | int):
        return ascii(value)
    always_written = _ALWAYS_WRITTEN.get(label, "").split()
    parts = []
    for field in fields(value):
        content = getattr(value, field.name)
        if field.name in always_written or content != field.default:
            parts.append(f"{field.name}={as_text(content)}")
    return f"{label}({', '.join(parts)})"

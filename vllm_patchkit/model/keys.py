"""Keys of patch.toml, each declared once, on the dataclass field that holds its value.

    why: str | None = field(default=None, metadata=key(Table.text))

Reading, writing and the digests all follow from that line. A field with no default is a required
key. A field without `key` is filled in by its class's own reader.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from typing import Any

from vllm_patchkit.model.table import Table


def key(
    read: Callable[[Table, str], object], *, name: str | None = None, in_lock: bool = True
) -> dict[str, Any]:
    """The metadata that makes a field a key. `read` gets the table and the key's name.

    `name` is for a key that is not named as its field is. `in_lock=False` keeps a key of the patch
    itself out of the lock's digest, which is right only if it cannot change what a build gets.
    """
    return {"read": read, "name": name, "in_lock": in_lock}


def keys_of(owner: Any) -> dict[str, Field[Any]]:
    """The fields of a dataclass, or of an instance, that are keys, by the name of the key."""
    declared = [field for field in fields(owner) if "read" in field.metadata]
    return {field.metadata["name"] or field.name: field for field in declared}


def read_keys(owner: type, table: Table) -> dict[str, Any]:
    """The values that the table gives the dataclass's keys, by the name of the field."""
    values = {}
    for name, field in keys_of(owner).items():
        if field.default is MISSING:
            table.require(name)
        values[field.name] = field.metadata["read"](table, name)
    return values


def given_keys(instance: object) -> dict[str, Any]:
    """The instance's values that differ from their defaults, by the name of the key."""
    values = {}
    for name, field in keys_of(instance).items():
        value = getattr(instance, field.name)
        if value != field.default:
            values[name] = value
    return values

"""A rewrite as the engine sees it: which code to find, and what to do there."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum

from vllm_patchkit.model.keys import key
from vllm_patchkit.model.table import Table


class Action(StrEnum):
    """What a rewrite does. The values are the keys of patch.toml."""

    REPLACE = "replace"
    INSERT_BEFORE = "insert_before"
    INSERT_AFTER = "insert_after"
    ADD_ARGUMENT = "add_argument"
    ADD_ITEM = "add_item"
    ADD_PARAMETER = "add_parameter"
    ADD_IMPORT = "add_import"
    APPEND = "append"


@dataclass(frozen=True)
class RewriteRule:
    """The keys of a rewrite. `code` is the value of the action's key.

    `repeats` says that it is meant to add what its scope has already.
    """

    file: str = field(metadata=key(Table.file))
    action: Action
    code: str
    find: str | None = field(default=None, metadata=key(Table.code))
    inside: str | None = field(default=None, metadata=key(Table.text))
    count: int = field(default=1, metadata=key(Table.count))
    base_sha256: tuple[str, ...] = field(default=(), metadata=key(Table.hashes))
    repeats: bool = field(default=False, metadata=key(Table.flag))

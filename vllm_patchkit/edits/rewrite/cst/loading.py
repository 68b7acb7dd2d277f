"""Imports libcst without the work that its import throws away.

Each of libcst's node classes is a dataclass with its own `__repr__`, `__eq__` and `__hash__`.
`dataclass` compiles a `__repr__` and an `__eq__` all the same, and then discards them. That is a
fifth of the import, and the import is half of a first `apply`.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

_OWN_METHODS = {"__repr__", "__eq__", "__hash__"}


def import_libcst() -> None:
    """Imports libcst. Its classes have the same methods as after a plain import."""
    dataclasses.dataclass = _lean_dataclass
    try:
        import libcst  # noqa: F401
    finally:
        dataclasses.dataclass = dataclass


def _lean_dataclass(cls: Any = None, /, **options: Any) -> Any:
    """Like `dataclass`, but it makes no method for a node class that has its own."""
    if cls is None:
        return partial(_lean_dataclass, **options)
    is_node = cls.__module__.startswith("libcst._nodes.") and _OWN_METHODS.issubset(vars(cls))
    if is_node and options == {"frozen": True}:
        return dataclass(cls, frozen=True, repr=False, eq=False)
    return dataclass(cls, **options)

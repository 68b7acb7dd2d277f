"""Lets threads wait for the network together, but plan one at a time.

`ast.parse` is not safe in threads on Python 3.11, and neither is `warnings.catch_warnings`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree

_TURN = threading.Lock()
_T = TypeVar("_T")


@contextmanager
def my_turn(tree: Tree) -> Iterator[Tree]:
    """Gives the tree as one that hands the turn on while it is being read."""
    with _TURN:
        yield _Yielding(tree)


class _Yielding:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def read(self, path: str) -> File | None:
        return _out_of_turn(self._tree.read, path)

    def names(self, folder: str) -> list[str]:
        return _out_of_turn(self._tree.names, folder)


def _out_of_turn(read: Callable[[str], _T], path: str) -> _T:
    _TURN.release()
    try:
        return read(path)
    finally:
        _TURN.acquire()

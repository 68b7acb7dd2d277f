"""The threads in which `verify` waits for the network and for its workers.

They are daemon threads. Python waits for those of a ThreadPoolExecutor at exit, which would make
Ctrl-C wait for a download.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from vllm_patchkit.runtime.files import File
from vllm_patchkit.runtime.trees import Tree

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_in_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], at_once: int
) -> list[_Result]:
    """Calls the function on each item, a few at a time, and gives the results in order."""
    futures = _start(function, items, at_once)
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


class SharedTree:
    """A tree that several threads can read. The thread that made it does the reading for all.

    An image's SQLite index and a wheel's connection each belong to the thread that opened them.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._owner = threading.current_thread()
        self._tasks_for_owner: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def read(self, path: str) -> File | None:
        return self._in_owner(self._tree.read, path)

    def names(self, folder: str) -> list[str]:
        return self._in_owner(self._tree.names, folder)

    def map_in_threads(
        self, function: Callable[[_Item], _Result], items: Sequence[_Item], at_once: int
    ) -> list[_Result]:
        """Calls the function on each item in new threads, and does their reading meanwhile.

        Only the thread that made this tree may call it.
        """
        futures = _start(function, items, at_once)
        pending = set(futures)

        def on_done(future: Future[_Result]) -> None:
            if not future.cancelled() and future.exception():
                for later in futures[futures.index(future) :]:
                    later.cancel()
            self._tasks_for_owner.put(lambda: pending.remove(future))

        for future in futures:
            future.add_done_callback(on_done)
        while pending:
            task = self._tasks_for_owner.get()
            task()
        return [future.result() for future in futures]

    def _in_owner(self, read: Callable[[str], _Result], path: str) -> _Result:
        if threading.current_thread() is self._owner:
            return read(path)
        future: Future[_Result] = Future()
        self._tasks_for_owner.put(lambda: _call_into(future, read, path))
        return future.result()


def _start(
    function: Callable[[_Item], _Result], items: Sequence[_Item], at_once: int
) -> list[Future[_Result]]:
    """Starts threads that call the function on each item. Gives the future result of each."""
    futures: list[Future[_Result]] = [Future() for _ in items]
    queue = iter(list(zip(items, futures, strict=True)))  # a list's iterator is safe to share

    def work() -> None:
        for item, future in queue:
            if future.set_running_or_notify_cancel():
                _call_into(future, function, item)

    for _ in range(min(at_once, len(items))):
        threading.Thread(target=work, daemon=True).start()
    return futures


def _call_into(future: Future[_Result], function: Callable[[Any], _Result], item: object) -> None:
    """Calls the function on the item, and puts its result or its error into the future."""
    try:
        future.set_result(function(item))
    except BaseException as error:  # noqa: BLE001 (whoever waits for the future raises it)
        future.set_exception(error)

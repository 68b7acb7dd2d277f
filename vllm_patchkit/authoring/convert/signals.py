"""Lets `new` end its script and delete the copy before a signal ends the process."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


@contextmanager
def postponed_signals(*, interrupt: bool) -> Iterator[list[int]]:
    """Gives the list of the signals that have come. The first takes effect when the block ends.

    With `interrupt`, it also ends the block at once, by an exception.
    """
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        received.append(number)
        if interrupt and len(received) == 1:  # A second one must not cut the clean-up short.
            raise SystemExit(128 + number)

    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING_SIGNALS:
            handler = signal.getsignal(number)
            # A handler in Python raises its own exception, if it wants one.
            if handler == signal.SIG_DFL or (not interrupt and callable(handler)):
                earlier[number] = signal.signal(number, handle)
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])

"""Shows on stderr how far a long download has come."""

from __future__ import annotations

import sys
import time

from vllm_patchkit.runtime.console import print_lines
from vllm_patchkit.runtime.text import one_line

_LONG = 8_000_000
_SECONDS_APART = {True: 2.0, False: 15.0}  # on a terminal, and in a log


class Meter:
    """Whole lines, since several targets download at once."""

    def __init__(self) -> None:
        self._shown: dict[str, float] = {}

    def __call__(self, name: str, done: int, total: int | None) -> None:
        now, last = time.monotonic(), self._shown.get(name)
        due = last is None or done == total or now - last >= _SECONDS_APART[sys.stderr.isatty()]
        if due and (total or done) >= _LONG:
            self._shown[name] = now
            size = f"{done / 1e6:.0f}" + (f" of {total / 1e6:.0f}" if total else "")
            print_lines([f"downloading {one_line(name)[:48]}: {size} MB"], err=True)

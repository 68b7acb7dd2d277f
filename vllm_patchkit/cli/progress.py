"""Shows long downloads and long work on stderr, in whole lines, since several can run at once."""

from __future__ import annotations

import logging
import sys
import time

from vllm_patchkit.model.options import Progress
from vllm_patchkit.model.progress import progress_log
from vllm_patchkit.runtime.console import log
from vllm_patchkit.runtime.text import one_line

_LONG_DOWNLOAD = 8_000_000  # bytes
_LONG_WORK = 2.0  # seconds
_SECONDS_APART_ON_A_TERMINAL = 2.0
_SECONDS_APART_IN_A_LOG = 15.0


def show_progress() -> Progress:
    """Starts to show what `progress_log` is told. Returns the callback that shows downloads."""
    progress_log.handlers = [_WorkMeter()]
    progress_log.setLevel(logging.INFO)
    progress_log.propagate = False
    return _DownloadMeter()


class _WorkMeter(logging.Handler):
    """Shows one of the log's lines now and then, and none for a command that ends soon."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until = time.monotonic() + _LONG_WORK

    def emit(self, record: logging.LogRecord) -> None:
        now = time.monotonic()
        if now >= self._quiet_until:
            self._quiet_until = now + _seconds_apart()
            log(sys.stderr, [one_line(record.getMessage())])


class _DownloadMeter:
    """Shows the start and the end of each long download, and a line now and then between."""

    def __init__(self) -> None:
        self._last_shown: dict[str, float] = {}

    def __call__(self, name: str, done: int, total: int | None) -> None:
        if (total or done) < _LONG_DOWNLOAD:
            return
        now = time.monotonic()
        last = self._last_shown.get(name)
        if last is None or done == total or now - last >= _seconds_apart():
            self._last_shown[name] = now
            size = f"{done / 1e6:.0f}"
            if total:
                size += f" of {total / 1e6:.0f}"
            log(sys.stderr, [f"downloading {one_line(name)[:48]}: {size} MB"])


def _seconds_apart() -> float:
    if sys.stderr and sys.stderr.isatty():
        return _SECONDS_APART_ON_A_TERMINAL
    return _SECONDS_APART_IN_A_LOG

"""The files that the LOG arguments stand for."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator

from vllm_patchkit.runtime.errors import Problem

STDIN = "-"


class LogFinder:
    """Yields each file once, however many links or arguments lead to it."""

    def __init__(self) -> None:
        self.missing: list[Problem] = []
        self.unreadable: list[Problem] = []
        self._seen: set[tuple[int, int]] = set()

    def files(self, names: Iterable[str]) -> Iterator[str]:
        for name in dict.fromkeys(names):
            if name == STDIN:
                yield name
            elif status := self._status(name):
                yield from self._walk(name) if stat.S_ISDIR(status.st_mode) else [name]

    def cannot_read(self, path: str, reason: str | None) -> None:
        remedy = "check its permissions and that it is whole, or leave it out"
        self.unreadable.append(Problem(f"cannot be read: {reason}", remedy, file=path))

    def _walk(self, top: str) -> Iterator[str]:
        pending = self._entries(top)
        while pending:
            path = pending.pop()
            # A FIFO or a device could block for ever, and a link to nowhere holds no log.
            if os.path.isdir(path):
                pending += self._entries(path) if self._status(path) else []
            elif os.path.isfile(path):
                yield from [path] if self._status(path) else []
            elif not os.path.lexists(path):
                self._status(path)  # says why: a folder can allow listing and deny access

    def _entries(self, folder: str) -> list[str]:
        try:
            names = sorted(os.listdir(folder), reverse=True)
        except OSError as error:
            self.cannot_read(folder, error.strerror)
            return []
        return [os.path.join(folder, name) for name in names if name != "patch.toml"]

    def _status(self, path: str) -> os.stat_result | None:
        """None for a file that was seen before, or that cannot be reached."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            remedy = "name a log, a folder of logs, or - for stdin"
            self.missing.append(Problem("does not exist", remedy, file=path))
            return None
        except OSError as error:
            self.cannot_read(path, error.strerror)
            return None
        if (identity := (status.st_dev, status.st_ino)) in self._seen:
            return None
        self._seen.add(identity)
        return status

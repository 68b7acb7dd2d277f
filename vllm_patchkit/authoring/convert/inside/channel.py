"""What a script's processes share with `new`: its settings, a log of events, and requests."""

from __future__ import annotations

import json
import os
import time
from functools import cache
from pathlib import Path
from typing import Any

SETTINGS = "settings.json"
LONG_AGO = 1e9  # the modification time of each file that the script has not written

_POLL_SECONDS = 0.005


@cache
def settings() -> dict[str, Any]:
    """The workspace's paths, and the names of the target's packages."""
    found: dict[str, Any] = json.loads(Path(__file__).with_name(SETTINGS).read_text())
    return found


def log_event(kind: str, value: object) -> None:
    """Adds an event to the log that `new` reads after the run."""
    with open(settings()["events"], "a") as log:
        log.write(json.dumps([kind, value]) + "\n")


def request_package(name: str, *, unless_compiled: bool) -> None:
    """Asks `new` to add a package of the target to the copy, and waits until it has answered."""
    kind = "pure" if unless_compiled else "any"
    request = Path(settings()["requests"], f"{name}.{kind}.{os.getpid()}")
    request.touch()
    while request.exists():
        time.sleep(_POLL_SECONDS)


def is_in_copy(path: str) -> bool:
    """Whether the file lies in the copy of the target."""
    return Path(path).resolve().is_relative_to(settings()["site"])


def is_edited(path: str) -> bool:
    """Whether this is a file of the copy that the script has written."""
    return os.path.isfile(path) and is_in_copy(path) and os.stat(path).st_mtime != LONG_AGO

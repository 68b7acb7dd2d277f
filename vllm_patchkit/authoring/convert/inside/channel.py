"""What a script's processes share with `new`: its settings, a log of events, and requests."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any

SETTINGS = "given/settings.json"  # within the workspace
LONG_AGO = 1e9  # the modification time of each file that the script has not written

_POLL_SECONDS = 0.005


def workspace() -> Path:
    """The temporary folder that holds the copy, and this code."""
    return Path(__file__).parents[3]


def settings() -> dict[str, Any]:
    """The workspace's paths, and the names of the target's packages, which an install changes."""
    found: dict[str, Any] = json.loads((workspace() / SETTINGS).read_text())
    return found


def log_event(kind: str, value: object) -> None:
    """Adds an event to the log that `new` reads."""
    with open(settings()["events"], "a") as log:
        log.write(json.dumps([kind, value]) + "\n")


def request_package(name: str, *, unless_compiled: bool) -> None:
    """Asks `new` to add a package of the target to the copy."""
    _request(name, "pure" if unless_compiled else "any")


def request_step(words: list[str]) -> None:
    """Hands `new` a command that is to run in the job. It puts what pip installs into the copy."""
    log_event("step", {"words": words, "folder": os.getcwd(), "variables": dict(os.environ)})
    _request("next", "step")


def _request(name: str, kind: str) -> None:
    """Makes a request, and waits until `new` has answered it."""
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

"""Git's three-way merge of lines, and its conflict markers.

Git sees lines and not definitions, so its merge of a file is only a second opinion on ours. It runs
without the user's settings, so the result is the same on each machine.
"""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, SystemFailureError

LABELS = ("the new build", "the old build", "the patch")

# A row of `=` alone is left out: it is also an underline in reStructuredText and Markdown.
_MARKER = re.compile(rb"^(?:<{7}|\|{7}|>{7})(?: [^\r\n]*)?\r?$", re.MULTILINE)
_MOST_CONFLICTS = 127  # git's exit code counts the conflicts up to here


def has_markers(data: bytes) -> bool:
    """Whether a file still holds a line that opens or closes a conflict."""
    return _MARKER.search(data) is not None


def relabelled(data: bytes, labels: Sequence[str]) -> bytes:
    """A file with conflicts, whose markers have these labels in place of LABELS."""
    for sign, old, new in zip("<|>", LABELS, labels, strict=True):
        data = data.replace(f"{sign * 7} {old}".encode(), f"{sign * 7} {new}".encode())
    return data


def lines_outside_markers(data: bytes) -> int:
    """How many lines of a file belong to no conflict."""
    return re.sub(rb"(?ms)^<{7} .*?^>{7} [^\n]*\n", b"", data).count(b"\n")


def merge_text(base: bytes, patched: bytes, new: bytes) -> bytes | None:
    """The merged text, or None for a conflict."""
    command = ["git", "merge-file", "--stdout"]
    with tempfile.TemporaryDirectory(prefix="patchkit-merge-") as folder:
        for name, data in (("new", new), ("base", base), ("patched", patched)):
            Path(folder, name).write_bytes(data)
            command.append(name)
        done = _run(command, folder)
    if done.returncode:
        return None
    return done.stdout


def _run(command: list[str], folder: str) -> subprocess.CompletedProcess[bytes]:
    """Runs git where it finds no repository, and none of the user's settings."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("GIT_")}
    environment |= {
        "HOME": folder,
        "XDG_CONFIG_HOME": folder,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_DIR": os.path.join(folder, "no-repository"),
    }
    try:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        message = f"a merge needs git, which cannot be run: {error.strerror}"
        raise SystemFailureError(Problem(message, "install git, and put it on PATH")) from error
    has_conflicts = 0 < done.returncode <= _MOST_CONFLICTS and bool(done.stdout)
    if done.returncode != 0 and not has_conflicts:
        reason = done.stderr.decode(errors="replace").strip() or f"exit {done.returncode}"
        remedy = "check that `git merge-file` works on this machine"
        raise SystemFailureError(Problem(f"git merge-file failed: {reason}", remedy))
    return done

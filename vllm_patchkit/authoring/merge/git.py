"""Git's three-way merge of lines, and its conflict markers.

Git sees lines and not definitions, so its merge of a file is only a second opinion on ours. It runs
without the user's settings, so the result is the same on each machine.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from vllm_patchkit.runtime.errors import Problem, SystemFailureError
from vllm_patchkit.targets.git.program import complaint, run_git, without_settings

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
    command = ["merge-file", "--stdout"]
    with tempfile.TemporaryDirectory(prefix="patchkit-merge-") as folder:
        for name, data in (("new", new), ("base", base), ("patched", patched)):
            Path(folder, name).write_bytes(data)
            command.append(name)
        no_repository = {"GIT_DIR": os.path.join(folder, "no-repository")}
        done = run_git(command, folder, without_settings(folder) | no_repository)
    if done.returncode == 0:
        return done.stdout
    if 0 < done.returncode <= _MOST_CONFLICTS and done.stdout:
        return None
    remedy = "check that `git merge-file` works on this machine"
    raise SystemFailureError(Problem(f"git merge-file failed: {complaint(done)}", remedy))

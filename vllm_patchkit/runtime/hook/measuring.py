"""Finds out what a script has changed in a site-packages: versions, and installed files.

An image has gigabytes of files, so only those whose inode has changed are compared with RECORD.
The state before the script is kept in the step log. A task that starts while another one's script
runs takes that state over, and so does the run after a kill, so all come to the same result.
"""

from __future__ import annotations

import hashlib
import os
import time

from vllm_patchkit.runtime.files import STATE_FOLDER
from vllm_patchkit.runtime.record import record_checksum, record_rows
from vllm_patchkit.runtime.store.step_log import installed_versions
from vllm_patchkit.runtime.trees import Directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from vllm_patchkit.runtime.store.step_log import StepLog

_CLOCK_SLACK_NS = 2 * 10**9  # some file systems keep whole seconds
# A new file counts only if it is code. Others are mostly builds and downloads of an import.
_CODE_SUFFIXES = (".py", ".pth")


class Measurement:
    """One script's changes. Make it before the script, and call `finish` however that ends.

    `root` is None where there is no vLLM yet.
    """

    def __init__(self, log: StepLog, root: str | None) -> None:
        self._log = log
        self._root = root
        self._start_ns = time.time_ns()
        self._before: dict[str, Any] = {}
        # What `finish` has found:
        self.edited: list[str] = []
        self.projects: list[str] = []
        if root:
            with log.changing(root) as stored:
                self._before = stored["measuring"] = stored["measuring"] or _snapshot(root)

    def finish(self, root: str | None) -> None:
        """Adds the changes to the log. `root` is where vLLM is now."""
        if self._root and root != self._root:
            with self._log.changing(self._root) as stored:
                stored["measuring"] = None
        if root is None:
            return
        before = self._before
        if root != self._root:
            before = _reconstructed(root, self._start_ns - _CLOCK_SLACK_NS)
        old, new = before["versions"], installed_versions(Directory(root))
        self.projects = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        self.edited = sorted(_edited_files(root, before))
        with self._log.changing(root) as stored:
            stored["measuring"] = None
            stored["edited"] = sorted({*stored["edited"], *self.edited})
            for name in self.projects:
                stored["versions"].setdefault(name, old.get(name))


def _snapshot(root: str) -> dict[str, Any]:
    """What is needed to tell later which files have changed. It is far less than a list of all."""
    signatures = dict(_signatures(root))
    newest = max((signature[0] for signature in signatures.values()), default=0)
    # The file system's clock may be behind ours, and an image's files may be dated in the future.
    since = min(newest + 1, time.time_ns() - _CLOCK_SLACK_NS)
    return {
        "since": since,
        "recent": {path: found for path, found in signatures.items() if found[0] >= since},
        "missing": sorted(_shipped(root).keys() - signatures.keys()),
        "versions": installed_versions(Directory(root)),
    }


def _reconstructed(root: str, since: int) -> dict[str, Any]:
    """The snapshot of a root that was found only after the script, which brought its vLLM."""
    tree = Directory(root)
    new = [name for name in tree.names("") if os.lstat(f"{root}/{name}").st_ctime_ns >= since]
    versions = {
        project: version
        for project, version in installed_versions(tree).items()
        if not any(name.lower().startswith(f"{project.replace('-', '_')}-") for name in new)
    }
    return {**_snapshot(root), "since": since, "recent": {}, "versions": versions}


def _edited_files(root: str, before: dict[str, Any]) -> Iterator[str]:
    """The files that were changed, added or deleted since the snapshot, but not by an install."""
    shipped = _shipped(root)
    signatures = dict(_signatures(root))
    yield from shipped.keys() - signatures.keys() - set(before["missing"])
    for path, signature in signatures.items():
        if signature[0] < before["since"] or signature == before["recent"].get(path):
            continue
        if path not in shipped:
            if path.endswith(_CODE_SUFFIXES):
                yield path
        elif _hash_as_in_record(os.path.join(root, path)) not in shipped[path]:
            yield path


def _signatures(root: str, folder: str = "") -> Iterator[tuple[str, list[int]]]:
    """Each file's path, with the time of its inode's last change, that inode, and its size."""
    try:
        entries = list(os.scandir(os.path.join(root, folder)))
    except OSError:  # it has just gone, or this user and its script cannot look into it
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            if _is_measured(f"{entry.name}/"):
                yield from _signatures(root, f"{folder}{entry.name}/")
            continue
        try:
            status = entry.stat()
            # A new link to an old file is a change too.
            changed = max(status.st_ctime_ns, entry.stat(follow_symlinks=False).st_ctime_ns)
        except OSError:
            continue
        yield folder + entry.name, [changed, status.st_ino, status.st_size]


def _is_measured(path: str) -> bool:
    """Whether a path is of the packages' own files, and not the installer's, Python's or ours."""
    if path.startswith(("../", "/", "~", STATE_FOLDER)):
        return False
    return "__pycache__/" not in path and ".dist-info/" not in path


def _shipped(root: str) -> dict[str, list[str]]:
    """The hashes that the RECORD files give each path. Two wheels may ship one."""
    tree = Directory(root)
    shipped: dict[str, list[str]] = {}
    for name in tree.names(""):
        if not name.endswith(".dist-info/") or name.startswith("~"):
            continue
        for path, checksum, _ in record_rows(tree, name):
            if checksum.startswith("sha256=") and _is_measured(path):
                shipped.setdefault(path, []).append(checksum.rstrip("="))
    return shipped


def _hash_as_in_record(location: str) -> str | None:
    if not os.path.isfile(location):
        return None
    with open(location, "rb") as stream:
        return record_checksum(hashlib.file_digest(stream, "sha256").digest())
